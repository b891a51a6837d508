"""PyTorch's functions and methods of a quantized tensor, by name, in terms of our operators."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from .._ops.checks import integers
from .._ops.tensor import QTensor, wrap
from . import _operators
from ._tracing import Codes, Traced, number

Function = Callable[..., Any]

_QUANTIZED_TYPES = {torch.uint8: "quint8", torch.int8: "qint8"}


def codes_of(x: Codes) -> torch.Tensor:
    return torch.from_numpy(x.codes) if type(x) is QTensor else x.codes


def with_codes(x: Codes, codes: torch.Tensor) -> Codes:
    if type(x) is QTensor:
        return wrap(codes.numpy(), x.scale, x.zero_point)
    return Traced(codes, x.scale, x.zero_point)


def _moved(function: Function, x: Codes, /, *args: Any, **kwargs: Any) -> Any:
    """PyTorch's own views and copies of the codes."""
    result = function(codes_of(x), *args, **kwargs)
    if isinstance(result, torch.Tensor):
        return with_codes(x, result)
    return tuple([with_codes(x, part) for part in result])


def _asked(function: Function, x: Codes, /, *args: Any, **kwargs: Any) -> Any:
    return function(codes_of(x), *args, **kwargs)


def _method(name: str) -> Function:
    return lambda codes, *args, **kwargs: getattr(codes, name)(*args, **kwargs)


def _attribute(name: str) -> Function:
    return lambda codes: getattr(codes, name)


def _refuse(what: str) -> NotImplementedError:
    return NotImplementedError(f"qkern.torch cannot convert {what}")


def _hardtanh(x: Codes, min_val: float = -1.0, max_val: float = 1.0) -> Any:
    return _operators.clamp(x, min_val, max_val)


def _gelu(x: Codes, approximate: str = "none") -> Any:
    if approximate != "none":
        raise _refuse(f"gelu with {approximate=}")
    return _operators.gelu(x)


def _dropout(x: Codes, p: float = 0.5, training: bool = True, train: bool = True) -> Codes:
    if training and train and p:  # torch.dropout has the shorter name
        raise NotImplementedError("a converted model cannot train; call its eval()")
    return x


def _max_pool(
    dimensions: int,
    x: Codes,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    pool = _operators.max_pool_with_indices if return_indices else _operators.max_pool
    return pool(x, dimensions, kernel_size, stride, padding, dilation, ceil_mode)


def _avg_pool2d(
    x: Codes,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    if divisor_override is not None:
        raise _refuse("avg_pool2d with divisor_override")
    return _operators.avg_pool2d(x, kernel_size, stride, padding, ceil_mode, count_include_pad)


def _adaptive_avg_pool2d(x: Codes, output_size: Any) -> Any:
    if isinstance(output_size, list | tuple) and len(output_size) == 2:
        output_size = [x.shape[i - 2] if n is None else n for i, n in enumerate(output_size)]
    return _operators.adaptive_avg_pool2d(x, output_size)


def _only(name: str, value: Any) -> Any:
    """The size of a pool in one dimension. It may be a graph's, and so is not made an integer."""
    if not isinstance(value, list | tuple):
        return value
    return value[0] if len(value) == 1 else integers(name, value, 1)


def _as_one_row(pool: Function, x: Codes, *arguments: Any) -> Any:
    return _moved(torch.squeeze, pool(_moved(torch.unsqueeze, x, -2), *arguments), -2)


def _avg_pool1d(
    x: Codes,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Any:
    unset = stride is None or (isinstance(stride, list | tuple) and not stride)
    window = (1, _only("kernel_size", kernel_size))
    steps = window if unset else (1, _only("stride", stride))
    pads = (0, _only("padding", padding))
    return _as_one_row(_operators.avg_pool2d, x, window, steps, pads, ceil_mode, count_include_pad)


def _adaptive_avg_pool1d(x: Codes, output_size: Any) -> Any:
    return _as_one_row(_operators.adaptive_avg_pool2d, x, (1, _only("output_size", output_size)))


def _mean(x: Codes, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> Any:
    dims = () if dim is None else dim if isinstance(dim, Sequence) else (dim,)
    return _operators.mean(x, dims, keepdim)


def _stack(tensors: list[Codes], dim: int = 0) -> Any:
    return _operators.cat([_moved(torch.unsqueeze, tensor, dim) for tensor in tensors], dim)


def _shaped_as(function: Function, x: Codes, other: Any) -> Any:
    return _moved(function, x, other.shape)


def _interpolate(
    x: Codes,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    recompute = bool(recompute_scale_factor)
    if mode in ("linear", "bilinear"):
        if antialias:
            raise _refuse(f"{mode} interpolation with antialias")
        return _operators.blend(x, size, scale_factor, mode, bool(align_corners), recompute)
    if not mode.startswith("nearest"):
        raise _refuse(f"{mode} interpolation")
    if align_corners is not None or antialias:
        raise ValueError(f"{mode} interpolation takes neither align_corners nor antialias")
    return _operators.interpolate(x, size, scale_factor, mode, recompute)


def _dtype(x: Codes) -> Any:
    """A PyTorch without quantized tensors has only the type of the codes to offer."""
    plain = codes_of(x).dtype
    return getattr(torch, _QUANTIZED_TYPES[plain], plain)


def _to(x: Codes, *args: Any, **kwargs: Any) -> Codes:
    """Only to the type and the device that it has, as in `y.to(x.dtype)`."""
    for wanted in (*args, kwargs.pop("dtype", None), kwargs.pop("device", None)):
        if wanted is not None and str(wanted) not in (str(_dtype(x)), "cpu"):
            raise _refuse(f"`to({wanted})` of a quantized tensor")
    moved: Codes = _moved(_method("to"), x, "cpu", **kwargs)
    return moved


ACTIVATIONS: dict[str, Function] = {
    "relu": _operators.relu,
    "relu6": partial(_operators.clamp, min=0.0, max=6.0),
    "clamp": _operators.clamp,
    "clip": _operators.clamp,
    "hardtanh": _hardtanh,
    "leaky_relu": _operators.leaky_relu,
    "sigmoid": _operators.sigmoid,
    "hardsigmoid": _operators.hardsigmoid,
    "tanh": _operators.tanh,
    "gelu": _gelu,
}
_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d")
# Where `inplace` is among the arguments. Eager PyTorch names it, but torch.compile does not.
INPLACE_POSITIONS = {
    **dict.fromkeys(("relu", "relu6", "hardsigmoid"), 1),
    "leaky_relu": 2,
    **dict.fromkeys(("hardtanh", *_DROPOUTS), 3),
}
_MOVES = """chunk clone contiguous cpu detach expand flatten flip moveaxis movedim narrow permute
ravel repeat reshape select split squeeze swapaxes swapdims t transpose unbind unflatten
unsqueeze"""
_QUESTIONS = """dim element_size get_device is_complex is_contiguous is_floating_point ndimension
nelement numel size storage_offset stride"""
FUNCTIONS: dict[str, Function] = {
    **ACTIVATIONS,
    **{name: partial(_moved, _method(name)) for name in _MOVES.split()},
    **{name: partial(_asked, _method(name)) for name in _QUESTIONS.split()},
    "__getitem__": partial(_moved, operator.getitem),
    "view": partial(_moved, _method("reshape")),  # our layout may not be PyTorch's
    "view_as": partial(_shaped_as, _method("reshape")),
    "reshape_as": partial(_shaped_as, _method("reshape")),
    "expand_as": partial(_shaped_as, _method("expand")),
    "channel_shuffle": lambda x, groups: _operators.shuffle(x, "channel_shuffle", groups),
    "pixel_shuffle": lambda x, upscale_factor: _operators.shuffle(
        x, "pixel_shuffle", upscale_factor
    ),
    "pixel_unshuffle": lambda x, downscale_factor: _operators.shuffle(
        x, "pixel_unshuffle", downscale_factor
    ),
    "interpolate": _interpolate,
    **dict.fromkeys(("max_pool1d", "max_pool1d_with_indices"), partial(_max_pool, 1)),
    **dict.fromkeys(("max_pool2d", "max_pool2d_with_indices"), partial(_max_pool, 2)),
    "avg_pool1d": _avg_pool1d,
    "avg_pool2d": _avg_pool2d,
    "adaptive_avg_pool2d": _adaptive_avg_pool2d,
    "adaptive_avg_pool1d": _adaptive_avg_pool1d,
    "mean": _mean,
    "pad": _operators.pad,
    **dict.fromkeys(("cat", "concat", "concatenate"), _operators.cat),
    "stack": _stack,
    **dict.fromkeys(_DROPOUTS, _dropout),
    "to": _to,
    "dequantize": _operators.dequantize,
    "int_repr": partial(_asked, torch.clone),
    "q_scale": lambda x: number(x.scale),
    "q_zero_point": lambda x: number(x.zero_point),
    "qscheme": lambda x: torch.per_tensor_affine,
}
_FACTS = """grad grad_fn is_cpu is_cuda is_leaf is_meta is_mkldnn is_mps is_nested is_sparse is_xpu
itemsize layout nbytes requires_grad"""
ATTRIBUTES: dict[str, Function] = {
    **{name: partial(_moved, _attribute(name)) for name in ("T", "mT", "H", "mH", "real")},
    **{name: partial(_asked, _attribute(name)) for name in _FACTS.split()},
    "data": partial(_moved, torch.detach),  # a trace would keep `data` itself as a constant
    "dtype": _dtype,
}
