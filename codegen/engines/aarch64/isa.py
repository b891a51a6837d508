"""AArch64."""

from __future__ import annotations

from ...ir import GENERAL, VECTOR, Label, Mem, Operand, Reg, Scalar
from ...isa.base import Emitter, Tools
from ...isa.frames import Frame, FrameNeeds
from ...regalloc import Assignment, Bank
from ..arm.isa import Arm
from .frame import frame_for

_OPCODES = {
    "base": {
        "r": "b",
        "rr": "cmp tst str strb strh stur cbz cbnz prfm",
        "wr": "mov ldr ldrb ldrh ldrsw ldur neg",
        "rrr": "stp",
        "wwr": "ldp",
        "xrr": "movk",
        "wrr": "add sub subs and orr eor bic lsl lsr asr",
        "wre": "mul",
        "wrrr": "csel madd add",
    },
    "neon": {
        "rr": "st1 st2 st3 st4",
        "wr": """ld1 ld2 ld3 ld4 ld1r ld2r dup movi mvni mvn abs umov smov fmov ins sxtl sxtl2 uxtl
            uxtl2 xtn sqxtn sqxtun uqxtn scvtf ucvtf fcvtns fcvtzs fabs fneg addv uaddlv saddlv
            uaddlp saddlp umaxv uminv fmaxv fminv fmaxnmv fminnmv rev16 rev32 rev64 fsqrt""",
        "xr": "xtn2 sqxtn2 sqxtun2 uqxtn2 uadalp sadalp",
        "wrr": """sqadd sqsub uqadd uqsub addp saddl saddl2 uaddl uaddl2 saddw saddw2 uaddw uaddw2
            ssubl ssubl2 usubl usubl2 ssubw ssubw2 usubw usubw2 smax smin umax umin fadd fsub fdiv
            fmax fmin fmaxnm fminnm fcmeq fcmge fcmgt cmeq cmge cmgt cmhi cmhs cmlt cmtst orn shl
            sshr ushr srshr sshl ushl srshl sshll sshll2 ushll ushll2 shrn zip1 zip2 uzp1 uzp2 trn1
            trn2 tbl movi addhn""",
        "xrr": "tbx bsl bit bif ssra usra sli sri shrn2 addhn2",
        "wre": "fmul sqrdmulh smull smull2 umull umull2",
        "xre": "mla mls smlal smlal2 umlal umlal2 smlsl smlsl2",
        "wrrr": "ext",
    },
}


class AArch64(Arm):
    name = "aarch64"
    preprocessor_test = "defined(__AARCH64EL__) && !defined(__ILP32__)"
    llvm_triple = "aarch64"
    tools = Tools("qemu-aarch64", "aarch64-linux-gnu", "arm64")
    word = 8
    argument = 0
    general_form = "x"
    branch_prefix = "b."

    def vector_form(self, features: frozenset[str]) -> str:
        return "b16"

    def banks(self, features: frozenset[str]) -> dict[str, Bank]:
        # x18 belongs to the platform, x29 and x30 to the frame chain.
        return {
            GENERAL: Bank((*range(18), *range(19, 29)), frozenset(range(19, 29))),
            VECTOR: Bank((*range(8), *range(16, 32), *range(8, 16)), frozenset(range(8, 16))),
        }

    def lane_limit(self, mnemonic: str, reg: Reg) -> int | None:
        return 16 if reg.form == "h" else None

    def frame(self, needs: FrameNeeds) -> Frame:
        return frame_for(needs)

    def register_name(self, reg: Reg, assignment: Assignment) -> str:
        if reg.virtual.bank == "stack":
            return "sp"
        number = assignment[reg.virtual] + reg.first
        if len(reg.form) == 1 and reg.lane is None:
            return f"{reg.form}{number}"
        return f"v{number}.{reg.form[1:]}{reg.form[0]}"

    def operand_text(self, operand: Operand, assignment: Assignment) -> str:
        if isinstance(operand, Reg):
            return self.register_name(operand, assignment) + _lane_text(operand)
        if isinstance(operand, list):
            names = ", ".join(self.register_name(reg, assignment) for reg in operand)
            return f"{{{names}}}{_lane_text(operand[0])}"
        return super().operand_text(operand, assignment)

    def encodes(self, operator: str, value: int) -> bool:
        if operator in "&^":  # one run of ones
            return value not in (0, -1) and (value + (value & -value)) & value == 0
        return operator != "*" and 0 <= value < 4096

    def constant(self, k: Emitter, reg: Reg, value: int) -> None:
        if -65536 <= value < 65536:
            k.mov(reg, value)
            return
        k.mov(reg, value & 0xFFFF)
        for shift in (16, 32, 48):
            if value >> shift & 0xFFFF:
                k.movk(reg, value >> shift & 0xFFFF, f"lsl #{shift}")

    def narrow_view(self, reg: Reg, mem: Mem) -> Reg:
        return reg.w if mem.size in (1, 2, 4) else reg

    def branch(self, k: Emitter, a: Reg | Mem, test: str, b: Scalar, label: Label) -> None:
        if b == 0 and test in ("==", "!="):
            k.emit("cbz" if test == "==" else "cbnz", self._source(k, "-", a), label)
        else:
            super().branch(k, a, test, b, label)

    def select(self, k: Emitter, reg: Reg, source: Reg, a: Reg, test: str, b: Scalar) -> None:
        k.csel(reg, source, reg, self.compare(k, a, test, b))


def _lane_text(reg: Reg) -> str:
    return "" if reg.lane is None else f"[{reg.lane}]"


AARCH64 = AArch64(_OPCODES)
