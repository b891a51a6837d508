"""Shapes that operators run in a way of their own, on both sides of the rules that choose it.

Each runs between guard pages, and then on several threads.
"""

import numpy as np
import pytest
from layouts import assert_passes, guarded

import qkern
from qkern import QTensor
from qkern._backends.native import runs_natively
from qkern._ops.pooling import windows
from qkern._reference import basics, elementwise
from qkern._verify.case import DTYPES, Case, between, pick, random_codes, random_tensor
from qkern._verify.layers import random_image
from qkern._verify.one_node import run_node
from qkern._verify.suites import matmul, moving, pooling, resize, scores, tflite_elementwise


def large_windows(rng):
    for channels in 1, 2, 3, 7, 8:
        for size, geometry in [
            ((1, 511), windows(2, (1, 511))),
            ((1, 512), windows(2, (1, 512))),
            ((27, 21), windows(2, (27, 21))),  # rows are too short, but join
            ((40, 150), windows(2, (17, 45), (11, 30), (8, 22))),  # the edges are too narrow
            ((50, 70), windows(2, (20, 33), 9, 0, (2, 1))),
            ((30, 40), windows(2, (33, 50), 60, (2, 5))),
        ]:
            x = random_image(rng, (between(rng, 1, 9), channels, *size))
            yield pooling.average_case(x, geometry, x.scale / 20, x.zero_point)
            yield tflite_elementwise.average_case(x, geometry, pick(rng, [None, (x.scale, 9)]))
            peaked = x.codes.copy("K")
            peaked >>= (rng.random(x.shape) > 0.002).astype(x.dtype)  # so few codes can win
            yield pooling.max_pool_case(QTensor(peaked, 1, 0), geometry, False)


def many_planes(rng):
    for count in 7, 8, 127, 128, 257, 1030:
        for size in (1, 3), (4, 4), (1, 31), (4, 8), (7, 7):
            x = random_tensor(rng, (1, count, *size))
            yield pooling.average_case(x, (1, 1), *pooling.random_output(rng, x))
            padded = windows(2, 9, 20, 4, count_include_pad=count % 2 == 0)
            yield pooling.average_case(x, padded, *pooling.random_output(rng, x))
            yield pooling.max_pool_case(x, windows(2, (1, 2)), count % 2 == 0)


def uneven_windows(rng):
    for channels in 1, 3, 8, 24, 25:
        for old, new in (2, 3), (3, 100), (64, 63), (65, 3), (73, 3), (100, 37), (70, 69):
            x = random_image(rng, (2, channels, 5, old))
            yield pooling.average_case(x, (3, new), *pooling.random_output(rng, x))


def long_rows(rng):
    for depth in 511, 512, 545, 4097, 20000:
        for scale in 1e-9, 0.02, 0.3, 40:
            codes = rng.normal(0, pick(rng, [3, 30]), (9, depth)).clip(-128, 127).astype(np.int8)
            yield scores.softmax_case(codes.view(pick(rng, DTYPES)), scale)


def thin_products(rng):
    for number in range(150):
        depth, size = (pick(rng, [1, 15, 16, 31, 32, 33, 97]) for _ in range(2))
        size = size if number % 10 else pick(rng, [511, 512, 4100])
        rows, batch = pick(rng, [1, 1, 4, 5]), pick(rng, [(), (3,)])
        a, b = pick(
            rng,
            [
                ((*batch, rows, depth), (*batch, depth, size)),
                ((*batch, size, depth), (depth, 1)),
                ((*batch, size, 1, depth), (size, depth, 1)),
            ],
        )
        a, b = (matmul.in_any_order(rng, shape, number % 4 == 0) for shape in (a, b))
        yield matmul.codes_case(rng, a, b, ("pytorch", "onnx", "tflite")[number % 3])
    for shape in (9000, 40), (40, 9000):  # a multiplier that the kernels cannot take
        a, b = (QTensor(rng.integers(-1, 2, s).astype(np.int8), 1, 0) for s in [(2, 9000), shape])
        b = b if shape[0] == 9000 else QTensor(b.codes.T, 1, 0)
        yield matmul.codes_case(rng, a, b, "tflite", multiplier=4.3)


def tiny_images(rng):
    for count in 15, 16, 65, 700:
        for mode in "nearest", "bilinear", "bilinear_tflite":
            for _ in range(3):
                shape = (1, count, between(rng, 1, 7), between(rng, 1, 7))
                size = between(rng, 1, 9), pick(rng, [1, 2 * shape[3], 10, 32, 33])
                codes = random_codes(rng, shape, pick(rng, DTYPES))
                yield resize.resize_case(codes, size, resize.Rule(mode, half_pixel=True))
        for mode in "constant", "reflect", "replicate":
            x = random_tensor(rng, (3, count, between(rng, 2, 7), between(rng, 2, 7)))
            yield moving.pad_case(x, moving.random_amounts(rng, x.shape, mode), mode)
        yield moving.transpose_case(rng, (9 * count, between(rng, 2, 6), between(rng, 2, 6), 1))


def transposed_numbers(rng):
    for dtype in np.uint8, np.int16, np.float32:
        for shape in (2, 7, 8), (2, 8, 8), (1, 70, 131), (900, 3, 2), (2, 900, 3):
            x = rng.integers(0, 256, (*shape, np.dtype(dtype).itemsize), np.uint8).view(dtype)[
                ..., 0
            ]
            yield Case(
                f"transposition of {x.dtype}{shape}",
                lambda x=x: run_node("transpose", x.dtype, x, perm=(0, 2, 1)).view(np.uint8),
                x.transpose(0, 2, 1).copy().view(np.uint8),
            )


def narrow_parts(rng):
    """Some parts are empty, and some have the scale of the one before, or of the result."""
    for rows in 7, 700, 6001, 20000:
        for _ in range(6):
            dtype, parts = pick(rng, DTYPES), []
            for _ in range(between(rng, 2, 4)):
                x = random_tensor(rng, (rows, pick(rng, [0, 1, 1, 2, 3, 5, 13])), dtype)
                like = pick(rng, [x, *parts[-1:]])
                parts.append(QTensor(x.codes, like.scale, like.zero_point))
            like = pick(rng, parts)
            yield moving.concat_case(parts, 1, like.scale, like.zero_point)


def broadcasts(rng):
    for inner in 2, 3, 9, 49, 95, 96, 700:
        shape = 3, 30000 // inner, inner
        a = random_tensor(rng, shape)
        for spread in (1, shape[1], 1), (3, shape[1], 1), (3, 1, inner):
            b = random_tensor(rng, spread, a.dtype)
            operands = [(x.codes, x.scale, x.zero_point) for x in (a, b)]
            yield Case(
                f"add of {shape} and {spread}",
                lambda a=a, b=b: qkern.add(a, b, a.scale + b.scale, 99).codes,
                elementwise.add(*operands, a.scale + b.scale, 99),
            )
        scales = rng.uniform(0.02, 0.1, (shape[1], 1)).astype(np.float32)
        points, x = rng.integers(0, 128, scales.shape), rng.normal(0, 4, shape).astype(np.float32)
        along = scales.ravel(), points.ravel()
        yield Case(
            f"quantize of {shape}",
            lambda x=x, a=a, along=along: qkern.quantize(x, *along, a.dtype, 1).codes,
            basics.quantize(x, scales, points, a.dtype),
        )
        yield Case(
            f"dequantize of {shape}",
            QTensor(a.codes, *along, 1).dequantize,
            basics.dequantize(a.codes, scales, points),
        )


@pytest.mark.parametrize(
    "cases",
    [
        *(large_windows, many_planes, uneven_windows, long_rows),
        *(thin_products, tiny_images, transposed_numbers, narrow_parts, broadcasts),
    ],
)
def test_results_equal_the_reference(cases, threads):
    made = list(cases(np.random.default_rng(0)))
    native = [name for name in qkern.targets() if runs_natively(name)]
    with guarded(native[0]) as guest:
        for number, case in enumerate(made):
            guest.touch_front_guard = number % 2 == 0
            assert_passes(case)
    threads(3)
    for name in native:
        with qkern.target(name):
            for case in made:
                assert_passes(case)
