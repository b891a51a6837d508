"""The bases of our modules. All that a module computes with is in its buffers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from .._backends.backend import Array
from .._backends.float_mode import in_default_float_mode
from .._ops.checks import integer, scale_value
from .._ops.tensor import QTensor
from ._packing import forget
from ._pickling import Pickled
from ._tracing import number, tracing

Tensors = Mapping[str, Any]
Output = tuple[float, int]  # a scale and a zero point

_FULL_FLOATS = (torch.float32, torch.float64)


class Module(torch.nn.Module, Pickled):  # type: ignore[misc]
    """The base of our modules."""


class Stateful(Module):
    @in_default_float_mode
    def _keep(self, name: str, values: Any, dtype: Any = None) -> None:
        self.register_buffer(
            name, None if values is None else _tensor(np.array(values, dtype, order="C"))
        )

    def _check(self, tensors: Tensors) -> None:
        """Raises ValueError or TypeError unless the module could run with these as its buffers."""

    def _apply(self, fn: Any, recurse: bool = True) -> Stateful:
        """`half`, `to` and their like leave the buffers alone: a rounded scale is a wrong one."""
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for name, tensor in self._buffers.items():
            if tensor is not None and tensor.is_inference():
                self._buffers[name] = _tensor(tensor.numpy())

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Loads all that `state` has for this module, or if any of that is unfit, none of it."""
        *_, errors = rest
        tensors = dict(self._buffers)
        try:
            for name, own in self._buffers.items():
                if own is not None and prefix + name in state:
                    state[prefix + name] = tensors[name] = _fitted(name, state[prefix + name], own)
            self._check(tensors)
        except (ValueError, TypeError) as error:
            errors.append(f"the state of {prefix[:-1] or 'the model'} is unfit: {error}")
        else:
            for name, own in self._buffers.items():
                if tensors[name] is not own:
                    forget(own)
            super()._load_from_state_dict(state, prefix, *rest)


def _tensor(array: Array) -> torch.Tensor:
    """A copy that counts the writes to it, which one made in inference mode would not."""
    with torch.inference_mode(False):
        return torch.from_numpy(array).clone()


@in_default_float_mode
def _fitted(name: str, given: Any, own: torch.Tensor) -> torch.Tensor:
    """PyTorch would cast any type to the buffer's, and so wrap or truncate codes."""
    if not isinstance(given, torch.Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(given).__name__}")
    if given.shape != own.shape:
        raise ValueError(f"size mismatch for {name}: {tuple(given.shape)}, not {tuple(own.shape)}")
    if given.dtype not in (_FULL_FLOATS if own.is_floating_point() else (own.dtype,)):
        raise TypeError(f"{name} is {given.dtype}; it must be {own.dtype}")
    if given.is_meta:
        raise ValueError(f"{name} is on the meta device, and has no values")
    return given.detach().to("cpu", own.dtype).contiguous()


class Quantizing(Stateful):
    """Has a scale and a zero point for its result."""

    def _keep_output(self, output: Output, dtype: Any = np.int32) -> None:
        self._keep("output_scale", output[0], np.float64)
        self._keep("output_zero_point", output[1], dtype)

    def _output(self) -> tuple[Any, Any]:
        scale, zero_point = output_in(self._buffers)
        return (scale, zero_point) if tracing() else (scale.item(), zero_point.item())

    def _check(self, tensors: Tensors) -> None:
        super()._check(tensors)
        scale_value("output_scale", tensors["output_scale"].item())
        integer("output_zero_point", tensors["output_zero_point"].item(), -128, 255)

    @property
    def scale(self) -> Any:
        return number(self.output_scale)

    @scale.setter
    def scale(self, value: float) -> None:
        self.output_scale.fill_(float(value))

    @property
    def zero_point(self) -> Any:
        return number(self.output_zero_point)

    @zero_point.setter
    def zero_point(self, value: int) -> None:
        self.output_zero_point.fill_(int(value))


class Weighted(Stateful):
    """Keeps even a single scale for each channel, so that a state of either scheme loads."""

    def _keep_weights(self, weight: QTensor, bias: Array | None, axis: int = 0) -> None:
        if weight.axis not in (None, axis) and weight.shape[weight.axis] > 1:
            raise ValueError(f"its weight is quantized along axis {weight.axis}, not {axis}")
        channels = weight.shape[axis]
        self._keep("weight_codes", weight.codes)
        self._keep("weight_scale", np.broadcast_to(weight.scale, channels), np.float32)
        self._keep("weight_zero_point", np.broadcast_to(weight.zero_point, channels), np.int32)
        self._keep("bias", bias, np.float32)
        self._packed(*weights_in(self._buffers))

    def _packed(self, *weights: Any) -> Any:
        """The layer that the operator would find for these."""
        raise NotImplementedError

    def _check(self, tensors: Tensors) -> None:
        super()._check(tensors)
        self._packed(*weights_in(tensors))


def weights_in(buffers: Tensors) -> tuple[Any, ...]:
    """To read a module's buffers as its attributes would slow every call."""
    return (
        buffers["weight_codes"],
        buffers["weight_scale"],
        buffers["weight_zero_point"],
        buffers["bias"],
    )


def output_in(buffers: Tensors) -> tuple[Any, Any]:
    return buffers["output_scale"], buffers["output_zero_point"]
