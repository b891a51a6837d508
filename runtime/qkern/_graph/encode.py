"""Steps and layers as the structs that the C library takes.

`qkern compile` runs this code too, and writes the structs as C for every size of pointer. So each
must come from `call.struct`, and nothing here may look at the back end's `word`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import repeat
from typing import Any

import numpy as np

from .._backends.backend import DTYPES, Backend, Call, Handle
from .._build.abi import CONSTANTS
from .._ops.checks import CODE_RANGES
from .._ops.conv import by_axis
from .._ops.layer import ROUNDINGS, layer_params
from .._ops.matmul import matmul_step
from .nodes import Label
from .steps import CodeBounds, Layer, Step
from .tensors import Tensor, loops_over

_LAYER_KINDS = {
    "conv": ("qk_layer", "qkern_conv_params"),
    "conv_transpose": ("qkern_conv_transpose", "qkern_conv_transpose_params"),
}
_SHORT_LOOP = 8


class Layers:
    """The C library's side of a model's layers. Each holds the packings of its weights."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._handles: dict[tuple[Any, ...], Handle] = {}

    def address(self, layer: Layer) -> int:
        key = layer.key
        if key not in self._handles:
            kind, struct = _LAYER_KINDS[layer.kind]
            self._handles[key] = Handle(self.backend, kind, partial(_layer_params, struct, layer))
        return self._handles[key].address


def _layer_params(struct: str, layer: Layer, call: Call) -> bytes:
    outputs, *kernel, inputs = layer.weights.shape
    fields = {
        "in_channels": inputs * layer.groups,
        "out_channels": outputs,
        "groups": layer.groups,
        "flags": ROUNDINGS[layer.rounding],
        **by_axis("kernel", kernel),
        **by_axis("stride", layer.strides),
        **by_axis("dilation", layer.dilations),
    }
    scales, zero_points = layer.scales, layer.zero_points
    if (scales == scales[:1]).all() and (zero_points == zero_points[:1]).all():
        scales, zero_points = scales[:1], zero_points[:1]  # which makes a compiled model smaller
        fields["flags"] |= CONSTANTS["QK_ONE_QUANTIZATION"]
    return layer_params(
        struct, lambda: layer.weights, scales, zero_points, layer.bias, fields, call
    )


class Encoder:
    """For the steps of one program, whose tensors are much alike."""

    def __init__(self, layers: Layers) -> None:
        self._layers = layers
        self._described: dict[tuple[Any, ...], bytes] = {}
        self._encoded: dict[tuple[Any, ...], bytes] = {}

    def step(self, call: Call, step: Step, addresses: Sequence[int] = ()) -> bytes:
        """A qk_step. Only one that is run at once has addresses."""
        params, tensors = _PARAMS[step.kind](call, self._layers, step), []
        for tensor, address in zip(step.tensors, addresses or repeat(0), strict=False):
            key = tensor.shape, tensor.dtype, tensor.quantization, address
            if (described := self._described.get(key)) is None:
                described = self._described[key] = _tensor(call, tensor, address)
            tensors.append(described)
        return call.struct(
            "qk_step",
            tensors=tensors,
            tensor_count=len(tensors),
            params=call.constant(params) if params else 0,
            kind=_KINDS[step.kind],
        )

    def step_once(self, call: Call, step: Step) -> bytes:
        """The same, for steps that outlive this. Those that repeat another have its params."""
        key = call, step.kind, id(step.params), *[x[2:] for x in step.tensors]
        if (encoded := self._encoded.get(key)) is None:
            encoded = self._encoded[key] = self.step(call, step)
        return encoded


@lru_cache(maxsize=4096)
def step_name(label: Label, room: int) -> str:
    """In at most `room` bytes. It is the node's own name that is cut short."""

    def cut(text: str, size: int) -> str:
        data = text.encode(errors="replace")
        return (
            data.decode() if len(data) <= size else data[: size - 3].decode(errors="ignore") + "..."
        )

    operator = cut(label.operator, room // 2)
    return f"{cut(f'node {label.name!r}', room - len(operator.encode()) - 3)} ({operator})"


def _tensor(call: Call, tensor: Tensor, address: int = 0) -> bytes:
    """Where C reads the shape, the lowering has made it four dimensions."""
    shape = tensor.shape if tensor.rank == 4 else (0, 0, 0, 0)
    call.backend.require_room("a tensor", max(shape))
    scale, zero_point = tensor.quantization
    return call.struct(
        "qkern_tensor",
        data=address,
        **dict(zip(("batch", "height", "width", "channels"), shape, strict=True)),
        dtype=DTYPES.get(tensor.dtype, 0),
        scale=scale,
        zero_point=zero_point,
    )


def _bounds(call: Call, codes: CodeBounds | None, tensor: Tensor) -> bytes:
    """As real values, which lie on the codes, so that C's rounding finds those again."""
    low, high = -math.inf, math.inf
    if codes and tensor.dtype not in CODE_RANGES:  # those of floats are real already
        low, high = codes
    elif codes and codes != CODE_RANGES[tensor.dtype]:
        scale, zero_point = tensor.quantization
        low, high = (float(np.float32(code - zero_point) * np.float32(scale)) for code in codes)
    return call.struct("qkern_bounds", min=low, max=high)


def _layer(call: Call, layers: Layers, step: Step) -> bytes:
    params = step.params
    fused: dict[str, Any] = {}
    if "table" in params:
        fused["table"] = call.address(params["table"])
    if "sum" in params:
        fused["addend"], fused["sum"] = (_tensor(call, params[key]) for key in ("addend", "sum"))
        fused["sum_bounds"] = _bounds(call, params["sum_bounds"], params["sum"])
    return call.struct(
        "qk_layer_step",
        layer=layers.address(params["layer"]),
        weights=call.address(params["layer"].weights),
        pad_top=params["pads"][0],
        pad_left=params["pads"][1],
        y_pixel=step.y.strides[2],
        bounds=_bounds(call, params["bounds"], step.y),
        **fused,
    )


def _axes(call: Call, loops: Sequence[tuple[int, Sequence[int]]]) -> dict[str, int]:
    names = "y", "x", "other"
    axes = [
        call.struct("qk_axis", size=size, **dict(zip(names, strides, strict=False)))
        for size, strides in loops
    ]
    return {"axes": call.constant(b"".join(axes)), "rank": len(axes)}


def copy_loops(step: Step) -> tuple[list[tuple[int, tuple[int, ...]]], int]:
    """The loops of a copy, and the adjacent bytes that each turn of them moves."""
    loops, unit = loops_over(step.y, step.x), step.y.dtype.itemsize
    if loops and loops[-1][1] == (unit, unit):
        unit *= loops.pop()[0]
    return loops, unit


def _copy(call: Call, layers: Layers, step: Step) -> bytes:
    loops, unit = copy_loops(step)
    return call.struct("qk_copy_step", unit=unit, **_axes(call, loops))


def _type(tensor: Tensor) -> int:
    return CONSTANTS[f"QK_TYPE_{tensor.dtype.name.upper()}"]


def _function(step: Step) -> int:
    return CONSTANTS[f"QK_FUNCTION_{step.params['function'].upper()}"]


def _calculate(call: Call, layers: Layers, step: Step) -> bytes:
    loops = loops_over(*step.tensors)
    if loops and loops[-1][0] < _SHORT_LOOP:  # C works on chunks of the innermost one
        loops.sort(key=lambda loop: loop[0])
    return call.struct(
        "qk_calculate_step",
        **step.params | {"function": _function(step)},
        y_type=_type(step.y),
        x_type=_type(step.x),
        other_type=_type(step.tensors[-1]),
        **_axes(call, loops),
    )


def _gather(call: Call, layers: Layers, step: Step) -> bytes:
    return call.struct("qk_gather_step", **step.params, index_type=_type(step.tensors[-1]))


def _resize_params(call: Call, layers: Layers, step: Step) -> bytes:
    return call.struct("qkern_resize_params", **step.params["rule"].fields)


def _nearest(call: Call, layers: Layers, step: Step) -> bytes:
    tables = {name: call.address(table) for name, table in step.params["sources"].items()}
    return call.struct("qk_nearest_step", rule=_resize_params(call, layers, step), **tables)


def _along(call: Call, step: Step) -> dict[str, Any]:
    outer, depth, inner = step.params["along"]
    shape = call.struct("qk_along", outer=outer, depth=depth, inner=inner)
    return {"shape": shape, "y_type": _type(step.y)}


def _softmax(call: Call, layers: Layers, step: Step) -> bytes:
    return call.struct("qk_softmax_step", **_along(call, step), rate=step.params["rate"])


def _arg_max(call: Call, layers: Layers, step: Step) -> bytes:
    return call.struct("qk_arg_max_step", **_along(call, step), x_type=_type(step.x))


def _pad(call: Call, layers: Layers, step: Step) -> bytes:
    params = step.params
    axes = [call.struct("qkern_pad_axis", size=n, before=a, after=b) for n, a, b in params["axes"]]
    return call.struct(
        "qkern_pad_params",
        axes=call.constant(b"".join(axes)),
        rank=len(axes),
        mode=CONSTANTS[f"QKERN_PAD_{params['mode'].upper()}"],
        value=params["byte"],
    )


def _pool(call: Call, layers: Layers, step: Step) -> bytes:
    return call.struct("qkern_pool_params", **step.params["windows"].fields)


def _bounded(call: Call, layers: Layers, step: Step) -> bytes:
    return _bounds(call, step.params["bounds"], step.y)


def _tflite_binary(call: Call, layers: Layers, step: Step) -> bytes:
    bounds = _bounded(call, layers, step)
    return call.struct("qk_binary_step", bounds=bounds, flags=step.params["flags"])


def _tflite_average(call: Call, layers: Layers, step: Step) -> bytes:
    windows = _pool(call, layers, step)
    return call.struct("qk_average_step", windows=windows, flags=step.params["flags"])


def _matmul(call: Call, layers: Layers, step: Step) -> bytes:
    bounds, flags = _bounded(call, layers, step), ROUNDINGS[step.params["rounding"]]
    return matmul_step(call, step.params["product"], step.y.strides, bounds, flags)


def _arithmetic(call: Call, layers: Layers, step: Step) -> bytes:
    return call.struct("qk_arithmetic_step", function=_function(step))


def _as_given(struct: str, call: Call, layers: Layers, step: Step) -> bytes:
    return call.struct(struct, **step.params["fields"])


def _no_params(call: Call, layers: Layers, step: Step) -> bytes:
    return b""


_PARAMS: dict[str, Callable[[Call, Layers, Step], bytes]] = {
    "conv": _layer,
    "conv_transpose": _layer,
    "dynamic": _layer,
    "matmul": _matmul,
    "quantize": _no_params,
    "quantize_dividing": _no_params,
    "quantize_away": _no_params,
    "dequantize": _no_params,
    "lookup": lambda call, layers, step: step.params["table"].tobytes(),
    "clamp": _bounded,
    "add": _bounded,
    "mul": _bounded,
    "add_tflite": _tflite_binary,
    "mul_tflite": _tflite_binary,
    "average_tflite": _tflite_average,
    "max_pool": _pool,
    "average_pool": _pool,
    "pad": _pad,
    "copy": _copy,
    "gather": _gather,
    "nearest": _nearest,
    "bilinear": _resize_params,
    "softmax": _softmax,
    "arg_max": _arg_max,
    "calculate": _calculate,
    "arithmetic": _arithmetic,
    "gelu": _no_params,
    "sigmoid": partial(_as_given, "qk_sigmoid_step"),
    "softmax_floats": partial(_as_given, "qk_rows_step"),
    "layer_norm": partial(_as_given, "qk_rows_step"),
    "multiply_matrices": partial(_as_given, "qk_multiply_matrices_step"),
    "attention": partial(_as_given, "qk_attention_step"),
    "choose_quantization": _no_params,
    "quantize_by": _no_params,
    "dynamic_codes": _layer,
}
_KINDS = {kind: CONSTANTS[f"QK_STEP_{kind.upper()}"] for kind in _PARAMS}
