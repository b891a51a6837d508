"""Adding and multiplying codes on NEON."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence

from ...builder import Builder
from ...ir import Reg
from ...spec import StructView
from ..binary import Adder, BinaryEngine
from ..vector import Op
from .vector import NeonVectors

# For each half of two vectors of codes, a and b less their zero points, in 16 bits.
Centering = Callable[[Reg, Reg], Iterable[Sequence[Reg]]]


class NeonBinary(BinaryEngine):
    vectors: NeonVectors
    widening_move: str  # the mnemonics that take int16 to int32
    widening_multiply: str

    @abstractmethod
    def centering(self, k: Builder, args: StructView) -> Centering: ...

    @abstractmethod
    def negate(self, k: Builder, ints: Reg) -> None: ...

    @abstractmethod
    def add_and_shift(self, k: Builder, total: Reg, b: Reg, b_multiplier: Reg, shift: Reg) -> None:
        """total = (total + b * b_multiplier) / 2^-shift, rounded half away from zero."""

    @abstractmethod
    def quick_sums(self, k: Builder, args: StructView) -> Callable[[Reg, Reg], list[Reg]]:
        """The two halves of a * a_multiplier + b * b_multiplier + bias, shifted, in 16 bits.

        Only the top half of each sum matters. The multipliers' top bytes add to it directly, and
        their low halves by way of a 32-bit sum.
        """

    def quick_adder(self) -> Callable[[Builder, StructView], Adder]:
        def adder(k: Builder, args: StructView) -> Adder:
            k.comment("Keep only the top 16 bits of each sum, and round ties up.")
            sums = self.quick_sums(k, args)
            return lambda a, b: self.vectors.narrow(k, sums(a, b), 2)[0]

        return adder

    def shift_of_top_halves(self, k: Builder, args: StructView) -> Reg:
        """In a general register; negative, since it is to the right."""
        return k.compute("shift", k.load("sixteen", 16), "-", args.shift)

    def _to_ints(self, k: Builder, mnemonic: str, *words: Reg) -> list[Reg]:
        return [self.vectors.widening(k, mnemonic, 2, upper, *words) for upper in (False, True)]

    def multiplier(self, k: Builder, args: StructView) -> Callable[[Reg, Reg], list[Reg]]:
        center, multiply = self.centering(k, args), self.widening_multiply
        return lambda a, b: [v for pair in center(a, b) for v in self._to_ints(k, multiply, *pair)]

    def adder(self, k: Builder, args: StructView) -> Adder:
        vectors, center = self.vectors, self.centering(k, args)
        a_multiplier, b_multiplier, shift, zero_point = (
            vectors.splat(k, field.note, field)
            for field in (args.a_multiplier, args.b_multiplier, args.shift, args.zero_point)
        )
        self.negate(k, shift)

        def add_half(a: Reg, b: Reg) -> Reg:
            sums, others = (self._to_ints(k, self.widening_move, words) for words in (a, b))
            for total, other in zip(sums, others, strict=True):
                vectors.update(k, Op.MULTIPLY_I32, total, a_multiplier)
                self.add_and_shift(k, total, other, b_multiplier, shift)
            (words,) = vectors.narrow(k, sums, 4)
            vectors.update(k, Op.ADD_SATURATING_I16, words, zero_point)
            return words

        return lambda a, b: vectors.narrow(k, [add_half(*pair) for pair in center(a, b)], 2)[0]
