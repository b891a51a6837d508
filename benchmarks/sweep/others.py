"""The sweep's operators that have no weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from onnx import NodeProto, helper, numpy_helper
from torch.nn import functional

import qkern
from qkern._backends.backend import Array
from qkern._reference import basics, elementwise, moving, pooling
from qkern._reference import resize as resize_reference
from qkern._reference import softmax as softmax_reference

from .case import (
    SCALE,
    ZERO_POINT,
    Case,
    Problem,
    Rng,
    Sizes,
    described,
    operand,
    random_tensor,
    spelled,
)

_OUTPUT = 0.05, 120
_SCORE_SCALE, _SCORE_SPREAD = 0.1, 30


def _pool_problem(
    x: qkern.QTensor, function: str, windows: list[pooling.Windows], *arguments: Any
) -> Problem:
    rows, columns = windows

    def reference() -> Array:
        if function == "max_pool2d":
            return pooling.max_pool(x.codes, rows, columns)[0]
        return pooling.average_pool(operand(x), rows, columns, True, x.scale, x.zero_point)

    return Problem(
        partial(getattr(qkern, function), x, *arguments),
        lambda real: getattr(functional, function)(real, *arguments),
        [x],
        reference,
        math.prod(x.shape[:2]) * rows.taps.size * columns.taps.size,
    )


def pool(kind: str, shape: Sizes, window: Sizes, stride: int, first: bool = False) -> Case:
    """A window that overlaps the next is padded by half its size."""
    pads = tuple(size // 2 * (size > stride) for size in window)

    def make(rng: Rng) -> Problem:
        windows = [
            pooling.sliding_windows(size, taps, stride, (pad, pad), 1, False)
            for size, taps, pad in zip(shape[2:], window, pads, strict=True)
        ]
        x = random_tensor(rng, shape, first)
        return _pool_problem(x, f"{kind}_pool2d", windows, window, stride, pads)

    return Case(f"{kind} pool {spelled(window)}/{stride}, {described(shape, first)}", make)


def adaptive(shape: Sizes, size: int, first: bool = False) -> Case:
    def make(rng: Rng) -> Problem:
        windows = [pooling.adaptive_windows(old, size) for old in shape[2:]]
        return _pool_problem(random_tensor(rng, shape, first), "adaptive_avg_pool2d", windows, size)

    kind = "global average" if size == 1 else f"adaptive average to {size}x{size}"
    return Case(f"{kind}, {described(shape, first)}", make)


def _run_of(x: Array, nodes: Sequence[NodeProto], **constants: Array) -> Callable[[], Array]:
    """Runs a model of these nodes, from `x` to `y`."""
    source = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    values = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    result = helper.make_empty_tensor_value_info("y")
    graph = helper.make_graph(nodes, "sweep", [source], [result], values)
    model = qkern.load(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]))
    return lambda: model.run(x)[0]


def transpose(shape: Sizes, order: Sizes, dtype: str = "uint8") -> Case:
    """A model whose only node is a Transpose."""

    def make(rng: Rng) -> Problem:
        x = random_tensor(rng, shape).codes.astype(dtype)
        return Problem(
            _run_of(x, [helper.make_node("Transpose", ["x"], ["y"], perm=order)]),
            lambda real: real.permute(order).contiguous(),
            [x.astype(np.float32)],
            partial(x.transpose, order),
            either_format=False,
        )

    return Case(f"transpose {spelled(shape)} of {dtype} to {''.join(map(str, order))}", make)


def mean(shape: Sizes, axis: int) -> Case:
    """A model, since no public function reduces along an axis."""

    def make(rng: Rng) -> Problem:
        x = random_tensor(rng, shape)
        nodes = [
            helper.make_node("DequantizeLinear", ["x", "scale", "zero"], ["real"]),
            helper.make_node("ReduceMean", ["real"], ["mean"], axes=[axis], keepdims=0),
            helper.make_node("QuantizeLinear", ["mean", "scale", "zero"], ["y"]),
        ]
        scale, zero = np.array(SCALE, np.float32), np.array(ZERO_POINT, np.uint8)

        def reference() -> Array:
            rows = np.moveaxis(x.codes, axis, -1)
            windows = pooling.adaptive_windows(1, 1), pooling.adaptive_windows(shape[axis], 1)
            source = rows.reshape(1, -1, 1, shape[axis]), x.scale, ZERO_POINT
            means = pooling.average_pool(source, *windows, True, x.scale, ZERO_POINT)
            return means.reshape(rows.shape[:-1])

        return Problem(
            _run_of(x.codes, nodes, scale=scale, zero=zero),
            partial(torch.mean, dim=axis),
            [x],
            reference,
            result=lambda codes: qkern.QTensor(codes, SCALE, ZERO_POINT),
        )

    return Case(f"mean along {axis}, {spelled(shape)}", make)


def largest(shape: Sizes, axis: int, index: bool = False) -> Case:
    """A model that gives the largest code along an axis, or its index."""

    def make(rng: Rng) -> Problem:
        x = random_tensor(rng, shape).codes
        along: dict[str, Any] = {"axis": axis} if index else {"axes": [axis]}
        node = helper.make_node("ArgMax" if index else "ReduceMax", "x", "y", keepdims=0, **along)
        return Problem(
            _run_of(x, [node]),
            partial(torch.argmax if index else torch.amax, dim=axis),
            [x.astype(np.float32)],
            lambda: np.asarray(x.argmax(axis) if index else x.max(axis)),
        )

    return Case(f"{'arg max' if index else 'maximum'} along {axis}, {spelled(shape)}", make)


def softmax(shape: Sizes, axis: int, first: bool = True) -> Case:
    def make(rng: Rng) -> Problem:
        codes = random_tensor(rng, shape, first).codes
        codes[...] = rng.normal(ZERO_POINT, _SCORE_SPREAD, shape).clip(0, 255)
        x = qkern.QTensor(codes, _SCORE_SCALE, ZERO_POINT)
        return Problem(
            partial(qkern.softmax, x, axis),
            partial(torch.softmax, dim=axis),
            [x],
            partial(softmax_reference.softmax, codes, axis, x.scale),
        )

    return Case(f"softmax along {axis}, {described(shape, first and len(shape) == 4)}", make)


def resize(mode: str, shape: Sizes, size: Sizes, first: bool = False) -> Case:
    def make(rng: Rng) -> Problem:
        x = random_tensor(rng, shape, first)
        return Problem(
            partial(qkern.interpolate, x, size, mode=mode),
            partial(functional.interpolate, size=size, mode=mode),
            [x],
            partial(getattr(resize_reference, mode), x.codes, size, half_pixel=mode == "bilinear"),
        )

    return Case(f"resize, {mode} to {spelled(size)}, {described(shape, first)}", make)


def pad(mode: str, shape: Sizes, amounts: Sizes, first: bool = False) -> Case:
    def make(rng: Rng) -> Problem:
        x = random_tensor(rng, shape, first)
        return Problem(
            partial(qkern.pad, x, amounts, mode),
            partial(functional.pad, pad=amounts, mode=mode),
            [x],
            partial(moving.pad, operand(x), amounts, mode, 0.0),
        )

    return Case(f"pad, {mode} by {' '.join(map(str, amounts))}, {described(shape, first)}", make)


def concat(count: int, shape: Sizes, axis: int, rescaled: bool = False) -> Case:
    def make(rng: Rng) -> Problem:
        parts = [random_tensor(rng, shape, first=False) for _ in range(count)]
        output = _OUTPUT if rescaled else (parts[0].scale, ZERO_POINT)
        return Problem(
            partial(qkern.concat, parts, axis, *output),
            lambda *reals: torch.cat(reals, axis),
            parts,
            partial(moving.concat, [*map(operand, parts)], axis, *output),
        )

    return Case(f"concat {count} of {spelled(shape)} along {axis}" + ", rescaled" * rescaled, make)


def binary(function: str, a_shape: Sizes, b_shape: Sizes, first: bool = False) -> Case:
    def make(rng: Rng) -> Problem:
        a, b = (random_tensor(rng, shape, first) for shape in (a_shape, b_shape))
        return Problem(
            partial(getattr(qkern, function), a, b, *_OUTPUT),
            getattr(torch, function),
            [a, b],
            partial(getattr(elementwise, function), operand(a), operand(b), *_OUTPUT),
        )

    return Case(f"{function} {spelled(a_shape)} and {described(b_shape, first)}", make)


def activation(name: str, shape: Sizes) -> Case:
    def make(rng: Rng) -> Problem:
        x = random_tensor(rng, shape)
        return Problem(
            partial(getattr(qkern, name), x, *_OUTPUT),
            getattr(functional, name),
            [x],
            partial(elementwise.activation, name, operand(x), *_OUTPUT),
        )

    return Case(f"{name} {spelled(shape)}", make)


def _scales(rng: Rng, shape: Sizes, axis: int | None) -> tuple[Array, Any]:
    """As they broadcast, and as qkern takes them."""
    sizes = [size if i == axis else 1 for i, size in enumerate(shape)]
    scales = rng.uniform(SCALE, 2 * SCALE, sizes).astype(np.float32)
    return scales, scales.item() if axis is None else scales.ravel()


def quantize(shape: Sizes, axis: int | None = None) -> Case:
    """No float operator does this, so the peer is the division that it starts with."""

    def make(rng: Rng) -> Problem:
        x, (scales, scale) = rng.standard_normal(shape, np.float32), _scales(rng, shape, axis)
        return Problem(
            partial(qkern.quantize, x, scale, ZERO_POINT, axis=axis),
            torch.div,
            [x, scales],
            partial(basics.quantize, x, scales, ZERO_POINT, np.uint8),
            result=lambda y: qkern.QTensor(y.codes, 1.0, ZERO_POINT),
        )

    return Case(f"quantize {spelled(shape)}" + f" along {axis}" * (axis is not None), make)


def dequantize(shape: Sizes, axis: int | None = None) -> Case:
    """The peer is the multiplication that it ends with."""

    def make(rng: Rng) -> Problem:
        codes, (scales, scale) = random_tensor(rng, shape).codes, _scales(rng, shape, axis)
        return Problem(
            qkern.QTensor(codes, scale, ZERO_POINT, axis).dequantize,
            torch.mul,
            [codes.astype(np.float32) - ZERO_POINT, scales],
            partial(basics.dequantize, codes, scales, ZERO_POINT),
        )

    return Case(f"dequantize {spelled(shape)}" + f" along {axis}" * (axis is not None), make)


CASES = (
    adaptive((1, 3, 1024, 1024), 1, first=True),
    adaptive((1, 3, 1024, 1024), 1),
    adaptive((8, 2048, 7, 7), 1, first=True),
    adaptive((1, 64, 112, 112), 1, first=True),
    adaptive((1, 64, 112, 112), 1),
    adaptive((1, 3, 500, 500), 7, first=True),
    adaptive((1, 3, 300, 300), 224),
    adaptive((1, 512, 10, 10), 24),
    pool("avg", (1, 1, 1024, 1024), (2, 2), 2),
    pool("avg", (1, 3, 512, 512), (64, 64), 64, first=True),
    pool("avg", (1, 16, 64, 64), (31, 31), 1),
    pool("avg", (1, 9, 128, 128), (3, 3), 1),
    pool("max", (1, 64, 112, 112), (3, 3), 2, first=True),
    pool("max", (1, 3, 512, 512), (2, 2), 2),
    pool("max", (1, 256, 20, 20), (13, 13), 1),
    pool("max", (1, 1, 128, 128), (31, 31), 1),
    pool("max", (1, 2, 1024, 1024), (1024, 1024), 1024, first=True),
    pool("max", (1, 1, 1, 500000), (1, 9), 4),
    pool("max", (1024, 16, 4, 4), (2, 2), 2, first=True),
    mean((8, 384, 768), 1),
    mean((8, 384, 768), 2),
    mean((300000, 3), 1),
    mean((300000, 3), 0),
    mean((4, 500000), 1),
    largest((8400, 80), 1),
    largest((3072, 768), 1),
    largest((80, 8400), 0),
    largest((4, 500000), 1),
    largest((200000, 5), 0),
    largest((16, 50257), 1, index=True),
    largest((21, 65536), 0, index=True),
    largest((200000, 2), 1, index=True),
    largest((1000, 1000), 0, index=True),
    transpose((2048, 2048), (1, 0)),
    transpose((1, 3, 1024, 1024), (0, 2, 3, 1)),
    transpose((1, 1024, 1024, 3), (0, 3, 1, 2)),
    transpose((128, 128, 128), (2, 1, 0)),
    transpose((1, 3, 2, 2, 256, 256), (0, 1, 4, 2, 5, 3)),
    transpose((50000, 4, 4), (0, 2, 1)),
    transpose((1, 84, 8400), (0, 2, 1), "float32"),
    transpose((1, 512, 512, 3), (0, 3, 1, 2), "float32"),
    transpose((8, 128, 12, 64), (0, 2, 1, 3), "float32"),
    softmax((128, 32000), 1),
    softmax((1, 250000), 1),
    softmax((256, 1000), 1),
    softmax((12, 197, 197), 2),
    softmax((200000, 2), 1),
    softmax((50000, 10), 1),
    softmax((16, 512, 64), 1),
    softmax((8400, 16, 4), 1),
    softmax((1, 21, 128, 128), 1),
    resize("nearest", (1, 3, 256, 256), (512, 512), first=True),
    resize("nearest", (1, 3, 1080, 1920), (224, 224)),
    resize("nearest", (64, 64, 4, 4), (8, 8), first=True),
    resize("bilinear", (1, 21, 64, 64), (256, 256), first=True),
    resize("bilinear", (1, 3, 1080, 1920), (224, 224)),
    resize("bilinear", (1, 1, 1000, 1000), (333, 333)),
    resize("bilinear", (1, 256, 1, 1), (65, 65)),
    resize("bilinear", (16, 256, 7, 7), (10, 10), first=True),
    pad("constant", (1, 3, 512, 512), (0, 0, 0, 0, 0, 1)),
    pad("constant", (64, 256, 4, 4), (1, 1, 1, 1), first=True),
    pad("reflect", (1, 3, 256, 256), (100, 100, 100, 100)),
    pad("reflect", (16, 256, 7, 7), (3, 3, 3, 3), first=True),
    pad("replicate", (1, 1, 100000, 2), (2, 2, 0, 0)),
    concat(3, (1, 1, 512, 512), 1),
    concat(2, (1, 3, 256, 256), 1),
    concat(2, (1, 3, 256, 256), 1, rescaled=True),
    concat(32, (1, 12, 56, 56), 1, rescaled=True),
    binary("add", (1, 3, 512, 512), (1, 3, 1, 1)),
    binary("add", (1, 3, 512, 512), (1, 1, 512, 512)),
    binary("add", (1, 1, 1000, 1), (1, 1, 1, 1000)),
    binary("add", (64, 64, 49, 2), (64, 1, 49, 1), first=True),
    binary("mul", (8, 960, 7, 7), (8, 960, 1, 1), first=True),
    binary("mul", (1, 24, 128, 128), (1, 1, 128, 128)),
    binary("mul", (1, 64, 112, 112), (1, 1, 1, 1)),
    activation("hardswish", (1, 16, 112, 113)),
    activation("gelu", (197, 3071)),
    quantize((1, 3, 512, 512)),
    quantize((250000, 3), 1),
    quantize((50000, 9), 0),
    quantize((64, 512, 3, 3), 1),
    dequantize((1, 3, 512, 512)),
    dequantize((250000, 3), 1),
    dequantize((50000, 9), 0),
    dequantize((1000, 1001), 0),
)
