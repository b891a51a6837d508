"""What flows between the stubs of a converted model, in place of PyTorch's quantized tensor.

PyTorch hands any function that is called on it to `__torch_function__`. That is how a model's own
`forward`, and modules without state such as `nn.MaxPool2d`, reach our operators unchanged.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from .. import _activations, _pooling
from .._checks import activation_bounds, axis_index, integers
from .._concat import concat
from .._mean import mean
from .._padding import pad
from .._tensor import QTensor, wrap

_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}  # which PyTorch takes too


class Quantized:
    __slots__ = ("tensor",)
    is_quantized = True
    device = torch.device("cpu")

    def __init__(self, tensor: QTensor) -> None:
        self.tensor = tensor

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return _call(function.__name__, *args, **(kwargs or {}))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not callable(getattr(torch.Tensor, name, None)):
            raise AttributeError(f"a quantized tensor in a converted model has no {name!r}")
        return partial(_call, name, self)

    def __getitem__(self, index: Any) -> Any:
        return _call("__getitem__", self, index)

    def __len__(self) -> int:
        return len(self.tensor.codes)

    def __repr__(self) -> str:
        return repr(self.tensor)

    @property
    def shape(self) -> torch.Size:
        return torch.Size(self.tensor.shape)

    @property
    def ndim(self) -> int:
        return self.tensor.codes.ndim


def unwrapped(x: object) -> QTensor:
    if not isinstance(x, Quantized):
        raise TypeError(
            f"a quantized module was given a {type(x).__name__} that passed through no QuantStub"
        )
    return x.tensor


def _call(name: str, /, *args: Any, **kwargs: Any) -> Any:
    in_place = kwargs.pop("inplace", False)
    kwargs = {_NUMPY_KEYWORDS.get(key, key): value for key, value in kwargs.items()}
    if name.endswith("_") and name[:-1] in _ACTIVATIONS:
        name, in_place = name[:-1], True
    if name not in _FUNCTIONS:
        raise NotImplementedError(
            f"qkern.torch cannot convert `{name}` of a quantized tensor; "
            "put it between a DeQuantStub and a QuantStub"
        )
    x, *rest = args or [kwargs.pop("input" if "input" in kwargs else "tensors")]
    operand = [unwrapped(item) for item in x] if isinstance(x, list | tuple) else unwrapped(x)
    result = _FUNCTIONS[name](operand, *rest, **kwargs)
    if in_place:
        return overwritten(x, result)
    if type(result) is tuple:
        return tuple(map(_for_torch, result))
    return _for_torch(result)


def overwritten(x: Quantized, result: QTensor) -> Quantized:
    """For operators that work in place: views of `x` see the change."""
    x.tensor.codes[...] = result.codes
    x.tensor = wrap(x.tensor.codes, result.scale, result.zero_point)
    return x


def _for_torch(value: Any) -> Any:
    if isinstance(value, QTensor):
        return Quantized(value)
    return torch.from_numpy(value) if isinstance(value, np.ndarray) else value


def _on_codes(function: Callable[..., Any], x: QTensor, /, *args: Any, **kwargs: Any) -> Any:
    """PyTorch's own views and copies of the codes."""
    result = function(torch.from_numpy(x.codes), *args, **kwargs)
    if type(result) is tuple:
        return tuple(wrap(part.numpy(), x.scale, x.zero_point) for part in result)
    if isinstance(result, torch.Tensor):
        return wrap(result.numpy(), x.scale, x.zero_point)
    return result


def clamp(x: QTensor, min: float | None = None, max: float | None = None) -> QTensor:
    return _activations.clamp(x, activation_bounds((min, max)))


def _hardtanh(x: QTensor, min_val: float = -1.0, max_val: float = 1.0) -> QTensor:
    return clamp(x, min_val, max_val)


def _gelu(x: QTensor, approximate: str = "none") -> QTensor:
    if approximate != "none":
        raise NotImplementedError(f"qkern.torch cannot convert gelu with {approximate=}")
    return _activations.gelu(x, x.scale, x.zero_point)


def _dropout(x: QTensor, p: float = 0.5, training: bool = True, train: bool = True) -> QTensor:
    if training and train and p:  # torch.dropout has the shorter name
        raise NotImplementedError("a converted model cannot train; call its eval()")
    return x


def _avg_pool2d(
    x: QTensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> QTensor:
    if divisor_override is not None:
        raise NotImplementedError("qkern.torch cannot convert avg_pool2d with divisor_override")
    return _pooling.avg_pool2d(x, kernel_size, stride, padding, ceil_mode, count_include_pad)


def _as_one_row(pool: Callable[..., QTensor], x: QTensor, *arguments: Any) -> Any:
    return _on_codes(torch.squeeze, pool(_on_codes(torch.unsqueeze, x, -2), *arguments), -2)


def _avg_pool1d(
    x: QTensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Any:
    window = (1, *integers("kernel_size", kernel_size, 1))
    steps = (1, *integers("stride", stride or kernel_size, 1))
    pads = (0, *integers("padding", padding, 1))
    return _as_one_row(_pooling.avg_pool2d, x, window, steps, pads, ceil_mode, count_include_pad)


def _adaptive_avg_pool1d(x: QTensor, output_size: int | Sequence[int]) -> Any:
    sizes = (1, *integers("output_size", output_size, 1))
    return _as_one_row(_pooling.adaptive_avg_pool2d, x, sizes)


def _mean(x: QTensor, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> QTensor:
    dims = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    axes = sorted(axis_index("dim", axis, len(x.shape)) for axis in dims)
    return mean(x, axes, keepdim, x.scale, x.zero_point)


def _cat(tensors: list[QTensor], dim: int = 0) -> QTensor:
    return concat(tensors, dim)


def _stack(tensors: list[QTensor], dim: int = 0) -> QTensor:
    return concat([_on_codes(torch.unsqueeze, tensor, dim) for tensor in tensors], dim)


def _shaped_as(function: Callable[..., Any], x: QTensor, other: Any) -> Any:
    return _on_codes(function, x, other.shape)


def _interpolate(x: QTensor, **options: Any) -> Any:
    if not options["mode"].startswith("nearest"):
        raise NotImplementedError(f"qkern.torch cannot convert {options['mode']} interpolation")
    raw = wrap(x.codes.view(np.uint8), x.scale, x.zero_point)
    codes = _on_codes(torch.nn.functional.interpolate, raw, **options).codes
    return wrap(codes.view(x.dtype), x.scale, x.zero_point)


_ACTIVATIONS: dict[str, Callable[..., QTensor]] = {
    "relu": _activations.relu,
    "relu6": partial(clamp, min=0.0, max=6.0),
    "clamp": clamp,
    "clip": clamp,
    "hardtanh": _hardtanh,
    "leaky_relu": _activations.leaky_relu,
    "sigmoid": _activations.sigmoid,
    "hardsigmoid": _activations.hardsigmoid,
    "tanh": _activations.tanh,
    "gelu": _gelu,
}
_MOVES = """__getitem__ chunk clone contiguous cpu detach dim expand flatten flip is_contiguous
movedim narrow numel permute repeat reshape select size split squeeze swapaxes t transpose unbind
unflatten unsqueeze"""
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **_ACTIVATIONS,
    **{name: partial(_on_codes, getattr(torch.Tensor, name)) for name in _MOVES.split()},
    "view": partial(_on_codes, torch.Tensor.reshape),  # our layout may not be PyTorch's
    "view_as": partial(_shaped_as, torch.Tensor.reshape),
    "reshape_as": partial(_shaped_as, torch.Tensor.reshape),
    "expand_as": partial(_shaped_as, torch.Tensor.expand),
    "channel_shuffle": partial(_on_codes, torch.channel_shuffle),
    "pixel_shuffle": partial(_on_codes, torch.pixel_shuffle),
    "pixel_unshuffle": partial(_on_codes, torch.pixel_unshuffle),
    "interpolate": _interpolate,
    "max_pool1d": _pooling.max_pool1d,
    "max_pool2d": _pooling.max_pool2d,
    "max_pool1d_with_indices": _pooling.max_pool1d,
    "max_pool2d_with_indices": _pooling.max_pool2d,
    "avg_pool1d": _avg_pool1d,
    "avg_pool2d": _avg_pool2d,
    "adaptive_avg_pool2d": _pooling.adaptive_avg_pool2d,
    "adaptive_avg_pool1d": _adaptive_avg_pool1d,
    "mean": _mean,
    "pad": pad,
    "cat": _cat,
    "concat": _cat,
    "concatenate": _cat,
    "stack": _stack,
    **dict.fromkeys(("dropout", "dropout1d", "dropout2d", "dropout3d"), _dropout),
    "dequantize": QTensor.dequantize,
    "int_repr": lambda x: x.codes.copy(order="K"),
    "q_scale": lambda x: x.scale,
    "q_zero_point": lambda x: x.zero_point,
}
