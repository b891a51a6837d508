"""Products of two tensors. All but the thin ones pack for the GEMM's kernels."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..._build.abi import CONSTANTS
from ..._ops.layer import ROUNDINGS
from ..._ops.matmul import matmul
from ..._ops.tensor import QTensor
from ..._reference import matmul as reference
from ..._reference.fixed_point import Operand
from ..case import (
    Case,
    KernelInfo,
    KernelSuite,
    OperatorSuite,
    Rng,
    between,
    pick,
    random_codes,
    random_tensor,
)
from ..large import LARGE, large
from ..one_node import run_node
from ..steps import run_step


def _operand(x: QTensor) -> Operand:
    return x.codes, x.scale, x.zero_point


def _text(a: QTensor, b: QTensor) -> str:
    return " @ ".join(
        f"{x.dtype}{list(x.shape)} with strides {x.codes.strides} and zero point {x.zero_point}"
        for x in (a, b)
    )


def codes_case(rng: Rng, a: QTensor, b: QTensor, rounding: str, multiplier: float = 0) -> Case:
    """Unless a multiplier is given, the results spread over the codes."""
    largest = np.abs(reference.sums(_operand(a), _operand(b))).max(initial=1)
    scale = float(np.float32(a.scale * b.scale / (multiplier or rng.uniform(60, 200) / largest)))
    zero_point = int(random_codes(rng, (), a.dtype))
    bounds = pick(rng, [(-math.inf, math.inf)] * 3 + [(0, math.inf), (-20.3 * scale, 50 * scale)])
    return Case(
        f"{_text(a, b)}, to scale {scale} and zero point {zero_point} in {bounds}, as {rounding}",
        lambda: matmul(a, b, scale, zero_point, activation=bounds, rounding=rounding).codes,
        reference.matmul(_operand(a), _operand(b), a.dtype, scale, zero_point, bounds, rounding),
    )


def sums_case(a: QTensor, b: QTensor) -> Case:
    inputs = _operand(a)[1:], _operand(b)[1:]
    attributes = {"inputs": inputs, "output": None, "bounds": None, "rounding": "onnx"}
    return Case(
        f"the sums of {_text(a, b)}",
        lambda: run_node("matmul_codes", np.int32, a.codes, b.codes, **attributes),
        reference.sums(_operand(a), _operand(b)).astype(np.int32),
    )


def in_any_order(rng: Rng, shape: Sequence[int], extreme: bool = False) -> QTensor:
    """Some have the zero points that spare the sums of rows or of columns."""
    order = rng.permutation(len(shape))
    x = random_tensor(rng, [shape[axis] for axis in order], extreme=extreme)
    least = int(np.iinfo(x.dtype).min)
    zero_point = pick(rng, [x.zero_point, x.zero_point, least, least + 128])
    return QTensor(x.codes.transpose(np.argsort(order)), x.scale, zero_point)


def _matmul(rng: Rng) -> Iterator[Case]:
    # Between them, these widths suit each of a target's layouts best.
    for number, columns in enumerate([1, 7, 16, 24, 32, 45, 64, 80, 131] * 2):
        rows, depth = between(rng, 1, 20), between(rng, 1, pick(rng, [8, 70]))
        batches = pick(rng, [((), ()), ((2,), (2,)), ((2, 1), (3,)), ((3,), ())])
        a = in_any_order(rng, (*batches[0], rows, depth), number % 4 == 3)
        b = in_any_order(rng, (*batches[1], depth, columns), number % 4 == 3)
        yield codes_case(rng, a, b, pick(rng, list(ROUNDINGS))) if number % 2 else sums_case(a, b)
    # The largest sums, of the weights with which kernels that sum pairs would wrap.
    lowest = np.full((2, CONSTANTS["QK_DEEPEST_PRODUCT"]), -128, np.int8)
    a, b = QTensor(lowest, 1, 127), QTensor(lowest.T, 1, 127)
    yield sums_case(a, b)
    yield codes_case(rng, a, b, "tflite")
    # Such a multiplier could take a sum out of int32, though these sums are small.
    a, b = (QTensor(rng.integers(-1, 2, s).astype(np.int8), 1, 0) for s in [(7, 9000), (9000, 5)])
    yield codes_case(rng, a, b, "tflite", multiplier=4.3)


def _turned(x: QTensor) -> QTensor:
    return QTensor(x.codes.swapaxes(-1, -2), x.scale, x.zero_point)


def _step_case(a: QTensor, b: QTensor) -> Case:
    """The sums of two dense matrices, with no program, which a kernel's suite may not run."""
    expected = reference.sums(_operand(a), _operand(b)).astype(np.int32)
    (rows, depth), columns = a.shape, b.shape[1]
    (a_row, a_depth), (b_depth, b_column) = a.codes.strides, b.codes.strides
    sources = [(x.codes.ravel("K").reshape(1, 1, 1, -1), x.scale, x.zero_point) for x in (a, b)]
    params = {
        "rows": {"size": rows, "y": 4 * columns, "x": a_row},
        "columns": {"size": columns, "y": 4, "other": b_column},
        "depth": {"size": depth, "x": a_depth, "other": b_depth},
    }
    y = expected[None, None], 1, 0
    return Case(
        f"the sums of {_text(a, b)}",
        lambda: run_step("matmul", y, sources, "qk_matmul_step", **params)[0, 0],
        expected,
    )


def _either(rng: Rng, a: QTensor, b: QTensor) -> Iterator[Case]:
    if a.codes.ndim == 2:
        yield _step_case(a, b)
    yield codes_case(rng, a, b, pick(rng, list(ROUNDINGS)))


def _farthest(shape: Sequence[int]) -> QTensor:
    return QTensor(np.full(shape, -128, np.int8), 1, 127)


def _dot_lines(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    """The results lie along the columns, the rows and the batches."""
    block, deepest = kernel.kr, CONSTANTS["QK_DEEPEST_PRODUCT"]
    for depth in block, block + 1, 2 * block - 1, 2 * block, between(rng, 3, 6) * block + 5:
        count, rows = between(rng, 2, 40), between(rng, 1, 4)
        for a, b in [((rows,), (count,)), ((count,), (1,)), ((count, 1), (count, 1))]:
            left, right = (random_tensor(rng, (*outer, depth)) for outer in (a, b))
            yield from _either(rng, left, _turned(right))
    yield _step_case(_farthest((1, deepest)), _turned(_farthest((2, deepest))))
    yield large(_step_case(random_tensor(rng, (1, 3000)), _turned(random_tensor(rng, (2, 3000)))))
    yield large(_step_case(random_tensor(rng, (2, 3000)), random_tensor(rng, (3000, 1))))
    yield large(_step_case(random_tensor(rng, (2500, block)), random_tensor(rng, (block, 1))))


def _weigh_lines(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    """The matrix is the second operand, and then the first."""
    block, deepest = kernel.kr, CONSTANTS["QK_DEEPEST_PRODUCT"]
    for size in block, block + 1, 2 * block - 1, 3 * block, 1025:
        depth = between(rng, 2, pick(rng, [9, 150]))
        matrix = random_tensor(rng, (depth, size))
        yield from _either(rng, random_tensor(rng, (between(rng, 1, 4), depth)), matrix)
        yield from _either(rng, _turned(matrix), random_tensor(rng, (depth, 1)))
    yield large(_step_case(_farthest((1, deepest)), _farthest((deepest, block))))
    yield large(_step_case(random_tensor(rng, (1, 2)), random_tensor(rng, (2, LARGE))))


KERNEL_SUITES: dict[str, KernelSuite] = {"dot_lines": _dot_lines, "weigh_lines": _weigh_lines}
OPERATOR_SUITES: dict[str, OperatorSuite] = {"matmul": _matmul}
