"""Shapes whose windows span far more than they read: right, and with little memory."""

import sys

import numpy as np
import pytest
from toolbox import run

import qkern
from qkern._reference.conv import centered, conv2d_sums

SPARSE = [  # x, weight, options
    ((2, 3, 500, 21), (17, 3, 2, 3), {"dilation": (499, 1), "padding": ((1, 1), (2, 3))}),
    ((2, 3, 500, 21), (5, 3, 1, 3), {"stride": (250, 2), "padding": ((0, 1), (4, 4))}),
    ((1, 6, 1, 30000), (32, 3, 1, 2), {"dilation": (1, 29980), "groups": 2}),
    ((3, 2, 90, 300), (16, 2, 2, 2), {"stride": (40, 70), "padding": ((1, 1), (1, 1))}),
    ((1, 40, 60, 60), (3, 40, 2, 2), {"stride": (1, 2), "dilation": (57, 55)}),
]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_large_strides_and_dilations_are_exact(target, dtype):
    rng = np.random.default_rng(0)
    for x_shape, w_shape, options in SPARSE:
        codes = rng.integers(0, 256, x_shape, np.uint8).view(dtype)
        filters = rng.integers(-128, 128, w_shape, np.int8)
        layer = qkern.Conv2d(qkern.QTensor(filters, 1, 5), **options)
        expected = conv2d_sums(centered(codes, 9), centered(filters, 5), **options)
        np.testing.assert_array_equal(layer.accumulate(qkern.QTensor(codes, 1, 9)), expected)


PEAKS = """
import re, numpy as np, qkern
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
qkern.set_num_threads(1)
for shape, kernel, options in [
    ((1, 20000, 1, 3), (2, 3), {"dilation": (19999, 1), "padding": (0, 2000)}),
    ((1, 20000, 1, 3), (1, 3), {"stride": (19999, 1), "padding": (0, 500)}),
    ((1, 2000, 2000, 8), (1, 1), {"stride": 100}),
    ((1, 1000, 1000, 8), (2, 2), {"dilation": 990}),
    ((1, 32064, 1, 1), (32000, 1), {}),
    ((80, 1, 1, 32768), (1, 1), {}),
]:
    x = qkern.QTensor(np.ones(shape, np.int8).transpose(0, 3, 1, 2), 1, 0)
    weight = qkern.QTensor(np.full((16, shape[3], *kernel), 127, np.int8), 1, 0)
    layer = qkern.Conv2d(weight, **options)
    layer.describe(x)
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")  # forgets the peak
    before = peak()
    size = layer(x, 1, 0).codes.size
    print(peak() - before - size)
"""


def test_scratch_stays_small(monkeypatch):
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "65536")  # freed memory would hide new scratch
    peaks = list(map(int, run(sys.executable, "-c", PEAKS).split()))
    assert len(peaks) == 6 and max(peaks) < 3 << 20, peaks
