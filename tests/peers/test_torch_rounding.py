"""Converted averages and interpolation, against PyTorch with the QNNPACK engine."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from qkern.torch import convert

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*deprecated")

TYPES = {torch.quint8: (0, 256), torch.qint8: (-128, 128)}


def both(values, scale, zero_point, dtype):
    """PyTorch's quantized tensor, and ours."""
    torch.backends.quantized.engine = "qnnpack"
    stub = torch.ao.nn.quantized.Quantize(scale, zero_point, dtype)
    return stub(values), convert(stub)(values)


def random_pair(rng, shape, dtype, scale, channels_last=False):
    zero_point = int(rng.integers(*TYPES[dtype]))
    values = torch.tensor((rng.integers(*TYPES[dtype], shape) - zero_point) * scale).float()
    if channels_last:
        values = values.contiguous(memory_format=torch.channels_last)
    return both(values, scale, zero_point, dtype)


def differences(pair, function, *arguments, **options):
    theirs, ours = (function(x, *arguments, **options).int_repr().int() for x in pair)
    assert theirs.shape == ours.shape
    return (theirs - ours).abs()


def assert_same(pair, *call, **options):
    assert not differences(pair, *call, **options).any(), (pair[1], call, options)


def test_the_mean_of_rows():
    ours = both(torch.tensor([[0.0, 1], [1, 2], [2, 3]]), 1.0, 1, torch.quint8)[1]
    assert ours.mean(-1).dequantize().tolist() == [1, 1, 3]


@pytest.mark.parametrize("dtype", TYPES)
def test_means(dtype):
    rng = np.random.default_rng(0)
    for _ in range(60):
        shape = rng.choice([1, 2, 3, 4, 6, 7, 14], rng.integers(1, 5))
        rank, keep = len(shape), bool(rng.integers(2))
        pair = random_pair(rng, shape, dtype, rng.uniform(0.01, 1))
        for first in range(rank):
            for dims in range(first, rank), range(first - rank, 0), range(rank - 1, first - 1, -1):
                assert_same(pair, torch.mean, list(dims), keep)
        assert_same(pair, torch.mean)
        # Over other axes PyTorch averages floats, which are exact only with such a scale.
        dims = rng.permutation(rank)[: rng.integers(1, rank + 1)].tolist()
        assert_same(random_pair(rng, shape, dtype, 0.25, rank == 4), torch.mean, dims, keep)
        off = differences(pair, torch.mean, dims, keep)
        exact = pair[1].int_repr().double().mean(dims, keep)
        assert (off <= ((exact % 1 - 0.5).abs() < 1e-6)).all()


def test_a_signed_pool_with_an_odd_zero_point():
    values = torch.tensor([[[[0.0, 1, 1, 2, 2, 3]] * 2]])
    ours = both(values, 1.0, 1, torch.qint8)[1]
    assert functional.avg_pool2d(ours, 2).dequantize().flatten().tolist() == [1, 1, 3]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("channels_last", [False, True])
def test_average_pools(dtype, channels_last):
    rng = np.random.default_rng(1)
    for _ in range(80):
        kernel = rng.choice([2, 2, 3, 4, 6, 7], 2)
        shape = 2, rng.choice([1, 3, 8, 21, 32]), *(kernel + rng.integers(12, size=2))
        pair = random_pair(rng, shape, dtype, rng.uniform(0.01, 1), channels_last)
        padding = rng.integers(kernel // 2 + 1) * rng.integers(2)
        geometry = [size.tolist() for size in (kernel, rng.integers(1, 4, 2), padding)]
        assert_same(pair, functional.avg_pool2d, *geometry)
        assert_same([x[:, :, 0] for x in pair], functional.avg_pool1d, *(g[1] for g in geometry))
        if dtype is torch.qint8:
            assert_same(pair, functional.avg_pool2d, *geometry, *(rng.random(2) < 0.5).tolist())
            assert_same([x[0] for x in pair], functional.avg_pool2d, *geometry)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("channels_last", [False, True])
def test_adaptive_pools(dtype, channels_last):
    rng = np.random.default_rng(2)
    for _ in range(80):
        window, size = rng.choice([2, 3, 4, 6, 7, 14], 2), rng.integers(1, 4, 2)
        shape = 3, rng.choice([3, 8, 37]), *(window * size)
        pair = random_pair(rng, shape, dtype, rng.uniform(0.01, 1), channels_last)
        off = differences(pair, functional.adaptive_avg_pool2d, size.tolist())
        count = int(window.prod())
        if dtype is torch.qint8 and channels_last and count & (count - 1):
            exact = functional.adaptive_avg_pool2d(pair[1].int_repr().double(), size.tolist())
            assert (off <= ((exact % 1 - 0.5).abs() < 1e-6)).all()
        else:
            assert not off.any(), (pair[1], size)


def test_stretching_by_a_little_more_than_two():
    ours = both(torch.arange(4.0).view(1, 1, 1, 4), 1.0, 0, torch.quint8)[1]
    result = functional.interpolate(ours, scale_factor=(1, 2.1))
    assert result.dequantize().flatten().tolist() == [0, 0, 0, 1, 1, 2, 2, 3]


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("rank", [4, 5])
def test_nearest_interpolation(mode, rank):
    rng = np.random.default_rng(3)
    for index in range(100):
        shape, dtype = (2, 5, *rng.integers(2, 12, rank - 2)), list(TYPES)[index % 2]
        pair = random_pair(rng, shape, dtype, 0.1, rank == 4 and index % 3 == 0)
        factors = rng.choice([0.5, 0.7, 1, 1.05, 1.2, 1.5, 2, 2.05, 2.1, 3, 3.3], rank - 2).tolist()
        for options in (
            {"scale_factor": factors},
            {"scale_factor": factors[0]},
            {"scale_factor": factors, "recompute_scale_factor": True},
            {"size": rng.integers(1, 40, rank - 2).tolist()},
        ):
            assert_same(pair, functional.interpolate, mode=mode, **options)


@pytest.mark.parametrize("align_corners", [None, False, True])
def test_bilinear_interpolation_is_within_a_step(align_corners):
    rng = np.random.default_rng(4)
    for index in range(100):
        shape, dtype = (2, 5, *rng.integers(2, 12, 2)), list(TYPES)[index % 2]
        pair = random_pair(rng, shape, dtype, 0.1, channels_last=index % 4 > 1)
        factors = rng.choice([0.5, 1.5, 2, 2.1, 3.3], 2).tolist()
        for options in (
            {"scale_factor": factors},
            {"scale_factor": factors[0]},
            {"scale_factor": factors, "recompute_scale_factor": True},
            {"size": rng.integers(1, 40, 2).tolist()},
            {"size": 13},
        ):
            options |= {"mode": "bilinear", "align_corners": align_corners}
            assert differences(pair, functional.interpolate, **options).max() <= 1, options


def test_bilinear_interpolation_of_one_pixel_repeats_it():
    """PyTorch's mixes up the channels."""
    ours = both(torch.arange(6.0).view(2, 3, 1, 1), 1.0, 0, torch.quint8)[1]
    result = functional.interpolate(ours, (4, 5), mode="bilinear").dequantize()
    assert torch.equal(result, ours.dequantize().expand(2, 3, 4, 5))


@pytest.mark.parametrize("options", [{"mode": "bicubic"}, {"mode": "bilinear", "antialias": True}])
def test_other_interpolations_are_refused(options):
    ours = both(torch.zeros(1, 1, 4, 4), 1.0, 0, torch.quint8)[1]
    with pytest.raises(NotImplementedError, match=f"{options['mode']} interpolation"):
        functional.interpolate(ours, 2, **options)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    "shapes", [((9, 40), (40, 7)), ((2, 3, 9, 40), (3, 40, 17)), ((40,), (2, 40, 30))]
)
def test_matmul_is_within_a_step(shapes, dtype):
    rng = np.random.default_rng(5)
    (a, our_a), (b, our_b) = (random_pair(rng, shape, dtype, 0.013) for shape in shapes)
    theirs = torch.ao.nn.quantized.QFunctional()
    theirs.scale, theirs.zero_point = 0.9, sum(TYPES[dtype]) // 2
    stub = torch.ao.nn.quantized.Quantize(1.0, 0, dtype)
    ours = convert(torch.nn.ModuleList([stub, theirs]))[1]
    expected = theirs.matmul(a, b).int_repr().int()
    assert len(expected.unique()) > 10
    torch.testing.assert_close(ours.matmul(our_a, our_b).int_repr().int(), expected, rtol=0, atol=1)
