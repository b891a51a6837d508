"""Structs that kernels and the C runtime share, described once for both."""

from __future__ import annotations

from dataclasses import dataclass

from .ir import Mem, Reg

_SIZES = {"uint8_t": 1, "int8_t": 1, "int16_t": 2, "int32_t": 4, "uint32_t": 4, "float": 4}
WIDEST_VECTOR = 64


@dataclass(frozen=True)
class Field:
    ctype: str  # a key of _SIZES, size_t, ptrdiff_t or a pointer
    name: str
    doc: str
    count: int = 1

    def element_size(self, word: int) -> int:
        if self.ctype.endswith("*") or self.ctype in ("size_t", "ptrdiff_t"):
            return word
        return _SIZES[self.ctype]

    @property
    def declaration(self) -> str:
        space = "" if self.ctype.endswith("*") else " "
        return f"{self.ctype}{space}{self.name}" + (f"[{self.count}]" if self.count > 1 else "")


def splat(ctype: str, name: str, doc: str) -> Field:
    """One value repeated to the width of any vector, so that x86 can use it from memory."""
    return Field(ctype, name, doc, WIDEST_VECTOR // _SIZES[ctype])


@dataclass(frozen=True)
class Struct:
    name: str
    doc: str
    fields: tuple[Field, ...]
    aligned: bool = False  # the caller puts it on a WIDEST_VECTOR boundary
    # Where results go, for the verifier to say which one is wrong: the field that points to them,
    # and then the fields with their strides, longest first.
    result: tuple[str, ...] = ()

    def offsets(self, word: int) -> dict[str, int]:
        offsets, end = {}, 0
        for field in self.fields:
            size = field.element_size(word)
            offsets[field.name] = end + -end % size
            end = offsets[field.name] + size * field.count
        return offsets


class StructView:
    """A struct behind a pointer: `view.name` is that field's memory operand."""

    def __init__(self, struct: Struct, base: Reg, word: int) -> None:
        offsets = struct.offsets(word)
        self._fields = {
            field.name: Mem(
                base,
                offsets[field.name],
                size=field.element_size(word) if field.count == 1 else None,
                aligned=struct.aligned and offsets[field.name] % 16 == 0,
                note=field.name,
            )
            for field in struct.fields
        }

    def __getattr__(self, name: str) -> Mem:
        if name not in self._fields:
            raise AttributeError(f"there is no field {name}, only {', '.join(self._fields)}")
        return self._fields[name]


OUTPUT = Struct(
    "qk_output",
    "How results become codes. Kernels work on unsigned codes, and flip them last for int8.",
    (
        splat("int16_t", "zero_point", "as an unsigned code"),
        splat("uint8_t", "min", "the smallest unsigned code allowed"),
        splat("uint8_t", "max", "the largest"),
        splat("uint8_t", "flip", "0x80 for int8, else 0"),
        splat("float", "low", "float results: the smallest allowed"),
        splat("float", "high", "the largest; for codes, a bound that keeps them inside int32"),
        splat("float", "magic", "1.5 * 2^23: adding it rounds to an integer"),
        splat("int32_t", "magic_less_zero_point", "the bits of magic, less zero_point"),
        Field("size_t", "careful", "nonzero if a channel needs more than the usual steps"),
        Field("size_t", "negatives", "nonzero if a result below the zero point is allowed"),
        Field("int16_t", "int8_zero_point", "as a signed code, for any_int8", 8),
        Field("size_t", "any_int8", "nonzero lets a kernel skip the clamp: all of int8 is allowed"),
        Field("size_t", "only_saturates", "likewise: the zero point and min are 0, and max is 255"),
    ),
    aligned=True,
)

# A channel block holds these arrays, one after the other, each of nr 32-bit values.
CHANNEL_ARRAYS = {
    "bias": "int32_t: the start of the sum, with every constant correction in it",
    "scale": "float: the requantization multiplier, or the weight scale for float results",
    "offset": "float: added after scaling; the part of a bias that int32 cannot hold",
    "zero_point": "int32_t: the weight zero point, negated",
    "weight_sum": "int32_t: the sum of (weight - zero point), negated",
}

# Those of a kernel that rounds in fixed point. An array of both kinds has the same place in each.
FIXED_POINT_ARRAYS = {
    "bias": "int32_t: the start of the sum, with every constant correction in it",
    "multiplier": "int32_t: a fraction of 2^31; for unsigned sums, of 2^32",
    "shift": "int32_t: the right shift, negated unless sums are unsigned",
    "zero_point": "int32_t: the weight zero point, negated",
    "factor": "int32_t: two to the power of the left shift, for the careful path",
    "addend": "int32_t: unsigned sums: half a step, less what making them unsigned has added",
    "half": "int32_t: unsigned sums: half a step, below which a rounded product was negative",
    "odd_multiplier": "uint32_t: unsigned sums: each even lane has the next lane's multiplier",
}


@dataclass(frozen=True)
class ChannelBlock:
    """The parameters of `nr` output channels, at `base`."""

    base: Reg
    nr: int
    arrays: tuple[str, ...] = tuple(CHANNEL_ARRAYS)

    def at(self, array: str, channel: int = 0) -> Mem:
        offset = 4 * (self.arrays.index(array) * self.nr + channel)
        return Mem(self.base, offset, aligned=offset % 16 == 0 and self.nr % 4 == 0, note=array)

    @property
    def size(self) -> int:
        return 4 * self.nr * len(self.arrays)
