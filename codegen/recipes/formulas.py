"""Formulas on floats, written as they would be on paper: `(x - mean) * factor + offset`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..builder import Builder
from ..engines.floats import FLOAT, FloatEngine, Test, settled
from ..engines.vector import Op
from ..ir import Mem, Reg
from ..spec import Field, StructView

TOGETHER = 4  # vectors that go through a formula side by side, to hide each step's latency
_FRACTION_BITS = 23
NAN = Field("uint32_t", "nan", "the bits that stand for any result that is NaN")
POWERS = (
    Field("float", "rounder", "1.5 * 2^23 + 127: adding it leaves a biased exponent"),
    Field("float", "series", "a polynomial for 2^f from -0.5 to 0.5, highest power first", 6),
)


@dataclass(frozen=True)
class Floats:
    """Some vectors. The other operand has as many, or has one, or is a float in memory."""

    k: Builder
    engine: FloatEngine
    vectors: Sequence[Reg] = ()

    # Making and storing

    def of(self, vectors: Sequence[Reg]) -> Floats:
        return replace(self, vectors=vectors)

    def splat(self, source: Mem) -> Floats:
        return self.of([self.engine.vectors.splat(self.k, source.note, source)])

    def zeros(self, name: str, count: int = 1) -> Floats:
        return self.of([self.engine.vectors.zero(self.k, name) for _ in range(count)])

    def load(self, name: str, source: Mem, count: int) -> Floats:
        """`count` floats."""
        vectors = self.engine.vectors
        places = range(0, FLOAT * count, vectors.width)
        return self.of([vectors.load(self.k, name, source + at) for at in places])

    def store(self, destination: Mem) -> None:
        for i, vector in enumerate(self.vectors):
            self.engine.vectors.store(self.k, destination + i * self.engine.vectors.width, vector)

    # Arithmetic

    def _spread(self, operand: Floats | Mem) -> Sequence[Reg]:
        vectors = (self.splat(operand) if isinstance(operand, Mem) else operand).vectors
        return [*vectors] * len(self.vectors) if len(vectors) == 1 else vectors

    def _each(self, op: Op, *operands: Sequence[Reg] | Sequence[int]) -> Floats:
        results = []
        for sources in zip(*operands, strict=True):
            results.append(self.k.vector(op.name.lower()))
            self.engine.vectors.operate(self.k, op, results[-1], *sources)
        return self.of(results)

    def apply(self, op: Op, other: Floats | Mem) -> Floats:
        return self._each(op, self.vectors, self._spread(other))

    def apply_after(self, other: Floats | Mem, op: Op) -> Floats:
        """With these as the second operand."""
        return self._each(op, self._spread(other), self.vectors)

    def __add__(self, other: Floats | Mem) -> Floats:
        return self.apply(Op.ADD_F32, other)

    def __sub__(self, other: Floats | Mem) -> Floats:
        return self.apply(Op.SUBTRACT_F32, other)

    def __mul__(self, other: Floats | Mem) -> Floats:
        return self.apply(Op.MULTIPLY_F32, other)

    def __truediv__(self, other: Floats | Mem) -> Floats:
        return self.apply(Op.DIVIDE_F32, other)

    def __rtruediv__(self, other: Mem) -> Floats:
        return self.apply_after(other, Op.DIVIDE_F32)

    def __and__(self, other: Floats | Mem) -> Floats:
        return self.apply(Op.AND, other)

    def root(self) -> Floats:
        return self._each(Op.SQUARE_ROOT_F32, self.vectors)

    # A NaN stays one in these two, as long as it is the second operand: x86 gives that back.

    def at_least(self, bound: Mem) -> Floats:
        return self.apply_after(bound, Op.MAX_F32)

    def at_most(self, bound: Mem) -> Floats:
        return self.apply_after(bound, Op.MIN_F32)

    def pick(self, test: Test, other: Floats, yes: Floats, no: Floats) -> Floats:
        rows = zip(self.vectors, other.vectors, yes.vectors, no.vectors, strict=True)
        return self.of([self.engine.pick(self.k, a, test, *rest) for a, *rest in rows])

    def settled(self, nan: Floats | Mem) -> Floats:
        pairs = zip(self.vectors, self._spread(nan), strict=True)
        return self.of([settled(self.k, self.engine, *pair) for pair in pairs])

    def polynomial(self, coefficients: Mem, count: int) -> Floats:
        """By Horner's rule. The coefficient of the highest power comes first."""
        total = self * coefficients + (coefficients + FLOAT)
        for i in range(2, count):
            total = total * self + (coefficients + i * FLOAT)
        return total

    def power_of_two(self, args: StructView) -> Floats:
        """From -127, which gives 0, to 128, which gives infinity. `args` has the POWERS."""
        rounder = self.splat(args.rounder)
        whole = self + rounder
        fraction = self - (whole - rounder)
        powers = self._each(Op.SHIFT_LEFT_I32, whole.vectors, [_FRACTION_BITS] * len(self.vectors))
        return fraction.polynomial(args.series, POWERS[1].count) * powers

    # Reducing

    def take_in(self, op: Op, other: Floats, first: int = 0) -> None:
        """Updates these in place, with the vectors of the other in turn, from the `first`."""
        for i, vector in enumerate(other.vectors, first):
            self.engine.vectors.update(self.k, op, self.vectors[i % len(self.vectors)], vector)

    def folded(self, op: Op) -> Floats:
        """All of the floats, combined in every lane of one vector.

        The second half is combined with the first until one is left, which is the same order
        however wide a vector is.
        """
        rest = self
        while half := len(rest.vectors) // 2:
            rest = self.of(rest.vectors[:half]).apply(op, self.of(rest.vectors[half:]))
        size = self.engine.vectors.width
        while (size := size // 2) >= FLOAT:
            rest = rest.apply(op, self.of([self.engine.exchanged(self.k, rest.vectors[0], size)]))
        return rest
