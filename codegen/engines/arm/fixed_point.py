"""TFLite's rounding on NEON, whose instructions it was designed for."""

from __future__ import annotations

from ...builder import Builder
from ...ir import Reg
from ...spec import StructView
from ..mac import Sums, flat
from ..rounding import Channels, FixedPointRounding, FloatRounding, by_column
from ..vector import Op, pairs
from .vector import NeonVectors


class NeonFixedPoint(FixedPointRounding):
    """Its careful path is for channels that have no right shift."""

    held = ("multiplier", "shift")
    usual = (*FixedPointRounding.usual, ("any_int8", True))
    vectors: NeonVectors

    def scale(self, k: Builder, sums: Sums, channels: Channels, output: StructView) -> None:
        vectors = self.vectors

        def multiply() -> None:
            by_column(k, vectors, Op.MULTIPLY_FRACTION_I32, sums, channels, "multiplier")

        def lower_negatives() -> None:
            for value in flat(sums):
                vectors.operate(k, Op.ADD_SHIFTED_RIGHT_I32, value, value, 31)

        def usual() -> None:
            multiply()
            self.choose(k, output.negatives, lower_negatives)

        def careful() -> None:
            by_column(k, vectors, Op.MULTIPLY_I32, sums, channels, "factor")
            multiply()
            k.comment("Only a shift to the right is negative, so only its lanes keep their sign.")
            for index, column in enumerate(zip(*sums, strict=True)):
                shift = channels.channel(k, "shift", index)
                for value in column:
                    sign = k.vector("sign")
                    vectors.operate(k, Op.AND, sign, value, shift)
                    vectors.operate(k, Op.ADD_SHIFTED_RIGHT_I32, value, sign, 31)

        self.choose(k, output.careful, careful, usual)
        by_column(k, vectors, Op.SHIFT_ROUNDING_I32, sums, channels, "shift")

    def to_codes(self, k: Builder, scaled: list[Reg], output: StructView) -> list[Reg]:
        """TFLite's converter folds a ReLU into the range, so most layers need only saturate."""
        vectors, words = self.vectors, self.vectors.narrow(k, scaled, 4)

        def saturate() -> None:
            vectors.update_all(k, words, {Op.ADD_SATURATING_I16: output.int8_zero_point})
            for low, high in pairs(words):
                vectors.narrow_pair(k, low, high, 2, is_signed=True)

        def clamp() -> None:
            vectors.update_all(k, words, {Op.ADD_SATURATING_I16: output.zero_point})
            vectors.words_to_codes(k, words, output)

        self.choose(k, output.any_int8, saturate, clamp)
        return words[::2]


NEON_ROUNDINGS = (FloatRounding, NeonFixedPoint)
