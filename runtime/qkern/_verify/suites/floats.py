"""The operators from floats to floats.

ARMv7 leaves a call that meets a denormal to plain C. So denormals have cases of their own, and the
others have none, which makes their results the kernel's.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..._backends.backend import Array
from ..._build.abi import CONSTANTS
from ..._reference import floats as reference
from ..case import Case, KernelInfo, KernelSuite, OperatorSuite, Rng, between, pick
from ..large import LARGE, large
from ..one_node import run_node
from ..steps import run_step

F = np.float32
_FUNCTIONS = "add", "subtract", "multiply", "divide", "minimum", "maximum"
# Both zeros and infinities, and NaNs of either sign: quiet, signalling, and with payloads.
_SPECIALS = np.array(
    [0, 1 << 31, 0x7F800000, 0xFF800000, 0x7FC00000, 0xFFC00000, 0x7F800001, 0xFFC12345], np.uint32
).view(F)


def _ordinary(rng: Rng, *shape: int, spread: float = 2) -> Array:
    return (rng.standard_normal(shape) * spread).astype(F)


def _special(rng: Rng, *shape: int, share: float = 0.6) -> Array:
    x, chosen = _ordinary(rng, *shape), rng.random(shape) < share
    x.view(np.uint32)[chosen] = rng.choice(_SPECIALS.view(np.uint32), chosen.sum())
    return x


def _tiny(rng: Rng, *shape: int) -> Array:
    """Denormals, and floats whose products or differences are."""
    return (rng.standard_normal(shape) * 2.0 ** pick(rng, [-126, -130, -66])).astype(F)


_Maker = Callable[..., Array]
_KINDS: dict[str, _Maker] = {"ordinary": _ordinary, "special": _special, "tiny": _tiny}


def _step_case(
    description: str,
    kind: str,
    expected: Array,
    sources: Sequence[Array],
    /,
    *struct: str,
    **params: Any,
) -> Case:
    y, *inputs = ((x.reshape(1, 1, 1, -1), 1.0, 0) for x in (expected, *sources))
    return Case(
        description,
        lambda: run_step(kind, y, inputs, *struct, **params).reshape(expected.shape),
        expected,
    )


# ---- Elementwise ----


def _arrays(rng: Rng, block: int) -> Iterator[tuple[str, Callable[[], Array]]]:
    for size in 1, block, 3 * block, 2 * block + between(rng, 1, block):
        yield f"{size} floats", partial(_ordinary, rng, size)
    yield "special floats", partial(_special, rng, 1024)
    yield "tiny floats", partial(_tiny, rng, 2 * block + 1)


def _arithmetic(function: str, rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    def case(what: str, a: Array, b: Array) -> Case:
        expected, number = reference.arithmetic(function, a, b), f"QK_FUNCTION_{function.upper()}"
        about = f"{function} of {what}", "arithmetic", expected, [a, b], "qk_arithmetic_step"
        return _step_case(*about, function=CONSTANTS[number])

    for what, make in _arrays(rng, kernel.kr):
        yield case(what, make(), make())
    yield large(case("many floats", _ordinary(rng, LARGE), _ordinary(rng, LARGE)))


def _wide_arrays(rng: Rng, block: int) -> Iterator[tuple[str, Array]]:
    yield from ((what, make()) for what, make in _arrays(rng, block))
    yield "floats from -7 to 7", np.linspace(-7, 7, 2001, dtype=F)
    yield "huge floats", np.repeat(np.array([-3e38, -200, -95, 95, 200, 3e38], F), block)


def _gelu(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    for what, x in _wide_arrays(rng, kernel.kr):
        yield _step_case(f"GELU of {what}", "gelu", reference.gelu(x), [x])


def _sigmoid(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    for number, (what, x) in enumerate(_wide_arrays(rng, kernel.kr)):
        for linear, cubic in [(1, 0), (1.5957691, 0.07135481)][: 2 if number % 2 else 1]:
            about = f"sigmoid of {what}", "sigmoid", reference.sigmoid(x, linear, cubic), [x]
            yield _step_case(*about, "qk_sigmoid_step", linear=linear, cubic=cubic)


# ---- Along rows ----


def _rows(rng: Rng) -> Iterator[tuple[str, Array]]:
    for size in 1, between(rng, 2, 15), 16, 32, 48, 64, 112, between(rng, 130, 200), 384:
        yield f"rows of {size}", _ordinary(rng, between(rng, 2, 5), size) + F(3)
    yield "special rows", _special(rng, 40, 80, share=0.01)
    yield "tiny rows", _tiny(rng, 3, 33)


def _softmax(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    peaks = np.eye(96, dtype=F) * 1000 - 2000  # the highest score is at each place in turn
    gaps = np.linspace(0, -110, 304, dtype=F)[None]
    for what, x in *_rows(rng), ("peaks", peaks), ("scores whose shares are denormal", gaps):
        about = f"softmax of {what}", "softmax_floats", reference.softmax(x), [x]
        yield _step_case(*about, "qk_rows_step", rows=len(x), size=x.shape[1])
    yield from _attention_steps(rng)


def _layer_norm(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    for what, x in _rows(rng):
        epsilon = pick(rng, [1e-12, 1e-5, 0.5])
        gain, offset = _ordinary(rng, 2, x.shape[1])
        expected = reference.layer_norm(x, gain, offset, epsilon)
        about = f"layer norm of {what}", "layer_norm", expected, [x, gain, offset], "qk_rows_step"
        yield _step_case(*about, rows=len(x), size=x.shape[1], epsilon=epsilon)


# ---- Matrices ----


def _strides(**matrices: Array) -> dict[str, Any]:
    """Of views with one axis for the batch."""
    return {
        name: {
            "batches": [0, x.strides[0] * (len(x) > 1)],
            "row": x.strides[1] * (x.shape[1] > 1),
            "column": x.strides[2],
        }
        for name, x in matrices.items()
    }


def _product_case(
    rng: Rng, make: _Maker, rows: int, depth: int, columns: int, transposed_share: float = 0.5
) -> Case:
    batch, is_transposed = between(rng, 1, 2), rng.random() < transposed_share
    a = make(rng, batch, rows, depth)
    stored = make(rng, batch, *(depth, columns)[:: -1 if is_transposed else 1])
    b = stored.swapaxes(1, 2) if is_transposed else stored
    y = np.ascontiguousarray(reference.matmul(a, b))
    sizes: dict[str, Any] = {
        "batches": [1, batch],
        "rows": rows,
        "depth": depth,
        "columns": columns,
    }
    about = f"{list(a.shape)} @ {list(b.shape)}", "multiply_matrices", y, [a, stored]
    return _step_case(*about, "qk_multiply_matrices_step", **sizes, **_strides(y=y, a=a, b=b))


def _products(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    mr, nr = kernel.mr, kernel.nr
    for rows in range(1, mr + 1):
        yield _product_case(rng, _ordinary, rows, between(rng, 1, 9), 2 * nr)
    for columns in sorted({1, 2, 3, 4, 8, nr // 2, nr - 1, nr + 1, between(rng, 1, 3 * nr)}):
        yield _product_case(rng, _ordinary, between(rng, mr, 2 * mr), between(rng, 1, 9), columns)
    yield _product_case(rng, _ordinary, mr + 1, 300, nr + 3)
    for make in partial(_special, share=0.2), _special, _tiny, _tiny:
        yield _product_case(rng, make, 2 * mr, 2, 2 * nr)


def _transpositions(rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    """A product packs its second operand so."""
    for depth, columns in (kernel.nr, kernel.mr), (3 * kernel.nr, 32), (2 * kernel.nr + 1, 39):
        yield _product_case(rng, _ordinary, 2, depth, columns, transposed_share=1)


def _attention_operands(rng: Rng) -> Iterator[tuple[list[Array], float, Array | None, bool]]:
    """With no mask, one row for all queries, and a row for each, of which one hides every key."""
    for keys, mask_rows, zeroes_nans in (21, 0, 0), (48, 1, 0), (5, 11, 0), (80, 11, 1):
        shapes = (11, 8), (8, keys), (keys, 12)
        mask = None
        if mask_rows:
            hidden = rng.random((1, mask_rows, keys)) < 0.3
            mask = np.where(hidden, F(pick(rng, [-np.inf, -3.4e38])), _ordinary(rng, *hidden.shape))
            mask[0, 1:2] = -np.inf
        operands = [_ordinary(rng, 2, *shape, spread=1) for shape in shapes]
        yield operands, float(F(rng.uniform(0.2, 0.5))), mask, bool(zeroes_nans)


def _attention_steps(rng: Rng) -> Iterator[Case]:
    for (q, k, v), scale, mask, zeroes_nans in _attention_operands(rng):
        y = reference.attention(q, k, v, scale, mask, zeroes_nans)
        sources = {"q": q, "k": k, "v": v} | ({} if mask is None else {"mask": mask})
        yield _step_case(
            f"attention to {len(v[0])} keys",
            "attention",
            y,
            list(sources.values()),
            "qk_attention_step",
            **_strides(y=y, **sources),
            batches=[1, len(q)],
            **dict(
                zip(
                    ("queries", "depth", "keys", "value_depth"),
                    q.shape[1:] + v.shape[1:],
                    strict=True,
                )
            ),
            scale=scale,
            has_mask=mask is not None,
            zeroes_nans=zeroes_nans,
        )


def _any_product(rng: Rng) -> Iterator[Case]:
    for name, make in _KINDS.items():
        a, b = make(rng, 2, 1, 9, 5), make(rng, 3, 37, 5).swapaxes(1, 2)
        yield Case(
            f"matmul of {name} floats", partial(run_node, "matmul", F, a, b), reference.matmul(a, b)
        )


def _dynamic_quantizing(rng: Rng) -> Iterator[Case]:
    """ONNX's formula, with scales from a denormal to an infinite one."""
    for spread in 1, 2.0**-130, 0, 8e37:
        x = _ordinary(rng, 3, between(rng, 30, 90), spread=1).clip(-3, 4) * F(spread)
        codes, chosen = reference.quantize_dynamically(x)
        yield _step_case(f"a scale for a spread of {spread}", "choose_quantization", chosen, [x])
        yield _step_case(f"codes for a spread of {spread}", "quantize_by", codes, [x, chosen])
        weights = rng.integers(-128, 128, (19, x.shape[1]), np.int8)
        scales, bias = abs(_ordinary(rng, 19)) + F(0.1), _ordinary(rng, 19) * F(spread > 1e-9)
        filters: dict[str, Any] = {"weights": weights, "scales": scales}
        filters |= {"zero_points": np.zeros(19, np.int32)}
        filters |= {"bias": bias, "rounding": "onnx", "groups": 1}
        yield Case(
            f"a layer for a spread of {spread}",
            partial(run_node, "dynamic_layer", F, codes, chosen, filters=filters),
            reference.dynamic_layer(codes, chosen, weights, scales, bias),
        )


KERNEL_SUITES: dict[str, KernelSuite] = {
    **{f"float_{function}": partial(_arithmetic, function) for function in _FUNCTIONS},
    "float_gelu": _gelu,
    "float_sigmoid": _sigmoid,
    "float_softmax": _softmax,
    "float_layer_norm": _layer_norm,
    "float_gemm": _products,
    "float_transpose": _transpositions,
}
OPERATOR_SUITES: dict[str, OperatorSuite] = {
    "float_matmul": _any_product,
    "attention": _attention_steps,
    "dynamic_onnx": _dynamic_quantizing,
}
