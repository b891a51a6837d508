"""Damage that makes one instruction round another way."""

import re

from .assembly import instructions

# Setting a float's last bit moves a tie away from zero, and nothing else across a tie.
_LAST_BITS = ".pushsection .rodata; .p2align 6; L(last_bits): .fill 16, 4, 1; .popsection"

# (mnemonic, operands): what may stand in their place. {0} is the operands, and {1} the first.
_SWAPS = {
    ("fcvtns", ".*"): [f"fcvt{direction}s {{0}}" for direction in "azmp"],
    ("srshl", ".*"): ["sshl {0}"],
    ("vrshl.s32", ".*"): ["vshl.s32 {0}"],
    ("cvtps2dq", ".*"): [
        f"{_LAST_BITS}; por {{1}}, [rip + L(last_bits)]; cvtps2dq {{0}}",
        "cvttps2dq {0}",
    ],
    ("vcvtps2dq", ".*"): [
        f"{_LAST_BITS}; vorps {{1}}, {{1}}, [rip + L(last_bits)]; vcvtps2dq {{0}}",
        "vcvttps2dq {0}",
    ],
    ("vcvtps2dq", "[xy]mm.*"): [f"vroundps {{0}}, {mode}; vcvtps2dq {{0}}" for mode in (1, 2)],
    ("vcvtps2dq", "zmm.*"): ["vcvtps2dq {0}, {{rd-sae}}", "vcvtps2dq {0}, {{ru-sae}}"],
    ("sqrdmulh", ".*"): ["sqdmulh {0}"],
    ("vqrdmulh.s32", ".*"): ["vqdmulh.s32 {0}"],
    ("rshrn", ".*"): ["shrn {0}"],
    ("rshrn2", ".*"): ["shrn2 {0}"],
    ("vrshrn.i16", ".*"): ["vshrn.i16 {0}"],
    ("vpmulhw", ".*"): ["vpmulhrsw {0}"],
    # A sum's sign bit takes its ties away from zero. Without it they go up.
    ("ssra", ".*#31"): ["nop"],
    ("vsra.s32", ".*#31"): ["nop"],
    ("psrad", ".*, 31"): ["pxor {1}, {1}"],
    ("vpsrad", ".*, 31"): ["vpsubd {1}, {1}, {1}"],  # vpxor takes no zmm
}
# In fixed point, SSE2 converts only whole numbers, and x86 finds the sign by comparing.
_FIXED_POINT_SWAPS = _SWAPS | {
    ("cvtps2dq", ".*"): [],
    ("pcmpgtd", ".*"): ["pxor {1}, {1}"],
    ("vpcmpgtd", "[xy]mm.*"): ["vpxor {1}, {1}, {1}"],
    ("vpcmpgtd", "k.*"): ["kxorw {1}, {1}, {1}"],
}
# Resizing has sums of 16 bits too, and cuts a float off once it has added a half.
_BLEND_SWAPS = _SWAPS | {
    ("ssra", ".*#15"): ["nop"],
    ("vsra.s16", ".*#15"): ["nop"],
    ("psraw", ".*, 15"): ["pxor {1}, {1}"],
    ("vpsraw", ".*, 15"): ["vpsubw {1}, {1}, {1}"],
    ("fcvtzs", ".*"): ["fcvtns {0}"],
    ("vcvt.s32.f32", ".*"): ["vcvt.s32.f32 {0}, #1; vrshr.s32 {1}, {1}, #1"],
    ("cvttps2dq", ".*"): ["cvtps2dq {0}"],
    ("vcvttps2dq", ".*"): ["vcvtps2dq {0}"],
}
# On x86, softmax rounds by adding constants, and a sign bit only marks an overflow.
_SOFTMAX_SWAPS = {key: forms for key, forms in _SWAPS.items() if "qrdmulh" in key[0]}
# The first of these words that a kernel's name has decides its table.
_TABLES = {"_tflite": _FIXED_POINT_SWAPS, "blend": _BLEND_SWAPS, "softmax": _SOFTMAX_SWAPS}
# ARM can also round by adding a magic constant.
_MAGIC_SWAPS = {
    "fadd": ["orr {1}, #1; fadd {0}", "frintz {1}, {1}; fadd {0}"],
    "vadd.f32": [
        "vorr.i32 {1}, #1; vadd.f32 {0}",
        "vcvt.s32.f32 {1}, {1}; vcvt.f32.s32 {1}, {1}; vadd.f32 {0}",
    ],
}


def _magic_swaps(found, number):
    """None, unless this adds floats, and the sum is next used as an integer."""
    mnemonic, operands = found[number]
    if mnemonic not in _MAGIC_SWAPS:
        return []
    total = operands.partition(",")[0]
    uses = (m for n, (m, others) in found.items() if n > number and others.startswith(f"{total},"))
    return [*_MAGIC_SWAPS[mnemonic]] if next(uses, "") in ("sqsub", "vqsub.s32") else []


def swapped_roundings(file):
    """By line number, what may replace each instruction that rounds. The first differs least."""
    found, swaps = instructions(file.read_text()), {}
    table = next((table for word, table in _TABLES.items() if word in file.stem), _SWAPS)
    for number, (mnemonic, operands) in found.items():
        forms = _magic_swaps(found, number)
        for (name, pattern), others in table.items():
            forms += others if name == mnemonic and re.fullmatch(pattern, operands) else []
        if "_away" in file.stem:  # it sets the last bit itself
            forms = [form for form in forms if not re.search(r"last_bits|orr.*#1", form)]
        if forms:
            swaps[number] = [form.format(operands, operands.partition(",")[0]) for form in forms]
    return swaps
