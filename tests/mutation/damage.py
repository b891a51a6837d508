"""Random damage to one instruction of a kernel's assembly."""

import math
import re
from collections import defaultdict
from functools import cache

from .assembly import instructions
from .narrowing import narrowed_loads
from .rounding import swapped_roundings

# Patterns for registers that can stand in for one another.
_REGISTERS = {
    "x86_64": [
        r"r(?:[abcd]x|[sd]i|bp|\d+)",
        r"e(?:[abcd]x|[sd]i|bp)|r\d+d",
        *(rf"{prefix}\d+" for prefix in ("xmm", "ymm", "zmm", "k")),
    ],
    "aarch64": [rf"{prefix}\d+" for prefix in "xwvqdshb"],
    "aarch32": [r"r\d+|lr", *(rf"{prefix}\d+" for prefix in "qds")],
}
_NUMBER = re.compile(r"(?<![\w.])(?:0x[0-9a-fA-F]+|\d+)\b")
# Their last operand names one of so many lanes, and the CPU ignores its higher bits. A change to
# those alone is other machine code for the very same instruction, and so no damage.
_LANES = {"vextracti128": 2, "vinserti128": 2, "vextracti64x4": 2, "vextracti32x4": 4}
_LANES |= {"vpinsrq": 2, "vpinsrd": 4}


def _shape(operands):
    return re.sub(r"L\(\w+\)|\b(?:r\w\w?|lr)\b|(?<!\.)\d+", "_", operands)


@cache
def _mnemonics_by_shape(folder):
    found = defaultdict(set)
    for file in folder.glob("*.S"):
        for mnemonic, operands in instructions(file.read_text()).values():
            found[_shape(operands)].add(mnemonic)
    return found


def _drop(rng, file, mnemonic, operands):
    return ""


def _register(rng, file, mnemonic, operands):
    """For another of its kind that the kernel uses."""
    patterns = [rf"\b(?:{kind})\b" for kind in _REGISTERS[file.parent.name.partition("-")[0]]]
    uses = [use for pattern in patterns for use in re.finditer(pattern, operands)]
    if not uses:
        return None
    use = rng.choice(uses)
    code = " ".join(operands for _, operands in instructions(file.read_text()).values())
    others = sorted(set(use.re.findall(code)) - {use[0]})
    return _spliced(mnemonic, use, rng.choice(others)) if others else None


def _offset(rng, file, mnemonic, operands):
    """Or any other number: an immediate, a shift, a lane."""
    if not (numbers := list(_NUMBER.finditer(operands))):
        return None
    number = rng.choice(numbers)
    change = rng.choice([-16, -4, -1, 1, 4, 16])
    if number.end() == len(operands) and change % _LANES.get(mnemonic, math.inf) == 0:
        return None
    return _spliced(mnemonic, number, int(number[0], 0) + change)


def _opcode(rng, file, mnemonic, operands):
    """For another that the target's kernels use with such operands."""
    others = sorted(_mnemonics_by_shape(file.parent)[_shape(operands)] - {mnemonic})
    return f"{rng.choice(others)} {operands}" if others else None


def _spliced(mnemonic, match, new):
    return f"{mnemonic} {match.string[: match.start()]}{new}{match.string[match.end() :]}"


# These can damage almost any instruction, in very many ways.
_ANYWHERE = {"drop": _drop, "register": _register, "offset": _offset, "opcode": _opcode}
# These list the few places where they apply, so every place can be tried.
LISTED = {"rounding": swapped_roundings, "narrowing": narrowed_loads}
KINDS = sorted(_ANYWHERE | LISTED)


@cache
def applies(file, kind):
    return kind in _ANYWHERE or bool(LISTED[kind](file))


def damaged(rng, file, kind):
    """A line number and its new text, which may not assemble."""
    if kind in LISTED:
        number, choices = rng.choice(sorted(LISTED[kind](file).items()))
        return number, rng.choice(choices)
    found = instructions(file.read_text())
    while True:
        number = rng.choice(sorted(found))
        if (new := _ANYWHERE[kind](rng, file, *found[number])) is not None:
            return number, new
