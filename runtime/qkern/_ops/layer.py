"""What every layer with weights shares: checking them, keeping them, and pickling."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from sys import byteorder, maxsize
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._backends.backend import DTYPES, Array, Call, Handle
from .._backends.float_mode import in_default_float_mode
from .._build.abi import CONSTANTS
from .checks import (
    CODE_RANGES,
    Activation,
    activation_bounds,
    as_array,
    floats,
    integer,
    is_sequence,
    scale_value,
    zero_point_value,
)
from .context import backend_in_pickle, current_backend, target_for_pickle, using
from .layout import dense
from .tensor import QTensor, per_tensor, require_tensor, wrap

# How a layer turns its sums into codes, by the framework whose bytes it gives.
ROUNDINGS = {
    "pytorch": 0,
    "onnx": CONSTANTS["QKERN_ONNX_MULTIPLIER"],
    "tflite": CONSTANTS["QKERN_TFLITE_ROUNDING"],
}


def rounding_flags(rounding: str) -> int:
    if not isinstance(rounding, str) or rounding.lower() not in ROUNDINGS:
        *others, last = map(repr, ROUNDINGS)
        raise ValueError(f"rounding is {rounding!r}; it must be {', '.join(others)} or {last}")
    return ROUNDINGS[rounding.lower()]


class Description(NamedTuple):
    algorithm: str
    kernel: str


class Setup(NamedTuple):
    """All of one call but its data. A layer keeps the last, since the next is usually the same."""

    key: tuple[Any, ...]
    x: bytes  # the two qkern_tensors, from after their pointers
    y: bytes
    shape: tuple[int, ...]  # of the result, with its channels last
    dtype: np.dtype[Any]
    scale: float
    to_last: tuple[int, ...]  # the transposition that puts the channels there, if they are not
    from_last: tuple[int, ...]


class Layer:
    """Weights in the C library. It keeps its own copy, so later changes to them have no effect."""

    _kind: ClassVar[str] = "qkern_conv"  # the prefix of its C functions
    _params_struct: ClassVar[str] = "qkern_conv_params"
    _rank: ClassVar[int]  # of the weights
    _inputs: int
    _last: Setup | None = None

    def _keep(
        self,
        weight: QTensor,
        bias: ArrayLike | None,
        outputs: int,
        activation: Activation,
        rounding: str = "pytorch",
        **options: Any,
    ) -> None:
        """`options` are the constructor's other keywords, as plain values."""
        self._backend = current_backend()
        self._weight = wrap(weight.codes.copy(), weight.scale, weight.zero_point, weight.axis)
        self._bias = _checked_bias(bias, outputs)
        self._outputs = outputs
        self._bounds = activation_bounds(activation)
        self._options = options | {"activation": None if activation is None else self._bounds}
        self._flags = rounding_flags(rounding)
        if self._flags:
            self._options["rounding"] = rounding.lower()

    def _create(self, filters: Callable[[], Array], repeats: int = 1, /, **geometry: int) -> None:
        """`filters` gives codes as [out][height][width][in]. Scales recur `repeats` times."""
        weight, count = self._weight, self._outputs // repeats
        scales, zero_points = (
            np.tile(np.broadcast_to(np.asarray(values, dtype), count), repeats)
            for values, dtype in ((weight.scale, np.float32), (weight.zero_point, np.int32))
        )
        fields: dict[str, float] = dict.fromkeys(_ONES, 1)
        fields |= geometry | {"out_channels": self._outputs}
        fields |= {"output_min": self._bounds[0], "output_max": self._bounds[1]}
        fields["flags"] = CONSTANTS["QKERN_CLAMP"] | self._flags
        params = partial(
            layer_params, self._params_struct, filters, scales, zero_points, self._bias, fields
        )
        self._handle = Handle(self._backend, self._kind, params)

    @classmethod
    def _checked_weight(cls, weight: QTensor, axes: Sequence[int] = (0,)) -> QTensor:
        shape = require_tensor("weight", weight).shape
        if len(shape) != cls._rank or 0 in shape:
            raise ValueError(
                f"weight has shape {shape}; {cls.__name__} needs {cls._rank} dimensions, none empty"
            )
        if weight.axis is not None and weight.axis not in axes:
            raise ValueError(
                f"weight is quantized along axis {weight.axis}; "
                f"it must be along the output channels, axis {axes[0]}"
            )
        return weight

    def _shapes(self, shape: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The (batch, height, width, channels) of x and of the result, from the shape of x."""
        if not shape or shape[-1] != self._inputs:
            raise ValueError(f"x has shape {shape}; its last dimension must be {self._inputs}")
        rows = math.prod(shape[:-1])
        return (rows, 1, 1, self._inputs), (rows, 1, 1, self._outputs)

    def _setup(self, key: tuple[Any, ...]) -> Setup:
        """`key` is x's shape, then the dtype, scale and zero point of x and of the result."""
        return last if (last := self._last) and last.key == key else self._new_setup(key)

    @in_default_float_mode
    def _new_setup(self, key: tuple[Any, ...]) -> Setup:
        shape, x_dtype, x_scale, x_zero_point, dtype, scale, zero_point = key
        if dtype in CODE_RANGES:
            scale, zero_point = _checked_output(scale, zero_point, dtype)
        backend, (x_shape, y_shape) = self._backend, self._shapes(shape)
        backend.require_room("x", math.prod(x_shape) * x_dtype.itemsize)
        backend.require_room("the result", math.prod(y_shape) * dtype.itemsize)
        pack, spatial = backend.tensor_layout.pack, self._rank - 2
        x = pack(0, *x_shape, DTYPES[x_dtype], x_scale, x_zero_point)[backend.word :]
        y = pack(0, *y_shape, DTYPES[dtype], scale, zero_point)[backend.word :]
        axis, last = len(shape) - 1 - spatial, len(shape) - 1
        to_last = (*range(axis), *range(axis + 1, last + 1), axis) if spatial else ()
        from_last = (*range(axis), last, *range(axis, last))
        stored = (*shape[:axis], *y_shape[3 - spatial :])
        self._last = setup = Setup(key, x, y, stored, dtype, scale, to_last, from_last)
        return setup

    def _run(self, values: Array, setup: Setup, *more: int) -> Array:
        backend, word = self._backend, self._backend.word
        _, x_rest, y_rest, shape, dtype, _, to_last, from_last = setup
        values = dense(backend, values.transpose(to_last) if to_last else values)
        y, call = np.empty(shape, dtype), backend.call()
        call.run(
            self._kind + "_run",
            backend.context,
            self._handle.address,
            call.address(values).to_bytes(word, byteorder) + x_rest,
            call.address(y, True).to_bytes(word, byteorder) + y_rest,
            *more,
        )
        return y.transpose(from_last) if to_last else y

    def _describe(self, shape: Any, dtype: np.dtype[Any]) -> Description:
        if not is_sequence(shape) or getattr(shape, "ndim", 1) != 1:
            raise TypeError(
                f"x must be an input of the layer or a shape, not {type(shape).__name__}"
            )
        shape = tuple(integer("a dimension of x", size, 0, maxsize) for size in shape)
        sizes = dict(zip(_AXES, self._shapes(shape)[0], strict=True))
        call = self._backend.call()
        tensor = call.struct("qkern_tensor", dtype=DTYPES[dtype], scale=1.0, **sizes)
        function = f"{self._kind}_prepare"
        return Description(**call.fetch("qkern_conv_info", function, self._handle.address, tensor))

    @property
    def target(self) -> str:
        """The target that this layer runs on."""
        return self._backend.name

    def __repr__(self) -> str:
        options = "".join(f", {name}={value}" for name, value in self._options.items())
        return f"{type(self).__name__}(weight={self._weight.shape}{options})"

    def __getstate__(self) -> dict[str, Any]:
        return {
            "weight": self._weight,
            "bias": self._bias,
            "options": self._options,
            "target": target_for_pickle(self._backend),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        with using(backend_in_pickle(state["target"])):
            self.__init__(state["weight"], state["bias"], **state["options"])  # type: ignore[misc]


class StaticLayer(Layer):
    """A layer from codes to codes."""

    def __call__(self, x: QTensor, scale: float, zero_point: int) -> QTensor:
        """The result, quantized with `scale` and `zero_point`, in the dtype of `x`."""
        codes = per_tensor("x", x)._codes
        dtype = codes.dtype
        if type(scale) is not float or type(zero_point) is not int:  # a key holds plain values
            scale, zero_point = _checked_output(scale, zero_point, dtype)
        setup = self._setup((codes.shape, dtype, x._scale, x._zero_point, dtype, scale, zero_point))
        return wrap(self._run(codes, setup), setup.scale, zero_point)

    def accumulate(self, x: QTensor) -> Array:
        """The exact int32 sums of (x - zero point) * (weight - zero point), without the bias."""
        codes = per_tensor("x", x)._codes
        key = (codes.shape, codes.dtype, x._scale, x._zero_point, np.dtype(np.int32), 1.0, 0)
        return self._run(codes, self._setup(key))

    def describe(self, x: QTensor | Sequence[int]) -> Description:
        """The algorithm and the kernel for this input, or shape. Packs the weights for them now."""
        if isinstance(x, QTensor):
            return self._describe(x.shape, x.dtype)
        return self._describe(x, np.dtype(np.uint8))


_AXES = ("batch", "height", "width", "channels")
_ONES = ["groups"] + [
    f"{name}_{axis}" for name in ("kernel", "stride", "dilation") for axis in ("height", "width")
]


def layer_params(
    struct: str,
    filters: Callable[[], Array],
    scales: Array,
    zero_points: Array,
    bias: Array | None,
    fields: Mapping[str, float],
    call: Call,
) -> bytes:
    codes = np.ascontiguousarray(filters())
    return call.struct(
        struct,
        weights=call.address(codes),
        weight_dtype=DTYPES[codes.dtype],
        weight_scales=call.address(scales),
        weight_zero_points=call.address(zero_points),
        bias=0 if bias is None else call.address(bias),
        bias_dtype=0 if bias is None else DTYPES[bias.dtype],
        **fields,
    )


@in_default_float_mode
def _checked_output(scale: Any, zero_point: Any, dtype: np.dtype[Any]) -> tuple[float, int]:
    return scale_value("scale", scale), zero_point_value("zero_point", zero_point, dtype)


def _checked_bias(bias: ArrayLike | None, outputs: int) -> Array | None:
    if bias is None:
        return None
    array = as_array("bias", bias)
    if array.dtype != np.int32:
        if array.dtype.kind in "iu" and hasattr(bias, "dtype"):
            raise TypeError(
                f"bias is {array.dtype}; it must be float, or int32 if it is in accumulator units"
            )
        array = floats("bias", bias)
    if array.shape != (outputs,):
        raise ValueError(f"bias has shape {array.shape}; it must be ({outputs},)")
    return array.copy()
