"""A layer on the integer kernels, and the three results that it can give: sums, floats or codes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._backends.backend import Array
from ._operation import Operation
from ._quantization import FLOAT32, INT32, Quantization
from ._values import Bounds, Deferred, Parameter, Stored, Sums, Value, code_bounds

_BIAS_ERROR = 1 / 32  # in output steps: the most that an Add may lose by becoming a bias
_PAST_ALL_CODES = 256  # steps from any zero point


class Product(Deferred):
    """The result of a layer that has no bias, so that an Add of a constant can become one."""

    with_bias: Callable[[Value, Array, Stored], Value | None]


class IntegerLayer:
    """`x` is codes, and the rest are the attributes of the graph's `operator`, with `input`.

    The kernels take only positive scales. A channel with a negative one has its weights negated.
    One with a scale of 0 is dead: its weights become 0, and it gives its bias.
    """

    def __init__(
        self, node: Operation, operator: str, x: Stored, filters: Any, /, **attributes: Any
    ) -> None:
        self._node, self._operator, self._x, self._attributes = node, operator, x, attributes
        self.spatial = len(attributes.get("window", {}).get("kernel", ()))
        self._signs = np.sign(filters["scales"]).astype(INT32)
        self._dead = self._signs == 0
        self._filters = filters if (self._signs > 0).all() else self._made_positive(filters)
        self._input_scale = np.float32(attributes["input"][0])
        # What one in a sum stands for, in each output channel.
        self._units: Array = abs(filters["scales"]) * self._input_scale

    def _made_positive(self, filters: dict[str, Any]) -> dict[str, Any]:
        """~w - ~z is z - w, and unlike -w it always fits int8."""
        self._node.draft.spend(filters["weights"].size)
        each_filter = self._signs.reshape(-1, *[1] * (3 if self.spatial else 1))
        negated = {
            name: np.where(signs < 0, ~filters[name], filters[name]) * (signs != 0)
            for name, signs in (("weights", each_filter), ("zero_points", self._signs))
        }
        scales = np.where(self._dead, np.float32(1), abs(filters["scales"]))
        return filters | negated | {"scales": scales}

    def sums(self, *zero_point: Stored) -> Stored:
        attributes = self._attributes | {"filters": self._filters, "output": None, "bounds": None}
        return self._node.emit(self._operator, [self._x, *zero_point], INT32, **attributes)

    def result(self) -> Value:
        """With the node's own bias, which is a constant row if there is one."""
        floats = self._each_channel("multiply", self._node.cast(self.sums(), FLOAT32), self._units)
        if (value := self._node.optional(2)) is None:
            product = Product(floats, partial(self._codes, None, {}), self._x.dtype)
            product.with_bias = self._with_bias
            return product
        array = self._node.constant(2, "bias")
        if array.shape[-1:] not in ((), (1,), self._units.shape):
            raise ValueError(f"its bias has shape {array.shape}; it must be {self._units.shape}")
        bias = self._bias(value, array, self._node.attributes.get("beta", 1.0))
        offsets = bias.astype(FLOAT32) * self._units if bias.dtype == INT32 else bias
        total = self._each_channel("add", floats, offsets)
        return Deferred(total, partial(self._codes, bias, {}), self._x.dtype)

    def standing_for(self, floats: Stored, bias: Array, **more: Any) -> Value:
        """`floats`, or the layer's codes where its rounding of this bias hardly matters."""
        rounded = np.rint(bias / self._units) * self._units
        lost = 0 if bias.dtype == INT32 else np.max(abs(bias - rounded)[~self._dead], initial=0)

        def make(output: Quantization, bounds: Bounds) -> Stored | None:
            is_close = lost <= _BIAS_ERROR * output.scale
            return self._codes(bias, more, output, bounds) if is_close else None

        return Deferred(floats, make, self._x.dtype)

    def _with_bias(self, value: Value, array: Array, total: Stored) -> Value | None:
        if not is_by_channel(array, len(self._units), self.spatial):
            return None
        more = {} if self.spatial else {"least_rank": array.ndim}
        return self.standing_for(total, self._bias(value, array), **more)

    def _each_channel(self, function: str, floats: Stored, values: Array) -> Stored:
        other = self._node.store(values.reshape(-1, *[1] * self.spatial))
        return self._node.calculate(function, floats, other)

    def _bias(self, value: Value, bias: Array, factor: float = 1.0) -> Array:
        """int32 if it is in the sums' units, as quantizers leave it, and else float."""
        if isinstance(value, Parameter) and value.source.dtype == INT32:
            own, units = value.quantization, np.copysign(self._units, self._signs)
            if np.allclose(own.scale * factor, units, 1e-6, 0) and not np.any(own.zero_point):
                bias = self._node.view(value.source, 2, "bias")
        elif isinstance(value, Sums):
            bias = self._node.view(value.source, 2, "bias")
        bias = np.broadcast_to(bias.reshape(-1), self._units.shape)
        if bias.dtype != INT32:
            return np.asarray(bias.astype(FLOAT32) * np.float32(factor))
        return np.asarray(np.minimum(bias.astype(np.int64) * self._signs, 2**31 - 1), INT32)

    def _codes(
        self, bias: Array | None, more: dict[str, Any], output: Quantization, bounds: Bounds
    ) -> Stored:
        filters: dict[str, Any] = self._filters | {"bias": bias}
        step = np.float32(output.scale)
        if self._dead.any():  # one in such a channel's sum becomes one step of the output
            filters["scales"] = np.where(self._dead, step / self._input_scale, filters["scales"])
            if bias is not None and bias.dtype != INT32:
                steps = np.rint(bias / step).clip(-_PAST_ALL_CODES, _PAST_ALL_CODES)
                filters["bias"] = np.where(self._dead, steps * step, bias)
        scaling = {"filters": filters, "output": output.pair, "bounds": code_bounds(bounds, output)}
        attributes = self._attributes | more | scaling
        return self._node.emit(self._operator, [self._x], output.dtype, **attributes)


def is_by_channel(array: Array, channels: int, spatial: int) -> bool:
    """Whether it is finite, and broadcasts to a layer's result with a value for each channel."""
    along = (channels, *[1] * spatial)
    fits = array.size == 1 or (array.size == channels and array.shape[-len(along) :] == along)
    return fits and not (spatial and array.ndim > 2 + spatial) and bool(np.isfinite(array).all())
