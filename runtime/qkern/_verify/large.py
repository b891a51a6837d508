"""What the cases with sizes beyond 16 bits share. Each has one large dimension, to stay cheap."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._ops.tensor import QTensor
from .case import DTYPES, Case, Rng, pick

# Its low 16 bits, or fewer, leave a small number. It is prime, so it ends inside a tile.
LARGE = 2**16 + 3


def large(case: Case) -> Case:
    return replace(case, is_large=True)


def large_image(rng: Rng, shape: Sequence[int], dtype: np.dtype[Any] | None = None) -> QTensor:
    """A `random_image` that is quick to make. Its codes lie above its zero point, so that a long
    sum cannot pass for a short one."""
    batch, channels, height, width = shape
    dtype = pick(rng, DTYPES) if dtype is None else dtype
    size = math.prod(shape)
    stored = rng.integers(2**64, size=size // 8 + 1, dtype=np.uint64).view(dtype)[:size]
    codes = stored.reshape(batch, height, width, channels).transpose(0, 3, 1, 2)
    return QTensor(codes, 0.5, np.iinfo(dtype).min)


def large_weight(rng: Rng, shape: Sequence[int]) -> QTensor:
    """Weights that every packer takes, with one scale, since many are slow to check."""
    return QTensor(rng.integers(-127, 128, shape, np.int8), 2.0**-8, 0)
