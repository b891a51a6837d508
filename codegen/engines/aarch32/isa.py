"""ARMv7-A, in ARM state. Vector registers are allocated as d registers; a q register is two."""

from __future__ import annotations

from ...ir import ALL_LANES, GENERAL, VECTOR, Instruction, Operand, Reg, Scalar
from ...isa.base import Emitter, Tools
from ...isa.frames import Frame, FrameNeeds
from ...regalloc import Assignment, Bank
from ..arm.isa import Arm
from .frame import frame_for, general_name

_OPCODES = {
    "base": {
        "r": "b beq bne blt bge bgt ble pld",
        "rr": "cmp tst str strb strh",
        "wr": "mov movw mvn ldr ldrb ldrh",
        "xr": "movt moveq movne movlt movge movgt movle",
        "wrr": "add sub subs rsb mul and orr eor bic lsl lsr asr",
        "wrrr": "mla add",
    },
    "neon": {
        "rr": "vst1 vst2 vst3 vst4 vstr",
        "wr": """vld1 vld2 vld3 vld4 vldr vdup vmov vmvn vmovl vmovn vqmovn vqmovun vcvt vabs vneg
            vpaddl vrev16 vrev32 vrev64 vsqrt""",
        "xr": "vpadal",
        "xx": "vzip vuzp vtrn vswp",
        "wrr": """vadd vsub vqadd vqsub vaddl vaddw vsubl vsubw vpadd vmax vmin vpmax vpmin vand
            vorr veor vbic vorn vceq vcge vcgt vclt vtst vshl vshr vrshl vrshr vshll vshrn vtbl
            vdiv vaddhn""",
        "xrr": "vtbx vbsl vbit vbif vsra vsli vsri",
        "wre": "vmul vmull vqrdmulh",
        "xre": "vmla vmls vmlal vmlsl",
        "wrrr": "vext",
    },
}


def single(vector: Reg, lane: int) -> Reg:
    """A 32-bit lane of a q register, as one of VFP's s registers. Only d0 to d15 have those."""
    vector.virtual.limit = 16
    return (vector.lo if lane < 2 else vector.hi).s[lane % 2]


class AArch32(Arm):
    name = "aarch32"
    preprocessor_test = "defined(__ARMEL__) && defined(__ARM_ARCH_ISA_ARM) && defined(__ELF__)"
    llvm_triple = "armv7a-linux-gnueabihf"
    tools = Tools("qemu-arm", "arm-linux-gnueabihf", "armhf")
    word = 4
    argument = 0
    general_form = "w"
    branch_prefix = "b"

    def vector_form(self, features: frozenset[str]) -> str:
        return "q"

    def vector_units(self, form: str) -> int:
        return 2 if form == "q" else 1

    def banks(self, features: frozenset[str]) -> dict[str, Bank]:
        preserved = (*range(4, 12), 14)
        return {
            GENERAL: Bank((0, 1, 2, 3, 12, *preserved), frozenset(preserved)),
            VECTOR: Bank((*range(8), *range(16, 32), *range(8, 16)), frozenset(range(8, 16)), 2),
        }

    def lane_limit(self, mnemonic: str, reg: Reg) -> int | None:
        return 8 if mnemonic.endswith("16") else 16

    def frame(self, needs: FrameNeeds) -> Frame:
        return frame_for(needs)

    def register_name(self, reg: Reg, assignment: Assignment) -> str:
        if reg.virtual.bank == "stack":
            return "sp"
        number = assignment[reg.virtual] + reg.first
        if reg.virtual.bank == GENERAL:
            return general_name(number)
        return f"q{number // 2}" if reg.form == "q" else f"d{number}"

    def operand_text(self, operand: Operand, assignment: Assignment) -> str:
        if isinstance(operand, Reg) and operand.form == "s" and operand.lane is not None:
            return f"s{2 * (assignment[operand.virtual] + operand.first) + operand.lane}"
        if isinstance(operand, Reg):
            lane = {None: "", ALL_LANES: "[]"}.get(operand.lane, f"[{operand.lane}]")
            return self.register_name(operand, assignment) + lane
        if isinstance(operand, list):
            halves = [half for reg in operand for half in (reg.lo, reg.hi)[: reg.count]]
            return "{" + ", ".join(self.operand_text(half, assignment) for half in halves) + "}"
        return super().operand_text(operand, assignment)

    def text(
        self, instruction: Instruction, assignment: Assignment, features: frozenset[str]
    ) -> str:
        text = super().text(instruction, assignment, features)
        # NEON's only immediate post-increment is the size of the transfer, written `!`.
        if isinstance(instruction.operands[0], list) and "], #" in text:
            return text.rpartition(", #")[0] + "!"
        return text

    def encodes(self, operator: str, value: int) -> bool:
        """Eight bits at an even position."""
        return operator != "*" and any(value & ~(0xFF << n) == 0 for n in range(0, 25, 2))

    def constant(self, k: Emitter, reg: Reg, value: int) -> None:
        k.movw(reg, value & 0xFFFF)
        if value >> 16:
            k.movt(reg, value >> 16 & 0xFFFF)

    def select(self, k: Emitter, reg: Reg, source: Reg, a: Reg, test: str, b: Scalar) -> None:
        k.emit("mov" + self.compare(k, a, test, b), reg, source)


AARCH32 = AArch32(_OPCODES)
