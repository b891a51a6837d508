"""Pools, pads and concat against PyTorch's results, which peers/record_spatial.py recorded."""

import json
from pathlib import Path

import numpy as np
from layouts import stored

import qkern


def assert_equals_pytorch(name, options, codes, scale, zero_point, expected):
    for layout in ("contiguous", "channels_last"):
        x = stored(qkern.QTensor(codes, scale, zero_point), layout)
        if name == "concat":
            other = qkern.QTensor(codes, options["other_scale"], options["other_zero_point"])
            y = qkern.concat([x, other], options["axis"])
        else:
            y = getattr(qkern, name)(x, **options)
        results = [y[0].codes, y[1]] if isinstance(y, tuple) else [y.codes]
        for result, wanted in zip(results, expected, strict=True):
            assert result.dtype == wanted.dtype
            np.testing.assert_array_equal(result, wanted, f"{name}({options}) of {x}, {layout}")


def test_recorded_results(target):
    with np.load(Path(__file__).parents[1] / "data/spatial.npz") as arrays:
        calls = json.loads(arrays["calls"].item())
        assert len({call[0] for call in calls}) == 6
        for i, (name, options, scale, zero_point, count) in enumerate(calls):
            expected = [arrays[f"y{i}_{j}"] for j in range(count)]
            assert_equals_pytorch(name, options, arrays[f"x{i}"], scale, zero_point, expected)
