"""The pools and ReduceMean.

ONNX Runtime's quantizer leaves one in float if it follows an activation that the tool does not
know, such as HardSwish. The file then means float arithmetic, and that is done in NumPy.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial, reduce
from itertools import product
from typing import Any

import numpy as np

from .._backends.backend import Array
from .._ops.activations import all_codes
from .._ops.checks import CODE_RANGES
from .._ops.mean import mean
from .._ops.pooling import Windows, average_pool, max_pool, max_pool_with_indices, windows
from .._ops.tensor import QTensor, wrap
from ._functions import total
from ._movement import axes_of, moved
from ._operation import Lowering, Operation
from ._quantization import FLOAT32, INT64, Quantization
from ._values import Bounds, Deferred, Dequantized, Function, Mapped, Step, Value, clamped
from ._window import Window

_Geometry = Callable[[tuple[int, ...]], Windows]  # from the input's shape


def _geometry(node: Operation) -> _Geometry:
    window = Window.of(node, node.attributes["kernel_shape"])
    # With auto_pad, the specification's sizes are the same in both modes.
    ceil_mode = bool(node.attributes["ceil_mode"]) and window.auto_pad == "NOTSET"
    counts_padding = bool(node.attributes.get("count_include_pad"))

    @lru_cache(8)
    def geometry(shape: tuple[int, ...]) -> Windows:
        sizes = window.kernel, window.strides, window.pads_for(shape), window.dilations
        return windows(len(window.kernel), *sizes, ceil_mode, counts_padding)

    return geometry


def _taps(x: Array, geometry: Windows, padding: float, beyond: float) -> Iterator[Array]:
    """For each position in the window, the element that every output finds there."""
    counts = geometry.output_sizes(x.shape[2:])
    if min(counts) < 1:
        raise ValueError(f"its input has shape {x.shape}, too small for the window")
    x = np.pad(x, [(0, 0), (0, 0), *geometry.padding], constant_values=padding)
    x = np.pad(x, [(0, 0), (0, 0), *((0, n) for n in geometry.stride)], constant_values=beyond)
    for tap in product(*map(range, geometry.kernel)):
        places = zip(tap, geometry.dilation, geometry.stride, counts, strict=True)
        parts = [slice(i * d, i * d + n * step, step) for i, d, step, n in places]
        yield x[(slice(None), slice(None), *parts)]


def _maximum(node: Operation, function: Function) -> Value:
    x = node.input(0)
    if isinstance(x, Mapped):
        rising = x.table[np.argsort(all_codes(x.source.dtype))]
        if not (rising[1:] >= rising[:-1]).all():  # the largest code need not be the largest value
            node = replace(node, inputs=[Deferred(x.label, x.plain, x.codes)])
    return moved(node, function)


def _max_pool(node: Operation) -> list[Value]:
    geometry, x = _geometry(node), node.input(0)
    results = [_maximum(node, partial(_window_maxima, geometry))]
    if node.outputs > 1:
        source = x.source if isinstance(x, Dequantized) else x.plain()
        if source.dtype not in CODE_RANGES:
            raise node.refusal(0, "it gives indices only for a quantized input")
        function = partial(_indices, geometry, node.attributes["storage_order"])
        results.append(node.step(function, [source], INT64))
    return results


def _window_maxima(geometry: _Geometry, x: Array) -> Array:
    if x.dtype in CODE_RANGES:
        return max_pool(wrap(x, 1.0, 0), geometry(x.shape)).codes
    return np.asarray(reduce(np.maximum, _taps(x, geometry(x.shape), -np.inf, -np.inf)))


def _indices(geometry: _Geometry, column_major: int, x: Array) -> Array:
    """ONNX counts through the whole tensor, and not through one plane."""
    indices = max_pool_with_indices(wrap(x, 1.0, 0), geometry(x.shape))[1]
    if column_major and x.ndim == 4:
        indices = indices % x.shape[3] * x.shape[2] + indices // x.shape[3]
    planes = np.arange(x.shape[0] * x.shape[1]).reshape(*x.shape[:2], *[1] * (x.ndim - 2))
    return np.asarray(indices + planes * math.prod(x.shape[2:]))


def _plane_maxima(x: Array) -> Array:
    if x.dtype in CODE_RANGES and x.ndim in (3, 4):
        return max_pool(wrap(x, 1.0, 0), windows(x.ndim - 2, x.shape[2:])).codes
    return np.asarray(x.max(tuple(range(2, x.ndim)), keepdims=True))


def _average(node: Operation, of_codes: Callable[..., QTensor], of_floats: Function) -> Value:
    x = node.input(0)
    if x.dtype != FLOAT32:
        raise node.refusal(0, f"its input is {x.dtype}; it must be float32 or quantized")

    def floats() -> Step:
        return node.step(of_floats, [x.plain()], FLOAT32)

    if not isinstance(x, Dequantized):
        return floats()

    def codes(output: Quantization, bounds: Bounds) -> Step:
        function = partial(_pooled, of_codes, x.quantization, output)
        return clamped(node.step(function, [x.source], output.dtype), output, bounds)

    return Deferred(node.label, floats, codes, x.source.dtype)


def _pooled(
    pool: Callable[..., QTensor], given: Quantization, output: Quantization, codes: Array
) -> Array:
    return pool(given.attach(codes), output.scale, output.zero_point).codes


def _average_pool(node: Operation) -> Value:
    geometry = _geometry(node)
    return _average(node, partial(_code_averages, geometry), partial(_float_averages, geometry))


def _code_averages(geometry: _Geometry, x: QTensor, *output: Any) -> QTensor:
    return average_pool(x, geometry(x.shape), *output)


def _float_averages(geometry: _Geometry, x: Array) -> Array:
    found, ones = geometry(x.shape), np.ones((1, 1, *x.shape[2:]))
    sums = sum(_taps(x.astype(np.float64), found, 0, 0))
    return np.asarray(sums / sum(_taps(ones, found, found.count_include_pad, 0)), FLOAT32)


def _mean(node: Operation, axes: Sequence[int] | None, keep: bool) -> Value:
    """`axes` is None for the spatial ones, however many there are."""
    return _average(node, partial(_code_mean, axes, keep), partial(_float_mean, axes, keep))


def _reduced(axes: Sequence[int] | None, rank: int) -> list[int]:
    return list(range(2, rank)) if axes is None else axes_of(axes, rank)


def _code_mean(axes: Sequence[int] | None, keep: bool, x: QTensor, *output: Any) -> QTensor:
    return mean(x, _reduced(axes, len(x.shape)), keep, *output)


def _float_mean(axes: Sequence[int] | None, keep: bool, x: Array) -> Array:
    chosen = _reduced(axes, x.ndim)
    means = reduce(total, chosen, x) / math.prod(x.shape[axis] for axis in chosen)
    return np.asarray(means if keep else means.squeeze(tuple(chosen)), FLOAT32)


def _reduce_mean(node: Operation) -> Value:
    given = node.optional_constant(1, "axes")  # an attribute before opset 18
    axes = node.attributes.get("axes", []) if given is None else given.tolist()
    if not axes and node.attributes.get("noop_with_empty_axes"):
        return node.input(0)
    return _mean(node, axes, bool(node.attributes["keepdims"]))


LOWERINGS: dict[str, Lowering] = {
    "MaxPool": _max_pool,
    "GlobalMaxPool": partial(_maximum, function=_plane_maxima),
    "AveragePool": _average_pool,
    "GlobalAveragePool": partial(_mean, axes=None, keep=True),
    "ReduceMean": _reduce_mean,
}
