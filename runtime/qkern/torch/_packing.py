"""Packs weights once, and again whenever the tensors that they came from have changed.

Modules and graphs both hand their buffers to an operator in every call. So the packed layer is kept
for the tensor of codes, as long as that lives, and whoever holds the tensor finds it.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, TypeVar

import torch

from .._ops.context import current_backend

Packed = TypeVar("Packed")

_COMPARED_WHOLE = 4096  # bytes of codes; to compare more in every call would slow it
_SAMPLES, _SAMPLE_BYTES = 8, 32
_MOST_SHARERS = 16  # layers with the same codes; torch.jit.freeze merges equal tensors


class _Entry(NamedTuple):
    key: tuple[Any, ...]
    version: int | None  # of the codes; tensors that were made in inference mode have none
    watched: list[memoryview]  # they also keep the tensors' addresses from being reused
    contents: bytes
    layer: Any


_entries: dict[int, list[_Entry]] = {}  # by the identity of the codes, the newest first
_finalizers: dict[int, Callable[[], None]] = {}


def packed_once(pack: Callable[..., Packed]) -> Callable[..., Packed]:
    """For a function of the codes, scales, zero points and bias, and a tuple of plain options."""

    @wraps(pack)
    def find(codes: Any, scale: Any, zero_point: Any, bias: Any, options: Any = ()) -> Any:
        key = (
            codes.data_ptr(),
            scale.data_ptr(),
            zero_point.data_ptr(),
            None if bias is None else bias.data_ptr(),
            current_backend(),
            options,
            pack,
        )
        for known, version, watched, contents, layer in _entries.get(id(codes), ()):
            if (
                known == key
                and (version is None or version == codes._version)
                and b"".join(watched) == contents
            ):
                return layer
        layer = pack(codes, scale, zero_point, bias, *options)
        version = None if codes.is_inference() else codes._version
        watched = [_memory(vector) for vector in (scale, zero_point, bias) if vector is not None]
        watched += [_memory(codes)] if version is None else _samples(_memory(codes))
        _remember(codes, _Entry(key, version, watched, b"".join(watched), layer))
        return layer

    return find


def _remember(codes: torch.Tensor, new: _Entry) -> None:
    if id(codes) not in _entries:
        _finalizers[id(codes)] = weakref.finalize(codes, _drop, id(codes))
    others = [
        old
        for old in _entries.get(id(codes), ())
        if old.key != new.key and (old.key[0], old.version) == (new.key[0], new.version)
    ]
    _entries[id(codes)] = [new, *others][:_MOST_SHARERS]


def _drop(identity: int) -> None:
    _entries.pop(identity, None)
    _finalizers.pop(identity, None)


def forget(tensor: torch.Tensor | None) -> None:
    """Frees what was packed from it, and our weak reference, which `swap_tensors` would refuse."""
    if finalizer := _finalizers.get(id(tensor)):
        finalizer()


def _memory(tensor: torch.Tensor) -> memoryview:
    """From its first element to its last, whatever its strides."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return memoryview(tensor.detach().as_strided((last + 1,), (1,)).numpy())


def _samples(codes: memoryview) -> list[memoryview]:
    """The version misses writes through `.data` or NumPy, which mostly replace all the codes."""
    if len(codes) <= _COMPARED_WHOLE:
        return [codes]
    step = (len(codes) - _SAMPLE_BYTES) // (_SAMPLES - 1)
    return [codes[i * step : i * step + _SAMPLE_BYTES] for i in range(_SAMPLES)]
