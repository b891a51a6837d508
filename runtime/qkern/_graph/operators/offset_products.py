"""The product of two tensors of codes whose zero points are tensors too."""

from __future__ import annotations

from ..._ops.elementwise import UNQUANTIZED
from ..emitter import Emitter
from ..tensors import Tensor
from . import code_products
from .alignment import align
from .layers import sums_less
from .movement import without_axes
from .operator import Operator

_OF_CODES = {"inputs": (UNQUANTIZED,) * 2, "output": None, "bounds": None, "rounding": "onnx"}


def _matmul_offset_codes(
    e: Emitter, a: Tensor, b: Tensor, a_zero_point: Tensor, b_zero_point: Tensor
) -> Tensor:
    """(a - its zero point) @ (b - its own), in int32. They may vary by row and by column."""
    if not a.rank or not b.rank:
        raise ValueError(f"its inputs have the shapes {a.shape} and {b.shape}, which do not fit")
    left = a if a.rank > 1 else e.reshape(a, (1, a.size))
    right = b if b.rank > 1 else e.reshape(b, (b.size, 1))
    by_row = align(e, a_zero_point, left.viewed((*left.shape[:-1], 1), left.strides), axis=-2)
    one_row = (*right.shape[:-2], 1, right.shape[-1])
    by_column = align(e, b_zero_point, right.viewed(one_row, right.strides), axis=-1)

    def with_left(columns: Tensor) -> Tensor:
        def plain(rows: Tensor) -> Tensor:
            return code_products.OPERATORS["matmul_codes"].lower(e, rows, columns, **_OF_CODES)

        return sums_less(e, plain, left, by_row, (1, left.shape[-1]))

    y = sums_less(e, with_left, right, by_column, (right.shape[-2], 1))
    return without_axes(y, [y.rank - back for back, x in ((2, a), (1, b)) if x.rank == 1])


OPERATORS = {"matmul_offset_codes": Operator(_matmul_offset_codes)}
