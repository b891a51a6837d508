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


def upgrade_float_weight(layer: Any, state: dict[str, Any], prefix: str, errors: list[str]) -> None:
    """That release left a `Conv1D` in float, so its weight is quantized now."""
    if f"{prefix}weight_codes" in state or (old := state.pop(f"{prefix}weight", None)) is None:
        return
    try:
        filters = layer._filters_of(old)
    except (ValueError, TypeError) as error:
        errors.append(f"the state of {prefix[:-1] or 'the model'} is unfit: {error}")
    else:
        arrays = {"codes": filters.codes, "scale": filters.scale, "zero_point": filters.zero_point}
        state.update({f"{prefix}weight_{key}": torch.tensor(a) for key, a in arrays.items()})
