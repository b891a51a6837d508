"""Makes a function on QTensors a PyTorch operator too, so that graphs can hold calls to it.

The operator's schema follows from the function's name and annotations. Saved graphs hold both, so
a function that has been released must keep its name and its parameters.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch

from .._ops.tensor import QTensor
from ._tracing import Traced, scalar, to_qtensor, to_traced, tracing

# Annotations that only this module tells apart.
Floats = Any  # an input. Our operators have no gradient, so it is detached
Scalar = Any  # a number that a graph may compute, or read from a buffer
Sizes = Any  # one integer or several, which may come from the shapes of a graph's tensors
Integers = Any  # one or several, fixed when the graph is made
Reals = Any  # likewise

Function = Callable[..., Any]

_LIBRARY = torch.library.Library("qkern", "DEF")


class _Kind(NamedTuple):
    """How one parameter crosses the dispatcher."""

    schema: str  # with {0} for its name
    send: Function  # from the caller's value to the operator's arguments
    receive: Function  # and from those to the function's


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _fixed(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        raise NotImplementedError(
            "qkern.torch cannot trace a tensor as an axis, a flag or a factor"
        )
    return value


def _optional(kind: _Kind) -> _Kind:
    return _Kind(
        kind.schema.replace(" ", "? "),
        lambda value: [None] if value is None else kind.send(value),
        lambda value: None if value is None else kind.receive(value),
    )


def _constant(schema: str) -> _Kind:
    return _Kind(schema, lambda value: [_fixed(value)], lambda value: value)


_FIELDS = ("codes", "scale", "zero_point")
_KINDS = {
    "QTensor": _Kind(
        ", ".join(f"Tensor {{0}}_{field}" for field in _FIELDS),
        lambda x: [x.codes, x.scale, x.zero_point],
        to_qtensor,
    ),
    "list[QTensor]": _Kind(
        ", ".join(f"Tensor[] {{0}}_{field}" for field in _FIELDS),
        lambda items: [[getattr(x, field) for x in items] for field in _FIELDS],
        lambda *lists: list(map(to_qtensor, *lists)),
    ),
    "torch.Tensor": _Kind("Tensor {0}", lambda value: [value], lambda value: value),
    "Floats": _Kind("Tensor {0}", lambda value: [value.detach()], lambda value: value),
    "Scalar": _Kind("Tensor {0}", lambda value: [scalar(value)], lambda value: value.item()),
    "Sizes": _Kind("SymInt[] {0}", lambda v: [_listed(v)], lambda v: tuple(map(int, v))),
    "Integers": _Kind("int[] {0}", lambda v: [[_fixed(item) for item in _listed(v)]], tuple),
    "Reals": _Kind("float[] {0}", lambda v: [[_fixed(item) for item in _listed(v)]], tuple),
    **{name: _constant(name + " {0}") for name in ("int", "bool", "str")},
}
_KINDS |= {
    f"{name} | None": _optional(_KINDS[name])
    for name in ("torch.Tensor", "Scalar", "Sizes", "Reals")
}
# Whether each result is quantized.
_RESULTS = {
    "QTensor": (True,),
    "Array": (False,),
    "torch.Tensor": (False,),
    "tuple[QTensor, Array]": (True, False),
}


def operator(empty_results: Function) -> Callable[[Function], Function]:
    """Eager calls go straight to the function. In a graph, it takes and gives `Traced` tensors.

    `empty_results` takes the function's arguments, with codes in place of each QTensor, and gives
    a tensor of the shape, type and strides of each result.
    """

    def register(function: Function) -> Function:
        registered = _Operator(function, empty_results)

        @wraps(function)
        def call(x: Any, /, *args: Any, **kwargs: Any) -> Any:
            if type(x) is QTensor or not tracing():
                return function(x, *args, **kwargs)
            return registered.record((x, *args), kwargs)

        return call

    return register


class _Operator:
    def __init__(self, function: Function, empty_results: Function) -> None:
        signature, name = inspect.signature(function), function.__name__
        parameters = signature.parameters.values()
        self.name, self.function, self.empty_results = name, function, empty_results
        self.kinds = {item.name: _KINDS[item.annotation] for item in parameters}
        self.defaults = {i.name: i.default for i in parameters if i.default is not i.empty}
        self.quantized = _RESULTS[signature.return_annotation]

        inputs = ", ".join(kind.schema.format(key) for key, kind in self.kinds.items())
        outputs = ", ".join(["Tensor"] * sum(3 if flag else 1 for flag in self.quantized))
        self.sizes = [i for i, item in enumerate(inputs.split(", ")) if "SymInt" in item]
        # After a graph break, Dynamo would otherwise trace our NumPy.
        run = torch._disable_dynamo(lambda *sent: self.run(*sent))
        _LIBRARY.define(f"{name}({inputs}) -> ({outputs})")
        _LIBRARY.impl(name, run, "CPU")
        _LIBRARY.impl(name, self.pretend, "Meta")
        self.plain = getattr(torch.ops.qkern, name).default
        if self.sizes:
            # To torch.jit.trace a size is a tensor. As an integer it would become a constant.
            inputs = inputs.replace("SymInt[]", "Tensor[]")
            _LIBRARY.define(f"{name}.traced_sizes({inputs}) -> ({outputs})")
            _LIBRARY.impl(f"{name}.traced_sizes", run, "CPU")
            self.with_traced_sizes = getattr(torch.ops.qkern, name).traced_sizes

    def record(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        values = {**self.defaults, **dict(zip(self.kinds, args, strict=False)), **kwargs}
        if len(args) > len(self.kinds) or set(values) != set(self.kinds):
            raise TypeError(f"{self.name} of a quantized tensor takes {list(self.kinds)}")
        sent = [item for key, kind in self.kinds.items() for item in kind.send(values[key])]
        overload = self.plain
        if any(isinstance(size, torch.Tensor) for i in self.sizes for size in sent[i] or ()):
            overload = self.with_traced_sizes
            for i in self.sizes:
                sent[i] = sent[i] and [scalar(size, torch.int64) for size in sent[i]]
        tensors = overload(*sent)
        if not self.quantized[0]:
            return tensors
        return (Traced(*tensors[:3]), *tensors[3:]) if tensors[3:] else Traced(*tensors)

    def grouped(self, sent: Sequence[Any]) -> Iterator[tuple[_Kind, list[Any]]]:
        rest = iter(sent)
        return ((k, list(islice(rest, k.schema.count("{0}")))) for k in self.kinds.values())

    def run(self, *sent: Any) -> Any:
        groups = list(self.grouped(sent))
        values = [kind.receive(*group) for kind, group in groups]
        results = _listed(self.function(*values))
        promised = self.empty_results(
            *(
                group[0] if kind.schema.count("{0}") > 1 else value
                for (kind, group), value in zip(groups, values, strict=True)
            )
        )
        tensors = []
        for result, empty in zip(results, _listed(promised), strict=True):
            if isinstance(result, QTensor):
                x = to_traced(result)
                tensors += [_laid_out_as(empty, x.codes), x.scale, x.zero_point]
            else:
                tensor = torch.from_numpy(result) if isinstance(result, np.ndarray) else result
                tensors.append(_laid_out_as(empty, tensor))
        return tuple(tensors) if tensors[1:] else tensors[0]

    def pretend(self, *sent: Any) -> Any:
        promised = self.empty_results(*(group[0] for _, group in self.grouped(sent)))
        tensors = []
        for quantized, empty in zip(self.quantized, _listed(promised), strict=True):
            tensors.append(empty)
            if quantized:
                tensors += [empty.new_empty((), dtype=t) for t in (torch.float64, torch.int64)]
        return tuple(tensors) if tensors[1:] else tensors[0]


def _laid_out_as(empty: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
    """Compiled code relies on the strides that it was promised."""
    if result.shape != empty.shape:
        raise RuntimeError(f"the result has shape {result.shape}, and the graph has {empty.shape}")
    return result if result.stride() == empty.stride() else empty.copy_(result)
