"""x86-64, in Intel syntax."""

from __future__ import annotations

from dataclasses import replace

from ...errors import GeneratorError
from ...ir import GENERAL, VECTOR, Instruction, Label, Mem, Operand, Reg, Scalar
from ...isa.base import Emitter, Isa, Tools, label_text
from ...isa.frames import Frame, FrameNeeds
from ...regalloc import Assignment, Bank
from .frame import frame_for
from .registers import general_name

# Each of these also has a VEX form, with a `v` in front and a destination of its own.
_SSE = {
    "sse2": {
        "wr": """movdqa movdqu movd movq movaps movups cvtdq2ps cvtps2dq cvttps2dq pmovmskb
            movmskps sqrtps""",
        "wrr": "pshufd pshuflw pshufhw pextrw",
        "xr": """paddb paddw paddd paddq paddsb paddsw paddusb paddusw psubb psubw psubd psubq
            psubsb psubsw psubusb psubusw pmullw pmulhw pmulhuw pmuludq pmaddwd psadbw pavgb pavgw
            pand pandn por pxor pcmpeqb pcmpeqw pcmpeqd pcmpgtb pcmpgtw pcmpgtd pminub pmaxub
            pminsw pmaxsw packsswb packssdw packuswb punpcklbw punpckhbw punpcklwd punpckhwd
            punpckldq punpckhdq punpcklqdq punpckhqdq psllw pslld psllq psrlw psrld psrlq psraw
            psrad pslldq psrldq addps subps mulps divps minps maxps andps andnps orps xorps
            unpcklps unpckhps""",
        "xrr": "shufps cmpps pinsrw",
    },
    "ssse3": {"wr": "pabsb pabsw pabsd", "xr": "pshufb pmaddubsw phaddd", "xrr": "palignr"},
    "sse4.1": {
        "wr": "pmovzxbw pmovzxbd pmovzxbq pmovzxwd pmovzxwq pmovzxdq pmovsxbw pmovsxbd pmovsxwd",
        "wrr": "pextrb pextrd pextrq",
        "xr": "pmulld pminsb pmaxsb pminsd pmaxsd pminuw pmaxuw pminud pmaxud packusdw",
        "xrr": "pinsrb pinsrd pinsrq pblendw",
    },
}
_OPCODES = {
    "base": {
        "r": "jmp je jne jl jge jg jle prefetcht0 prefetcht1",
        "x": "neg not",
        "rr": "cmp test",
        "wr": "mov movzx movsx movsxd lea",
        "xr": "add sub imul and or xor shl shr sar bts cmove cmovne cmovl cmovge cmovg cmovle",
        "wrr": "imul",
    },
    **_SSE,
    "avx2": {
        "wr": "vpbroadcastb vpbroadcastw vpbroadcastd vpbroadcastq vbroadcastss vbroadcasti128",
        "wrr": "vextracti128 vpermq vpermd vpsllvd vpsrlvd vpsravd",
        "wrrr": "vinserti128 vperm2i128 vpblendd vpblendvb",
    },
    "avx512vnni": {
        "wr": "kmovq vmovdqu8 vmovdqu32 vmovdqa32 vbroadcasti32x4 vpmovdb vpmovsdb vpmovusdb",
        "wrr": "vpxord vpandd vpandnd vpord vextracti32x4 vextracti64x4 vblendmps vpblendmw",
        "wrrr": "vinserti32x4 vinserti64x4 vshufi32x4",
    },
}

# Only EVEX reaches zmm and registers 16-31. It renames some instructions, and lacks others.
_EVEX_NAMES = {name: name + "d" for name in ("vpxor", "vpand", "vpandn", "vpor")}
_EVEX_NAMES |= {name: name + "32" for name in ("vmovdqu", "vmovdqa")}
_EVEX_NAMES |= {f"v{name}i128": f"v{name}i32x4" for name in ("extract", "insert", "broadcast")}
_VEX_ONLY = frozenset(
    """vpcmpeqb vpcmpeqw vpcmpeqd vpcmpgtb vpcmpgtw vpcmpgtd vcmpps vpmovmskb vmovmskps vphaddd
    vpblendw vpblendd vpblendvb vperm2i128""".split()
)
_VEX_REGISTERS = 16
MASK = "k1"  # the one mask register in use; every convention lets a call destroy it
_CHOOSE_BY_MASK = frozenset({"vblendmps", "vpblendmw"})

_SIZE_WORDS = {1: "byte", 2: "word", 4: "dword", 8: "qword", 16: "xmmword", 32: "ymmword"}
_FORM_OF_SIZE = {1: "b", 2: "w", 4: "d", 8: "q"}
_CONDITIONS = {"==": "e", "!=": "ne", "<": "l", ">=": "ge", ">": "g", "<=": "le"}
_CONDITIONS |= {"&": "ne", "!&": "e"}
_OPERATORS = {"+": "add", "-": "sub", "*": "imul", "&": "and", "^": "xor"}
_OPERATORS |= {"<<": "shl", ">>": "shr"}


def _vectors_in(operands: tuple[Operand, ...]) -> list[Reg]:
    return [item for item in operands if isinstance(item, Reg) and item.virtual.bank == VECTOR]


class X86(Isa):
    name = "x86_64"
    preprocessor_test = "(defined(__x86_64__) || defined(_M_X64)) && !defined(__ILP32__)"
    llvm_triple = "x86_64"
    tools = Tools("qemu-x86_64", "x86_64-linux-gnu", "amd64")
    syntax = (".intel_syntax noprefix",)
    word = 8
    argument = 7
    general_form = "q"
    self_cancelling = frozenset("xor pxor vpxor vpxord pcmpeqb vpcmpeqb pcmpeqd vpcmpeqd".split())

    def __init__(self) -> None:
        super().__init__(_OPCODES)
        for rows in _SSE.values():
            for roles, mnemonics in rows.items():
                vex = " ".join("v" + mnemonic for mnemonic in mnemonics.split())
                self.define("avx2", roles.replace("x", "wr"), vex)

    def supports(self, features: frozenset[str], feature: str) -> bool:
        in_avx512 = feature == "avxvnni" and "avx512vnni" in features
        return in_avx512 or super().supports(features, feature)

    def instruction(
        self, mnemonic: str, operands: tuple[Operand, ...], features: frozenset[str]
    ) -> Instruction:
        if mnemonic in _VEX_ONLY and "avx512vnni" in features and operands[0] != MASK:
            for reg in _vectors_in(operands):
                if reg.form == "z":
                    raise GeneratorError(f"{mnemonic} cannot take zmm registers")
                reg.virtual.limit = _VEX_REGISTERS
        return super().instruction(mnemonic, operands, features)

    def text(
        self, instruction: Instruction, assignment: Assignment, features: frozenset[str]
    ) -> str:
        mnemonic, vectors = instruction.mnemonic, _vectors_in(instruction.operands)
        if any(v.form == "z" or assignment[v.virtual] + v.first >= _VEX_REGISTERS for v in vectors):
            mnemonic = _EVEX_NAMES.get(mnemonic, mnemonic)
        elif instruction.opcode.feature == "avxvnni" and "avxvnni" in features:
            mnemonic = "{vex} " + mnemonic  # or assemblers choose the AVX-512 encoding
        text = super().text(replace(instruction, mnemonic=mnemonic), assignment, features)
        return text.replace(",", f"{{{MASK}}},", 1) if mnemonic in _CHOOSE_BY_MASK else text

    def vector_form(self, features: frozenset[str]) -> str:
        return "z" if "avx512vnni" in features else "y" if "avx2" in features else "x"

    def banks(self, features: frozenset[str]) -> dict[str, Bank]:
        preserved = (3, 5, 12, 13, 14, 15)
        return {
            GENERAL: Bank((0, 1, 2, 6, 7, 8, 9, 10, 11, *preserved), frozenset(preserved)),
            VECTOR: Bank(tuple(range(32 if "avx512vnni" in features else 16)), frozenset()),
        }

    def frame(self, needs: FrameNeeds) -> Frame:
        return frame_for(needs)

    def register_name(self, reg: Reg, assignment: Assignment) -> str:
        if reg.virtual.bank == "stack":
            return "rsp"
        number = assignment[reg.virtual] + reg.first
        if reg.virtual.bank == VECTOR:
            return f"{reg.form}mm{number}"
        return general_name(number, reg.form)

    def operand_text(self, operand: Operand, assignment: Assignment) -> str:
        if isinstance(operand, Reg):
            return self.register_name(operand, assignment)
        if isinstance(operand, Label):
            return label_text(operand)
        if not isinstance(operand, Mem):
            return hex(operand) if isinstance(operand, int) and operand > 0xFFFF else str(operand)
        if operand.post is not None:
            raise GeneratorError("x86 has no post-increment addressing")
        address = self.register_name(operand.base, assignment)
        if operand.index is not None:
            address += f" + {self.register_name(operand.index, assignment)}"
            address += f"*{operand.scale}" if operand.scale > 1 else ""
        if operand.offset:
            address += f" {'-' if operand.offset < 0 else '+'} {abs(operand.offset)}"
        size = f"{_SIZE_WORDS[operand.size]} ptr " if operand.size else ""
        return f"{size}[{address}]" + f"{{{MASK}}}" * operand.masked

    def move(self, k: Emitter, reg: Reg, source: Scalar) -> None:
        if isinstance(source, int):
            k.mov(reg.d if 0 <= source < 2**32 else reg, source)
        elif isinstance(source, Reg):
            k.mov(reg, source).is_copy = True
        elif source.size in (1, 2):
            k.movzx(reg.d, source)
        else:
            k.mov(reg.d if source.size == 4 else reg, source)

    def store(self, k: Emitter, destination: Mem, reg: Reg) -> None:
        k.mov(destination, getattr(reg, _FORM_OF_SIZE[destination.size or 8]))

    def arithmetic(self, k: Emitter, reg: Reg, a: Reg, operator: str, b: Scalar) -> None:
        if operator == "*" and isinstance(b, int):
            k.imul(reg, a, b)
        elif operator == "+" and not reg.same(a) and not isinstance(b, Mem):
            k.lea(reg, Mem(a, b) if isinstance(b, int) else Mem(a, index=b))
        else:
            if not reg.same(a):
                self.move(k, reg, a)
            k.emit(_OPERATORS[operator], reg, b)

    def _compare(self, k: Emitter, a: Reg | Mem, test: str, b: Scalar) -> str:
        if isinstance(a, Mem) and isinstance(b, Mem):
            a = k.load(a.note, a)
        k.emit("test" if "&" in test else "cmp", a, b)
        return _CONDITIONS[test]

    def select(self, k: Emitter, reg: Reg, source: Reg, a: Reg, test: str, b: Scalar) -> None:
        k.emit("cmov" + self._compare(k, a, test, b), reg, source)

    def branch(self, k: Emitter, a: Reg | Mem, test: str, b: Scalar, label: Label) -> None:
        k.emit("j" + self._compare(k, a, test, b), label)

    def count_down(self, k: Emitter, reg: Reg, step: int, test: str, label: Label) -> None:
        k.sub(reg, step)
        k.emit("j" + _CONDITIONS[test], label)

    def jump(self, k: Emitter, label: Label) -> None:
        k.jmp(label).falls_through = False


X86_64 = X86()
