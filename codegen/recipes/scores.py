"""Softmax and arg max. Each lane has a column of its own, so neither looks across a vector."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain

from ..builder import Builder
from ..engines.products import ProductEngine
from ..engines.vector import LANE, Op, VectorEngine
from ..ir import Mem, Reg
from ..spec import Field, Struct, StructView
from .elementwise import FLIP
from .runs import each_piece, last_offset

_CAP = 0x10FFFFFF
_SPLIT = 14  # bits; both parts of a capped sum are then small enough for `multiply_small`
_SCALE_OF_ONE = 2 * 127 + 30 - _SPLIT << 23  # less the float 2^n, this is the float 2^(16 - n)
_START, _SLOPE = round(48 / 17 * 2**29), round(-32 / 17 * 2**29) % 2**32

_MATRIX = (
    Field("const uint8_t *", "x", "[lines][columns]"),
    Field("size_t", "lines", "at least 1"),
    Field("size_t", "columns", "at least kr"),
    Field("size_t", "stride", "bytes between lines"),
)

SOFTMAX_ARGS = Struct(
    "qk_softmax_args",
    "The softmax of each column of codes, in 256ths.",
    (
        *_MATRIX,
        Field("uint8_t *", "y", "laid out like x, and apart from it"),
        Field("size_t", "joined", "0, or the size of one softmax that fills lines of kr codes"),
        Field("const uint32_t *", "powers", "[256]: for each distance from the largest code"),
        Field("uint32_t *", "terms", "[lines + 1][kr] of aligned scratch"),
        FLIP,
    ),
    result=("y", "stride"),
)
ARG_MAX_ARGS = Struct(
    "qk_arg_max_args",
    "The first line, of at most 256, in which each column has its largest code.",
    (
        *_MATRIX,
        Field("void *", "y", "[columns] of int32 or int64"),
        Field("size_t", "index_size", "4 or 8"),
        FLIP,
    ),
    result=("y",),
)
SUM_ENTRIES_ARGS = Struct(
    "qk_sum_entries_args",
    "The sum of table[code], over all the codes, made unsigned.",
    (
        Field("const uint8_t *", "x", "[size]"),
        Field("size_t", "size", "a multiple of kr, and not 0"),
        Field("const uint32_t *", "table", "up to the largest code"),
        Field("uint32_t *", "sum", "it wraps"),
        Field("uint32_t", "flip", "0x80 for int8, else 0"),
    ),
)


def sum_entries(k: Builder, block: int) -> None:
    args = k.args(SUM_ENTRIES_ARGS)
    k.comment("No shuffle holds 256 int32, so general registers look them up.")
    x, table, flip, left = (k.load(f.note, f) for f in (args.x, args.table, args.flip, args.size))
    totals = [k.load("total", 0) for _ in range(2)]

    def add_all(flips: bool) -> None:
        with k.repeat("blocks", left, block):
            for first in range(0, block, 4):
                found = [k.load("entry", Mem(x, first + i, size=1)) for i in range(4)]
                for entry in found:
                    if flips:
                        k.update(entry, "^", flip)
                    k.assign(entry, Mem(table, index=entry, scale=4, size=4))
                for i, entry in enumerate(found):
                    k.update(totals[i % 2], "+", entry)
            k.advance(x, block)

    with k.when("signed", flip, "!=", 0) as otherwise:
        add_all(flips=True)
        otherwise()
        add_all(flips=False)
    k.update(totals[0], "+", totals[1])
    k.store(Mem(k.load("sum", args.sum), size=4), totals[0])


@contextmanager
def _each_line(k: Builder, args: StructView, first: Mem, column: Reg) -> Iterator[Mem]:
    """Down one vector of columns, in the matrix that starts at `first`."""
    at, stride = k.compute("at", column, "+", first), k.load("stride", args.stride)
    with k.repeat("lines", k.load("lines_left", args.lines)):
        yield Mem(at)
        k.advance(at, stride)


def _unsigned(k: Builder, vectors: VectorEngine, source: Mem, flip: Reg) -> Reg:
    codes = vectors.load(k, "codes", source)
    vectors.xor(k, codes, flip)
    return codes


def arg_max(k: Builder, vectors: VectorEngine) -> None:
    args, width = k.args(ARG_MAX_ARGS), vectors.width
    flip, one = vectors.splat(k, "flip", args.flip), vectors.constant(k, "one", 0x01010101)
    with each_piece(k, last_offset(k, args.columns, width), width) as column:
        best, winners, line = (vectors.zero(k, name) for name in ("best", "winners", "line"))
        with _each_line(k, args, args.x, column) as x:
            codes = _unsigned(k, vectors, x, flip)
            vectors.replace_unless(k, winners, line, vectors.at_least(k, best, codes))
            vectors.update(k, Op.MAX_U8, best, codes)
            vectors.add_ints(k, line, one)  # no byte carries before the last line is done
        ints = vectors.widen(k, vectors.widen(k, [winners], 1, 2), 2, 4)
        y = k.compute("y", column, "*", args.index_size)
        k.update(y, "+", args.y)

        def store(indices: Sequence[Reg], y: Reg = y) -> None:
            pieces = [(value, lane) for lane in range(0, width, LANE) for value in indices]
            for number, (value, lane) in enumerate(pieces):
                vectors.store(k, Mem(y, number * LANE), value, lane, LANE)

        with k.when("int32", args.index_size, "==", 4) as otherwise:
            store(ints)
            otherwise()
            store(vectors.widen(k, ints, 4, 8))


class Softmax:
    """docs/arithmetic.md has the formulas. A vector of columns is four vectors of int32."""

    def __init__(self, k: Builder, products: ProductEngine) -> None:
        self.k, self.products, self.vectors = k, products, products.vectors
        self.args, width = k.args(SOFTMAX_ARGS), self.vectors.width
        self.offsets = range(0, 4 * width, width)
        self.spare = k.stack("spare", 2 * width)
        self.factors, self.scales = k.stack("factor", 4 * width), k.stack("scale", 4 * width)
        with each_piece(k, last_offset(k, self.args.columns, width), width) as column:
            self._look_up_terms(column, self._largest_codes(column))
            self._find_reciprocals(self._sums())
            self._store_shares(column)

    def _flip(self) -> Reg:
        return self.vectors.splat(self.k, "flip", self.args.flip)

    def _rotated(self, value: Reg, element: int) -> Iterator[Reg]:
        """Combining the value with each of these leaves one result in all of its elements."""
        k, vectors = self.k, self.vectors
        distance = vectors.width // 2
        while distance >= element:
            vectors.store_span(k, self.spare, [value, value], 0, 2 * vectors.width)
            yield vectors.load(k, "rotated", self.spare + distance)
            distance //= 2

    def _largest_codes(self, column: Reg) -> Reg:
        k, vectors, args = self.k, self.vectors, self.args
        top, flip = vectors.zero(k, "top"), self._flip()
        with _each_line(k, args, args.x, column) as x:
            vectors.update(k, Op.MAX_U8, top, _unsigned(k, vectors, x, flip))
        with k.when("joined", args.joined, "!=", 0):
            for other in self._rotated(top, 1):
                vectors.update(k, Op.MAX_U8, top, other)
        return top

    def _look_up_terms(self, column: Reg, top: Reg) -> None:
        k, vectors, args = self.k, self.vectors, self.args
        k.comment("No shuffle holds 256 int32, so general registers look the powers up.")
        powers, terms, flip = (
            k.load("powers", args.powers),
            k.load("terms", args.terms),
            self._flip(),
        )
        with _each_line(k, args, args.x, column) as x:
            distances = k.vector("distances")  # of which none borrows from its neighbour
            vectors.operate(k, Op.SUBTRACT_I32, distances, top, _unsigned(k, vectors, x, flip))
            vectors.store(k, self.spare, distances)
            for first in range(0, vectors.width, 4):
                found = [k.load("term", (self.spare + first + i).sized(1)) for i in range(4)]
                for term in found:
                    k.assign(term, Mem(powers, index=term, scale=4, size=4))
                for i, term in enumerate(found, first):
                    k.store(Mem(terms, 4 * i, size=4), term)
            k.advance(terms, 4 * vectors.width)
        with k.when("padded", args.joined, "!=", 0):
            end = k.compute("end", k.load("joined", args.joined), "<<", 2)
            k.update(end, "+", args.terms)
            vectors.store_span(k, Mem(end), [vectors.zero(k, "zero")] * 4, 0, 4 * vectors.width)

    def _sums(self) -> list[Reg]:
        k, vectors, args = self.k, self.vectors, self.args
        k.comment("From 2^28 up every result is 0, so the top byte of a sum stops there.")
        sums, cap = [vectors.zero(k, "sum") for _ in range(4)], vectors.constant(k, "cap", _CAP)
        bias, terms = vectors.constant(k, "bias", 2047), k.load("terms", args.terms)
        with k.repeat("sums", k.load("lines_left", args.lines)):
            for total, at in zip(sums, self.offsets, strict=True):
                negated = k.vector("negated")  # since adding a half could leave int32
                vectors.operate(k, Op.SUBTRACT_I32, negated, bias, Mem(terms, at, aligned=True))
                vectors.update(k, Op.SHIFT_RIGHT_I32, negated, 12)
                vectors.update(k, Op.SUBTRACT_I32, total, negated)
                vectors.update(k, Op.MIN_U8, total, cap)
            k.advance(terms, 4 * vectors.width)
        with k.when("one_sum", args.joined, "!=", 0):
            total, *others = sums
            for other in chain(others, self._rotated(total, 4)):
                vectors.add_ints(k, total, other)
                vectors.update(k, Op.MIN_U8, total, cap)
            for other in others:
                vectors.operate(k, Op.AND, other, total, total)
        return sums

    def _normalize(self, sums: list[Reg]) -> None:
        """Multiplies each by the power of two, its scale, that takes it to 2^30 or more."""
        k, vectors = self.k, self.vectors
        exponent, top = (
            vectors.constant(k, "exponent", 0xFF << 23),
            vectors.constant(k, "top", _SCALE_OF_ONE),
        )
        low_bits = vectors.constant(k, "low_bits", (1 << _SPLIT) - 1)
        for total, at in zip(sums, self.offsets, strict=True):
            high, power, scale = k.vector("high"), k.vector("power"), k.vector("scale")
            vectors.operate(k, Op.SHIFT_RIGHT_I32, high, total, _SPLIT)
            vectors.operate(k, Op.I32_TO_F32, power, high)
            vectors.update(k, Op.AND, power, exponent)
            vectors.operate(k, Op.SUBTRACT_I32, scale, top, power)
            vectors.operate(k, Op.TRUNCATE_F32, scale, scale)
            vectors.store(k, self.scales + at, scale)
            vectors.update(k, Op.AND, total, low_bits)
            for part in total, high:
                self.products.multiply_small(k, part, scale)
            vectors.update(k, Op.SHIFT_LEFT_I32, high, _SPLIT)
            vectors.add_ints(k, total, high)

    def _find_reciprocals(self, sums: list[Reg]) -> None:
        k, vectors = self.k, self.vectors
        k.comment("Three of Newton's steps, from (48 - 32 * sum) / 17.")
        self._normalize(sums)
        multiply, start = self.products.fraction_multiplier(k), vectors.constant(k, "start", _START)
        guesses = [vectors.constant(k, "guess", _SLOPE) for _ in sums]
        for guess, total in zip(guesses, sums, strict=True):
            multiply(guess, total, is_signed=True)
            vectors.add_ints(k, guess, start)
        one = vectors.constant(k, "one", 1 << 29)
        with k.repeat("newton", k.load("steps_left", 3)):
            for guess, total in zip(guesses, sums, strict=True):
                product, error = vectors.copy(k, "product", guess), k.vector("error")
                multiply(product, total)
                vectors.operate(k, Op.SUBTRACT_I32, error, one, product)
                multiply(error, guess, is_signed=True)
                vectors.update(k, Op.SHIFT_LEFT_I32, error, 2)
                vectors.add_ints(k, guess, error)
        for guess, at in zip(guesses, self.offsets, strict=True):
            factor, overflows = vectors.constant(k, "factor", 2**31 - 1), k.vector("overflows")
            vectors.add_ints(k, guess, guess)
            vectors.operate(k, Op.SHIFT_RIGHT_I32, overflows, guess, 31)
            vectors.replace_unless(k, factor, guess, overflows)
            vectors.store(k, self.factors + at, factor)

    def _store_shares(self, column: Reg) -> None:
        k, vectors, args = self.k, self.vectors, self.args
        k.comment("Each lane's own shift is a multiplication by its scale, between two fixed ones.")
        multiply, half = self.products.fraction_multiplier(k), vectors.constant(k, "half", 1 << 11)
        factors, scales = (
            [vectors.operand(k, slot + at) for at in self.offsets]
            for slot in (self.factors, self.scales)
        )
        terms, flip = k.load("terms", args.terms), self._flip()
        with _each_line(k, args, args.y, column) as y:
            shares = [vectors.load(k, "share", Mem(terms, at)) for at in self.offsets]
            for share, factor, scale in zip(shares, factors, scales, strict=True):
                multiply(share, factor)
                vectors.update(k, Op.SHIFT_RIGHT_I32, share, 22)
                self.products.multiply_small(k, share, scale)
                vectors.add_ints(k, share, half)
                vectors.update(k, Op.SHIFT_RIGHT_I32, share, 12)
            codes = vectors.narrow_to_bytes(k, shares)
            vectors.restore_order(k, [codes])
            vectors.xor(k, codes, flip)
            vectors.store(k, y, codes)
            k.advance(terms, 4 * vectors.width)
