"""Our modules in place of those of a statically quantized model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from .._backends.backend import Array
from .._ops.tensor import QTensor
from . import _layers, _operators
from ._quantized import Quantized, call, overwritten, unwrapped
from ._state import Module, Output, Quantizing, Weighted, output_in, weights_in


class Quantize(Quantizing):
    """Its zero point has the type of the codes, so a state for the other type does not load."""

    def __init__(self, output: Output, dtype: Any) -> None:
        super().__init__()
        self._dtype = np.dtype(dtype).name
        self._keep_output(output, dtype)

    def forward(self, x: torch.Tensor) -> Quantized:
        return Quantized(_operators.quantize(x, *self._output(), self._dtype))


class DeQuantize(Module):
    def forward(self, x: Any) -> Any:
        return call("dequantize", x) if isinstance(x, Quantized) else x.dequantize()


class Wrapper(Module):
    """A `QuantWrapper`, so that a pickle of the model names nothing deprecated."""

    def forward(self, x: torch.Tensor) -> Any:
        return self.dequant(self.module(self.quant(x)))


class Linear(Quantizing, Weighted):
    def __init__(self, weight: QTensor, bias: Array | None, output: Output, relu: bool) -> None:
        super().__init__()
        self._relu = relu
        self._keep_weights(weight, bias)
        self._keep_output(output)

    def _packed(self, *weights: Any) -> Any:
        return _layers.packed_linear(*weights, (self._relu,))

    def forward(self, x: Quantized) -> Quantized:
        tensors = weights_in(self._buffers) + output_in(self._buffers)
        return Quantized(_layers.linear(unwrapped(x), *tensors, self._relu))

    def extra_repr(self) -> str:
        return f"weight={tuple(self.weight_codes.shape)}, relu={self._relu}"


class Geometry(NamedTuple):
    transposed: bool
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    output_padding: tuple[int, ...]
    groups: int


class Convolution(Quantizing, Weighted):
    def __init__(
        self,
        weight: QTensor,
        bias: Array | None,
        output: Output,
        relu: bool,
        geometry: Geometry,
        padding_mode: str = "zeros",
    ) -> None:
        super().__init__()
        self._pad: tuple[Any, ...] = ()
        if padding_mode != "zeros":
            amounts = tuple(amount for amount in reversed(geometry.padding) for _ in range(2))
            self._pad = amounts, padding_mode
            geometry = geometry._replace(padding=(0,) * len(geometry.padding))
        self._options = (relu, *geometry)
        axis = _layers.channel_axis(weight.shape, geometry.transposed, geometry.groups)
        self._keep_weights(weight, bias, axis)
        self._keep_output(output)

    def _packed(self, *weights: Any) -> Any:
        return _layers.packed_convolution(*weights, self._options)

    def forward(self, x: Quantized) -> Quantized:
        codes, tensors = unwrapped(x), weights_in(self._buffers) + output_in(self._buffers)
        if self._pad:
            codes = _operators.pad(codes, *self._pad)
        return Quantized(_layers.convolution(codes, *tensors, *self._options))

    def extra_repr(self) -> str:
        options = zip(("relu", *Geometry._fields), self._options, strict=True)
        listed = "".join(f", {name}={value}" for name, value in options)
        return f"weight={tuple(self.weight_codes.shape)}{listed}"


class Activation(Quantizing):
    """The operator of that name, called with `arguments` and then the scale and zero point."""

    def __init__(self, name: str, output: Output, *arguments: float) -> None:
        super().__init__()
        self._name, self._arguments = name, arguments
        self._keep_output(output)

    def forward(self, x: Quantized) -> Quantized:
        function = getattr(_operators, self._name)
        return Quantized(function(unwrapped(x), *self._arguments, *self._output()))

    def extra_repr(self) -> str:
        return self._name


class ReLU6(Module):
    def __init__(self, inplace: bool) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, x: Quantized) -> Quantized:
        result = _operators.clamp(unwrapped(x), 0.0, 6.0)
        return overwritten(x, result) if self.inplace else Quantized(result)


class Functional(Quantizing):
    """What a `FloatFunctional` between the stubs becomes."""

    def __init__(self, output: Output) -> None:
        super().__init__()
        self._keep_output(output)

    def add(self, x: Quantized, y: Quantized) -> Quantized:
        return Quantized(_operators.add(unwrapped(x), unwrapped(y), *self._output(), False))

    def add_relu(self, x: Quantized, y: Quantized) -> Quantized:
        return Quantized(_operators.add(unwrapped(x), unwrapped(y), *self._output(), True))

    def mul(self, x: Quantized, y: Quantized) -> Quantized:
        return Quantized(_operators.mul(unwrapped(x), unwrapped(y), *self._output()))

    def cat(self, x: Sequence[Quantized], dim: int = 0) -> Quantized:
        return Quantized(_operators.cat([unwrapped(item) for item in x], dim, *self._output()))

    def add_scalar(self, x: Quantized, y: float) -> Quantized:
        return Quantized(_operators.add_scalar(unwrapped(x), y))

    def mul_scalar(self, x: Quantized, y: float) -> Quantized:
        return Quantized(_operators.mul_scalar(unwrapped(x), y))

    def matmul(self, x: Quantized, y: Quantized) -> Quantized:
        return Quantized(_operators.matmul(unwrapped(x), unwrapped(y), *self._output()))


class FloatFunctional(Module):
    """One that was left in float, so that a pickle of the model names nothing deprecated."""

    def _observed(self, result: torch.Tensor) -> torch.Tensor:
        observer = getattr(self, "activation_post_process", None)
        return result if observer is None else observer(result)

    def add(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return self._observed(torch.add(x, y))

    def add_relu(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return self._observed(torch.relu(torch.add(x, y)))

    def mul(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return self._observed(torch.mul(x, y))

    def cat(self, x: Sequence[torch.Tensor], dim: int = 0) -> torch.Tensor:
        return self._observed(torch.cat(x, dim))

    def add_scalar(self, x: torch.Tensor, y: float) -> torch.Tensor:
        return torch.add(x, y)

    def mul_scalar(self, x: torch.Tensor, y: float) -> torch.Tensor:
        return torch.mul(x, y)

    def matmul(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return self._observed(torch.matmul(x, y))
