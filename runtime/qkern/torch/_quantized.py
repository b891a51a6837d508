"""What flows between the stubs of a converted model, in place of PyTorch's quantized tensor.

PyTorch hands any function that is called on it to `__torch_function__`. That is how a model's own
`forward`, and modules without state such as `nn.MaxPool2d`, reach our operators unchanged.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from .._ops.tensor import QTensor, wrap
from ._functions import ACTIVATIONS, ATTRIBUTES, FUNCTIONS, INPLACE_POSITIONS, with_codes
from ._pickling import Pickled
from ._tracing import Codes, Traced, to_qtensor, to_traced, tracing

_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}  # which PyTorch takes too


class Quantized(Pickled):
    __slots__ = ("tensor",)
    is_quantized = True
    device = torch.device("cpu")

    def __init__(self, tensor: Codes) -> None:
        self.tensor = tensor

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return call(function.__name__, *args, **(kwargs or {}))

    def __getattr__(self, name: str) -> Any:
        if name in ATTRIBUTES:
            return _for_torch(ATTRIBUTES[name](unwrapped(self)))
        if name not in FUNCTIONS and (
            name.startswith("_") or not callable(getattr(torch.Tensor, name, None))
        ):
            raise AttributeError(f"a quantized tensor in a converted model has no {name!r}")
        return partial(call, name, self)

    def __getitem__(self, index: Any) -> Any:
        return call("__getitem__", self, index)

    def __iter__(self) -> Any:
        return iter(call("unbind", self))

    def __len__(self) -> int:
        length = len(self.tensor.codes)
        if isinstance(self.tensor, Traced) and torch.jit.is_tracing():
            # Python makes the length a constant. This view fails for any other.
            self.tensor = with_codes(self.tensor, self.tensor.codes.unflatten(0, (length,)))
        return length

    def __repr__(self) -> str:
        return repr(self.tensor if tracing() else unwrapped(self))

    @property
    def shape(self) -> torch.Size:
        shape = self.tensor.shape
        return torch.Size(shape) if type(self.tensor) is QTensor else shape

    @property
    def ndim(self) -> int:
        return self.tensor.codes.ndim


def unwrapped(x: object) -> Any:
    """The form that operators take at present. Only part of a model may have been compiled."""
    if not isinstance(x, Quantized):
        raise TypeError(
            f"a quantized module was given a {type(x).__name__} that passed through no QuantStub"
        )
    tensor = x.tensor
    if isinstance(tensor, QTensor):
        return to_traced(tensor) if tracing() else tensor
    return tensor if tracing() else to_qtensor(tensor.codes, tensor.scale, tensor.zero_point)


def call(name: str, /, *args: Any, **kwargs: Any) -> Any:
    in_place = kwargs.pop("inplace", False)
    if len(args) > 1 and len(args) - 1 == INPLACE_POSITIONS.get(name):
        args, in_place = args[:-1], args[-1]
    if kwargs:
        kwargs = {_NUMPY_KEYWORDS.get(key, key): value for key, value in kwargs.items()}
    if name[-1] == "_" and name[:-1] in ACTIVATIONS:
        name, in_place = name[:-1], True
    if name not in FUNCTIONS:
        raise NotImplementedError(
            f"qkern.torch cannot convert `{name}` of a quantized tensor; "
            "put it between a DeQuantStub and a QuantStub"
        )
    x, *rest = args or [kwargs.pop("input" if "input" in kwargs else "tensors")]
    operand = [unwrapped(item) for item in x] if isinstance(x, (list, tuple)) else unwrapped(x)
    result = FUNCTIONS[name](operand, *rest, **kwargs)
    if in_place:
        return overwritten(x, result)
    if type(result) is tuple:
        return tuple([_for_torch(item) for item in result])
    return _for_torch(result)


def overwritten(x: Quantized, result: Codes) -> Quantized:
    """For operators that work in place: views of `x` see the change."""
    codes = unwrapped(x).codes
    if isinstance(result, QTensor):
        codes[...] = result.codes
        x.tensor = wrap(codes, result.scale, result.zero_point)
    else:
        x.tensor = Traced(codes.copy_(result.codes), result.scale, result.zero_point)
    return x


def _for_torch(value: Any) -> Any:
    if isinstance(value, (QTensor, Traced)):
        return Quantized(value)
    return torch.from_numpy(value) if isinstance(value, np.ndarray) else value
