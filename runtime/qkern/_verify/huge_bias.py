"""A case for the careful path of each requantizing kernel, which random biases seldom fill."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._ops.tensor import QTensor
from .case import Case, Rng
from .layers import conv_sums, random_image, requantized_case


def huge_bias_cases(
    rng: Rng, shape: Sequence[int], weight: QTensor, **options: Any
) -> tuple[Case, Case]:
    """No channel's bias fits int32. The first's results are in range; the second's leave int32."""
    x = random_image(rng, shape)
    sums = conv_sums(x, weight, **options)
    unit = weight.scale.astype(np.float64) * x.scale
    bias = unit * 2 ** rng.uniform(32, 33, len(unit))
    zero_point = int(np.iinfo(x.dtype).min) + 20

    def case(units_in_a_code: float) -> Case:
        scale = float(np.float32(unit.mean() * units_in_a_code))
        requantization = bias, scale, zero_point, (-math.inf, math.inf)
        remark = ", with biases beyond int32"
        return requantized_case(x, weight, sums, requantization, remark, **options)

    return case(2**26), case(1)
