"""Nearest and bilinear resizing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from ..._backends.backend import Array
from ..._ops.resize import Rule, resize
from ..._reference import resize as reference
from ..case import DTYPES, Case, KernelInfo, KernelSuite, OperatorSuite, Rng, between, pick
from ..large import LARGE, large
from ..layers import random_image
from ..one_node import run_node

_REFERENCES = {
    "nearest": reference.nearest,
    "bilinear": reference.bilinear,
    "bilinear_tflite": reference.tflite_bilinear,
}


def resize_case(codes: Array, size: Sequence[int], rule: Rule) -> Case:
    return Case(
        f"resize of {codes.dtype}{list(codes.shape)} to {list(size)} by {rule}",
        lambda: resize(codes, (2, 3), size, rule),
        _REFERENCES[rule.mode](codes, size, rule.align_corners, rule.half_pixel),
    )


def _image(
    rng: Rng, channels: int, height: int, width: int, dtype: np.dtype[Any] | None = None
) -> Array:
    return random_image(rng, (1, channels, height, width), dtype).codes


def _any_rule(rng: Rng, mode: str) -> Rule:
    return Rule(mode, *pick(rng, [(False, False), (True, False), (False, True)]))


def _tails(block: int) -> list[int]:
    """The last block is written in a piece for each bit of its size. Each alone, and then all."""
    return [*(1 << bit for bit in range(block.bit_length() - 1)), max(block - 1, 1)]


def _pick(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    for channels in (1, 2, 3, 4, 7, 8, 15, 16, 21, 32, 63, 64, 65, 200):
        codes = _image(rng, channels, 2, 40 if channels < 16 else 3)  # too far apart to shuffle
        yield resize_case(codes, (3, 7), _any_rule(rng, "nearest"))
    yield large(resize_case(_image(rng, LARGE, 1, 2), (1, 3), Rule("nearest", half_pixel=True)))


def _shuffle(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    for channels in (1, 1, 2, 3, 4, 5, 8):
        width = between(rng, kernel.kr, 40)
        size = 3, between(rng, 2 * width, 5 * width)
        yield resize_case(_image(rng, channels, 2, width), size, _any_rule(rng, "nearest"))
    for tail in _tails(kernel.kr):
        yield resize_case(_image(rng, 1, 1, kernel.kr), (1, kernel.kr + tail), Rule("nearest"))
    for width in kernel.kr, kernel.kr + 1:  # all of a vector, and then one byte too many
        yield resize_case(_image(rng, 1, 1, width), (1, 2), Rule("nearest", align_corners=True))
    yield resize_case(_image(rng, 3, 2, 800), (3, 1600), Rule("bilinear"))  # in several spans
    yield large(resize_case(_image(rng, 1, 1, LARGE), (1, LARGE + 13), Rule("nearest")))


def _lines(rng: Rng, block: int) -> Iterator[tuple[int, int]]:
    """Channels and widths of x. Eight times as wide, lines end at many places in a block."""
    yield from [(1, 1), (1, 2), (3, between(rng, 2, 9)), (block, 2), (between(rng, 17, 70), 3)]
    yield 300, 2  # in several spans


def _columns(rng: Rng, block: int, dtype: np.dtype[Any], height: int, mode: str) -> Iterator[Case]:
    """Images one pixel wide, whose channels make each kind of last block."""
    for tail in _tails(block):
        codes = _image(rng, block + tail, 2, 1, dtype)
        yield resize_case(codes, (height, 1), Rule(mode, half_pixel=True))


def _exact(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    """Weights of few bits, which give many ties."""
    for dtype in DTYPES:
        for channels, width in _lines(rng, kernel.kr):
            size = pick(rng, [3, 5, 9]), 8 * (width - 1) + 1
            rule = Rule(pick(rng, ["bilinear", "bilinear_tflite"]), align_corners=True)
            yield resize_case(_image(rng, channels, 3, width, dtype), size, rule)
        yield from _columns(rng, kernel.kr, dtype, 4, "bilinear")
        extreme = random_image(rng, (2, 15, 2, 2), dtype, extreme=True).codes
        yield resize_case(extreme, (4, 64), Rule("bilinear", half_pixel=True))
        codes = _image(rng, LARGE, 2, 2, dtype)
        yield large(resize_case(codes, (1, 1), Rule("bilinear", half_pixel=True)))


def _inexact(
    mode: str, dtypes: Sequence[np.dtype[Any]], rng: Rng, kernel: KernelInfo
) -> Iterator[Case]:
    for dtype in dtypes:
        for channels, width in _lines(rng, kernel.kr):
            size = pick(rng, [7, 11]), between(rng, 1, 8 * width)
            yield resize_case(_image(rng, channels, 3, width, dtype), size, _any_rule(rng, mode))
        yield from _columns(rng, kernel.kr, dtype, 5, mode)
        # Sixths and halves make ties, and near ties that floats round either way.
        yield resize_case(_image(rng, 40, 2, 3, dtype), (7, 13), Rule(mode, align_corners=True))
        extreme = random_image(rng, (2, 15, 2, 2), dtype, extreme=True).codes
        yield resize_case(extreme, (7, 9), Rule(mode, half_pixel=True))
        codes = _image(rng, LARGE, 2, 1, dtype)
        yield large(resize_case(codes, (5, 1), Rule(mode, half_pixel=True)))


def _any_resize(rng: Rng) -> Iterator[Case]:
    for mode, dtype in product(_REFERENCES, DTYPES):
        codes = _image(rng, pick(rng, [1, 3, 21]), 5, 17, dtype)
        for size in (10, 34), (between(rng, 1, 12), between(rng, 1, 40)):
            yield resize_case(codes, size, _any_rule(rng, mode))
    floats = (rng.normal(size=(1, 3, 4, 5)) * 2.0**-126).astype(np.float32)  # many are denormal
    options = {"axes": (2, 3), "align_corners": False, "half_pixel": True}
    yield Case(
        "bilinear resize of float32",
        lambda: run_node("resize_bilinear", "float32", floats, np.array([7, 23]), **options),
        reference.tflite_bilinear(floats, (7, 23), half_pixel=True),
    )


KERNEL_SUITES: dict[str, KernelSuite] = {
    "pick": _pick,
    "shuffle": _shuffle,
    "blend_across": _exact,
    "blend_down": _exact,
    "blend_down_wide": partial(_inexact, "bilinear", DTYPES),
    "blend_floats": partial(_inexact, "bilinear_tflite", DTYPES[:1]),
}
OPERATOR_SUITES: dict[str, OperatorSuite] = {"resize": _any_resize}
