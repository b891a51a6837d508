"""Nearest-neighbour interpolation, as PyTorch does it for quantized tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .._backends.backend import Array
from .._backends.float_mode import in_default_float_mode

_OFFSETS = {"nearest": 0.0, "nearest-exact": 0.5}


@in_default_float_mode
def interpolate(codes: Array, size: Any, factors: Any, mode: str, recompute: bool) -> Array:
    plain = torch.from_numpy(codes.view(np.uint8))
    result: Array = (
        torch.nn.functional.interpolate(plain, size, factors, mode, None, recompute or None)
        .numpy()
        .view(codes.dtype)
    )
    if factors is None or recompute or codes.ndim == 3:  # PyTorch has no quantized one for rows
        return result
    # Where an axis keeps or doubles its size, that function may ignore the factor. The one for
    # quantized tensors does so exactly when every axis keeps its size.
    each = np.broadcast_to(factors, codes.ndim - 2).tolist()
    axes = list(zip(codes.shape[2:], result.shape[2:], each, strict=True))
    if result.shape == codes.shape:
        result[...] = codes
    elif any(new in (old, 2 * old) and not float(by).is_integer() for old, new, by in axes):
        result[...] = _gathered(codes, [_sources(*axis, _OFFSETS[mode]) for axis in axes])
    return result


def _gathered(codes: Array, sources: Sequence[Array]) -> Array:
    for axis, indices in enumerate(sources, 2):
        codes = codes.take(indices, axis)
    return codes


def _sources(old: int, new: int, factor: float, offset: float) -> Array:
    positions = (np.arange(new) + offset).astype(np.float32) * np.float32(1 / factor)
    return np.minimum(positions.astype(np.intp), old - 1)
