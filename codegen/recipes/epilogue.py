"""What becomes of int32 sums, in every kernel that multiplies by weights.

    sums + bias --> CODES:  scale and round --> add the zero point --> clamp
                    FLOATS: scale, by channel and by pixel --> add the offset --> clamp
                    SUMS:   as they are, like the PRODUCTS of floats

Most kernels start their sums from the bias, which costs nothing. The others add it through their
`Parameters`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from ..builder import Builder
from ..engines.mac import Sums, flat
from ..engines.rounding import FloatRounding, Rounding, by_column
from ..engines.vector import Op, Reorder
from ..ir import Part, Reg
from ..spec import ChannelBlock, StructView
from .parameters import Parameters


@dataclass(frozen=True)
class Result:
    suffix: str
    formula: str
    element_size: int
    is_quantized: bool = True  # whether the operands were, so that channels have parameters


CODES = Result("", "requantize(bias + A @ W)", 1)
SUMS = Result("_i32", "bias + A @ W, as int32", 4)
FLOATS = Result("_f32", "dequantize(A @ W) + offset, as float", 4)
CENTERED_FLOATS = replace(FLOATS)  # for sums that have allowed for each row's zero point
PRODUCTS = Result("", "A @ W, all of floats", 4, is_quantized=False)


@dataclass(frozen=True)
class Epilogue:
    result: Result
    rounding: type[Rounding] = FloatRounding  # of codes
    known: tuple[tuple[str, bool], ...] = ()  # flags of the output that the kernel need not test

    @property
    def suffix(self) -> str:
        """Of the role of a kernel that ends so."""
        return self.result.suffix + self.rounding.suffix

    @property
    def formula(self) -> str:
        return self.result.formula + self.rounding.remark

    def knowing(self, flag: str, is_set: bool) -> Epilogue:
        return replace(self, known=(*self.known, (flag, is_set)))

    def block(self, base: Reg, nr: int) -> ChannelBlock:
        return ChannelBlock(base, nr, self.rounding.arrays)

    def each_case(self, k: Builder, output: StructView) -> Iterator[Epilogue]:
        """For a loop that finishes a few sums at a time: it is written twice, free of tests."""
        usual = self.rounding.usual
        if not usual:
            yield self
            return
        unusual, joined = k.label("unusual"), k.label("unusual_joined")
        for flag, is_set in usual:
            k.isa.branch(k, getattr(output, flag), "==" if is_set else "!=", 0, unusual)
        yield replace(self, known=(*self.known, *usual))
        k.isa.jump(k, joined)
        k.place(unusual)
        yield replace(self, known=(*self.known, *((flag, not is_set) for flag, is_set in usual)))
        k.place(joined)

    def apply(
        self, k: Builder, sums: Sums, parameters: Parameters, reorder: Reorder | None = None
    ) -> list[Reg]:
        """The results, row after row. Sums that lie in an order of their own need a `reorder`."""
        if self.result is CODES:
            k.comment("Requantize, with each channel's own scale.")
            parameters = replace(parameters, held_output=parameters.output(k))
            self.scale(k, sums, parameters)
            return self.to_codes(k, sums, parameters, reorder)
        if self.result == FLOATS:
            with k.part(Part.EPILOGUE):
                _dequantize(k, sums, parameters, self.result is CENTERED_FLOATS)
        return flat(sums)

    # The two halves of `apply` for codes. A kernel whose sums are finished a few at a time can
    # scale those at once, while it multiplies the next.

    def scale(self, k: Builder, sums: Sums, parameters: Parameters) -> None:
        rounding = self.rounding(parameters.vectors, dict(self.known))
        with k.part(Part.EPILOGUE):
            rounding.scale(k, sums, parameters, parameters.output(k))

    def to_codes(
        self, k: Builder, scaled: Sums, parameters: Parameters, reorder: Reorder | None
    ) -> list[Reg]:
        rounding = self.rounding(parameters.vectors, dict(self.known))
        with k.part(Part.EPILOGUE):
            codes = rounding.to_codes(k, flat(scaled), parameters.output(k))
            (reorder or parameters.vectors.restore_order)(k, codes)
        return codes


def _dequantize(k: Builder, sums: Sums, parameters: Parameters, is_centered: bool) -> None:
    k.comment("Dequantize, with each row's own zero point and scale.")
    vectors, args = parameters.vectors, parameters.args
    if not is_centered:
        parameters.add_outer_product(k, sums, args.row_zero_points, "weight_sum")
    row_scales = parameters.by_row(k, "row_scale", args.row_scales)
    for row, row_scale in zip(sums, row_scales, strict=False):
        for column, value in enumerate(row):
            scale = parameters.channel(k, "scale", column)
            vectors.multiply_floats(k, scale, row_scale)
            vectors.to_float(k, value)
            vectors.multiply_floats(k, value, scale)
    by_column(k, vectors, Op.ADD_F32, sums, parameters, "offset")
    vectors.clamp_floats(k, flat(sums), parameters.output(k))


def epilogues(roundings: Iterable[type[Rounding]], *others: Result) -> list[Epilogue]:
    """For codes with each rounding, and then for the other results."""
    return [*(Epilogue(CODES, rounding) for rounding in roundings), *map(Epilogue, others)]
