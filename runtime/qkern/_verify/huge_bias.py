"""A case for the careful path of each requantizing kernel, which random biases seldom fill."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._conv import Conv2d
from .._reference import conv as reference
from .._tensor import QTensor
from .case import Case, Rng
from .layers import expected_codes, random_image


def huge_bias_cases(
    rng: Rng, shape: Sequence[int], weight: QTensor, **options: Any
) -> tuple[Case, Case]:
    """No channel's bias fits int32. The first's results are in range; the second's leave int32."""
    x = random_image(rng, shape)
    filters = reference.centered(weight.codes, weight.zero_point)
    sums = reference.conv2d_sums(reference.centered(x.codes, x.zero_point), filters, **options)
    unit = weight.scale.astype(np.float64) * x.scale
    bias = unit * 2 ** rng.uniform(32, 33, len(unit))
    zero_point = int(np.iinfo(x.dtype).min) + 20

    def case(units_in_a_code: float) -> Case:
        scale = float(np.float32(unit.mean() * units_in_a_code))
        requantization = bias, scale, zero_point, (-math.inf, math.inf)
        return Case(
            f"Conv2d of {x.dtype}{list(x.shape)} by {weight.dtype}{list(weight.shape)} "
            f"with biases beyond int32, {options}",
            lambda: Conv2d(weight, bias, **options)(x, scale, zero_point).codes,
            expected_codes(x, sums, filters, weight.scale, requantization),
        )

    return case(2**26), case(1)
