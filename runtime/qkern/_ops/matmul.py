"""Matrix products of two tensors, with the rules of NumPy's matmul."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .._backends.backend import Call
from .._backends.float_mode import in_default_float_mode
from .._build.abi import CONSTANTS
from .checks import Activation, activation_bounds, scale_value, zero_point_value
from .context import current_backend
from .elementwise import as_stored
from .layer import rounding_flags
from .layout import Axes, inverse, memory_order
from .tensor import QTensor, per_tensor, wrap

_NO_SHAPE = (0, 0, 0, 0)  # a step has its sizes in its loops


class Loop(NamedTuple):
    size: int
    axis: int | None  # of the result, if it has one for this
    a: int  # the bytes that each operand moves by
    b: int


class Product(NamedTuple):
    """How one is worked out, for operands with certain shapes and strides."""

    shape: Axes  # of the result
    order: Axes  # of its axes in memory
    batches: tuple[Loop, ...]
    rows: Loop
    columns: Loop
    depth: Loop


@in_default_float_mode
def matmul(
    a: QTensor,
    b: QTensor,
    scale: float,
    zero_point: int,
    *,
    activation: Activation = None,
    rounding: str = "pytorch",
) -> QTensor:
    """a @ b as in NumPy, quantized with `scale` and `zero_point`, in the dtype of `a`."""
    backend, dtype = current_backend(), per_tensor("a", a).dtype
    (left, a_back), (right, b_back) = (
        as_stored(backend, x._codes) for x in (a, per_tensor("b", b))
    )
    output = scale_value("scale", scale), zero_point_value("zero_point", zero_point, dtype)
    (low, high), flags = activation_bounds(activation), rounding_flags(rounding)
    product = product_of(
        a.shape, left.transpose(a_back).strides, b.shape, right.transpose(b_back).strides
    )
    backend.require_room("the result", math.prod(product.shape))
    stored = np.empty([product.shape[axis] for axis in product.order], dtype)
    y, call = stored.transpose(inverse(product.order)), backend.call()
    call.cycles = y.size * product.depth.size
    # qkern_matmul would need copies of transposed operands, and of more than four dimensions.
    tensors = [
        call.tensor(stored, _NO_SHAPE, *output, True),
        call.tensor(left, _NO_SHAPE, a._scale, a._zero_point),
        call.tensor(right, _NO_SHAPE, b._scale, b._zero_point),
    ]
    bounds = call.struct("qkern_bounds", min=low, max=high)
    step = call.struct(
        "qk_step",
        tensors=tensors,
        tensor_count=len(tensors),
        params=call.constant(matmul_step(call, product, y.strides, bounds, flags)),
        kind=CONSTANTS["QK_STEP_MATMUL"],
    )
    call.run("qk_step_run", backend.context, step)
    return wrap(y, *output)


def matmul_step(call: Call, product: Product, y_strides: Axes, bounds: bytes, flags: int) -> bytes:
    """A qk_matmul_step. `bounds` is a qkern_bounds."""

    def axis(loop: Loop) -> bytes:
        y = 0 if loop.axis is None else y_strides[loop.axis]
        return call.struct("qk_axis", size=loop.size, y=y, x=loop.a, other=loop.b)

    return call.struct(
        "qk_matmul_step",
        batches=call.constant(b"".join(map(axis, product.batches))),
        rank=len(product.batches),
        rows=axis(product.rows),
        columns=axis(product.columns),
        depth=axis(product.depth),
        bounds=bounds,
        flags=flags,
    )


@lru_cache(maxsize=256)
def product_of(a_shape: Axes, a_strides: Axes, b_shape: Axes, b_strides: Axes) -> Product:
    shapes = f"a has shape {a_shape} and b has {b_shape}"
    if not a_shape or not b_shape:
        raise ValueError(f"{shapes}; each needs a dimension at least")
    rank = max(len(a_shape), len(b_shape), 2)
    a, a_steps = _with_rank(a_shape, a_strides, rank)
    b, b_steps = _with_rank(b_shape + (1,) * (len(b_shape) == 1), (*b_strides, 0), rank)
    if a[-1] != b[-2]:
        raise ValueError(f"{shapes}; a's rows have {a[-1]} codes, and b's columns have {b[-2]}")
    if a[-1] > (most := CONSTANTS["QK_DEEPEST_PRODUCT"]):
        raise ValueError(f"{shapes}; a sum of more than {most} products could overflow int32")
    pairs = list(zip(a[:-2], b[:-2], strict=True))
    if any(m != n and 1 not in (m, n) for m, n in pairs):
        raise ValueError(f"{shapes}; their batches must broadcast together")
    shape = (*(n if m == 1 else m for m, n in pairs), a[-2], b[-1])

    # Attention's values have their heads interleaved, and that is how its result is wanted.
    order = memory_order(b, b_steps)
    if order[-1] != rank - 1 or b[:-2] != shape[:-2]:
        order = tuple(range(rank))
    # A vector adds no dimension to the result.
    dropped = [rank - 2] * (len(a_shape) == 1) + [rank - 1] * (len(b_shape) == 1)
    kept = {axis: n for n, axis in enumerate(i for i in range(rank) if i not in dropped)}
    *batches, rows, columns = map(Loop, shape, map(kept.get, range(rank)), a_steps, b_steps)
    return Product(
        tuple(shape[axis] for axis in kept),
        tuple(kept[axis] for axis in order if axis in kept),
        tuple(batches),
        rows._replace(b=0),
        columns._replace(a=0),
        Loop(a[-1], None, a_steps[-1], b_steps[-2]),
    )


def _with_rank(shape: Axes, strides: Axes, rank: int) -> tuple[Axes, Axes]:
    """Dimensions of size 1 get no stride, so that they repeat."""
    steps = (0 if size == 1 else stride for size, stride in zip(shape, strides, strict=False))
    missing = rank - len(shape)
    return (1,) * missing + shape, (*[0] * missing, *steps)
