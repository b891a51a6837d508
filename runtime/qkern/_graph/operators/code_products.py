"""The matrix product of two tensors of codes."""

from __future__ import annotations

from collections.abc import Sequence

from ..._ops.checks import CODE_RANGES
from ..._ops.elementwise import UNQUANTIZED, Quantization
from ..._ops.matmul import product_of
from ..emitter import Emitter
from ..steps import CodeBounds
from ..tensors import Tensor
from .operator import Operator


def _matmul_codes(
    e: Emitter,
    a: Tensor,
    b: Tensor,
    *,
    inputs: Sequence[Quantization],
    output: Quantization | None,
    bounds: CodeBounds | None,
    rounding: str,
) -> Tensor:
    """a @ b as in NumPy, of any views. Without an output quantization, it gives the int32 sums."""
    gives_its_type = e.dtype in CODE_RANGES if output else e.dtype == "int32"
    if a.dtype not in CODE_RANGES or b.dtype not in CODE_RANGES or not gives_its_type:
        raise ValueError(f"it cannot make {e.dtype} from {a.dtype} and {b.dtype}")
    product = product_of(a.shape, a.strides, b.shape, b.strides)
    y, depth = e.empty(product.shape, e.dtype, product.order), a.shape[-1]
    step = e.step(
        "matmul",
        y.quantized(output or UNQUANTIZED),
        a.quantized(inputs[0]),
        b.quantized(inputs[1]),
        product=product,
        bounds=bounds or CODE_RANGES.get(e.dtype),
        rounding=rounding,
        multiplies=y.size * depth,
    )
    e.emit(step, work_each=max(depth, 1))
    return y


OPERATORS = {"matmul_codes": Operator(_matmul_codes)}
