"""FOR OLD FILES ONLY: the state that qkern 0.1.0 gave for a dynamic layer."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


@contextmanager
def released_state_upgraded(
    layer: Any, state: dict[str, Any], prefix: str, errors: list[str]
) -> Iterator[None]:
    """Turns the layer's `_extra_state` into today's keys, for the block to load."""
    old, own_bias, earlier_errors = state.get(f"{prefix}_extra_state"), layer.bias, len(errors)
    if isinstance(old, dict) and old.keys() == {"codes", "scale", "bias"}:
        del state[f"{prefix}_extra_state"]
        state[f"{prefix}weight_codes"], state[f"{prefix}weight_scale"] = old["codes"], old["scale"]
        state[f"{prefix}weight_zero_point"] = torch.zeros_like(layer.weight_zero_point)
        # That form also decides whether the layer has a bias.
        if old["bias"] is None:
            layer.bias = None
        else:
            state[f"{prefix}bias"] = old["bias"]
            if own_bias is None:
                layer._keep("bias", np.zeros(layer.out_features), np.float32)
    yield
    if len(errors) > earlier_errors:
        layer.bias = own_bias
