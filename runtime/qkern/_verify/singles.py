"""Cases for single kernels, which are called as a user calls them: through their folder's packers.

runtime/guest/singles.h describes the calls.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._backends.backend import Array, Call
from .._build.manifest import Description
from .._ops.context import current_backend
from .._reference import basics, elementwise, fixed_point
from .._reference import conv as reference
from .case import DTYPES, Case, Rng, between, pick, random_codes

_PANEL_LEAST = 16  # channels, and bytes of a pixel


class Weights(NamedTuple):
    codes: Array  # int8, as [n][taps][k]
    zero_points: Array
    bias: Array
    may_be_refused: bool = False

    @property
    def centered(self) -> Array:
        return reference.centered(self.codes, self.zero_points)


def random_weights(rng: Rng, shape: tuple[int, int, int], zero_points: bool) -> Weights:
    """Ones that every packer must take."""
    reach = 100 if zero_points else 127
    points = rng.integers(-27, 28, shape[0], np.int32) * zero_points
    bias = rng.integers(-9999, 10000, shape[0], np.int32)
    return Weights(rng.integers(-reach, reach + 1, shape, np.int8), points, bias)


def _hard_weights(rng: Rng, shape: tuple[int, int, int]) -> Iterator[Weights]:
    """Ones that a packer must refuse, unless its kernel gets them right."""
    plain = random_weights(rng, shape, False)._replace(may_be_refused=True)
    smallest = np.full(shape, -128, np.int8)
    yield plain._replace(codes=smallest)
    yield plain._replace(codes=smallest, zero_points=np.full(shape[0], 127, np.int32))
    yield plain._replace(codes=smallest, bias=np.full(shape[0], 2**31 - 1, np.int32))


def trial(
    function: str,
    struct: str,
    kernel: str,
    fields: Callable[[Call], dict[str, Any]],
    expected: Array,
    may_be_refused: bool = False,
) -> Array:
    """What it writes to `y`. Arrays among the fields become pointers."""
    call, y, refused = (
        current_backend().call(),
        np.empty_like(expected, order="C"),
        np.zeros(1, np.uint8),
    )
    values = {
        name: call.address(np.ascontiguousarray(value)) if isinstance(value, np.ndarray) else value
        for name, value in fields(call).items()
    }
    values["refused"] = call.address(refused, writes=True) if may_be_refused else 0
    arguments = call.struct(struct, y=call.address(y, writes=True), **values)
    call.run(function, kernel.encode() + b"\0", arguments)
    return expected if refused[0] else y


def code_output(rng: Rng, dtype: np.dtype[Any]) -> dict[str, int]:
    least = int(np.iinfo(dtype).min)
    low, high = pick(rng, [(0, 255), (between(rng, 0, 60), between(rng, 200, 255))])
    codes = {"zero_point": between(rng, 96, 160), "min": low, "max": high}
    return {name: least + code for name, code in codes.items()} | {"is_int8": least < 0}


def to_codes(steps: Array, output: Mapping[str, int]) -> Array:
    codes = np.clip(steps.astype(np.float64) + output["zero_point"], output["min"], output["max"])
    return np.asarray(codes.astype(np.int8 if output["is_int8"] else np.uint8))


def random_scales(rng: Rng, sums: Array) -> Array:
    """For each channel, on the last axis. They keep most codes in range."""
    return basics.f32(rng.uniform(20, 60, sums.shape[-1]) / max(200, np.abs(sums).mean()))


def _results(
    rng: Rng, writer: Description, sums: Array, dtype: np.dtype[Any]
) -> tuple[dict[str, Any], Array]:
    """The fields that turn these sums, which hold the bias, into results; and those results."""
    if writer.role.endswith("_i32"):
        return {}, sums.astype(np.int32)
    scales, output = random_scales(rng, sums), code_output(rng, dtype)
    if "fixed_point" in writer.traits:
        multipliers = scales.astype(np.float64)
        return {"multipliers": multipliers, **output}, to_codes(
            fixed_point.scale_by(sums, multipliers), output
        )
    return {"scales": scales, **output}, to_codes(np.rint(basics.f32(sums) * scales), output)


def layer_fields(weights: Weights, input_zero_point: int) -> dict[str, Any]:
    fields: dict[str, Any] = dict(zip(("n", "taps", "k"), weights.codes.shape, strict=True))
    if weights.zero_points.any():
        fields["weight_zero_points"] = weights.zero_points
    return fields | {
        "weights": weights.codes,
        "bias": weights.bias,
        "input_zero_point": input_zero_point,
    }


def gemm_fields(
    kernel: Description, x: Array, weights: Weights, zero_point: int, x_pixel: int
) -> tuple[dict[str, Any], Array]:
    """x is [taps][rows][k] unsigned codes. Also gives the sums, without the bias."""
    stored = np.pad(
        x ^ np.uint8(0x80 * ("signed_input" in kernel.traits)),
        [(0, 0), (0, 0), (0, x_pixel - x.shape[2])],
    )
    fields = layer_fields(weights, zero_point) | {
        "x": stored,
        "rows": x.shape[1],
        "x_pixel": x_pixel,
    }
    if weights.zero_points.any():
        fields["row_sums"] = np.resize(x.sum((0, 2), np.int32), max(kernel.mr, x.shape[1]))
    return fields, np.einsum("tmk,ntk->mn", x.astype(np.int64) - zero_point, weights.centered)


def _layer_case(
    kernel: Description, fields: dict[str, Any], expected: Array, weights: Weights
) -> Case:
    fields = fields | {"y_pixel": expected.shape[-1] * expected.itemsize}
    codes = weights.codes
    return Case(
        f"its packer, on {list(codes.shape)} weights from {codes.min()} to {codes.max()}",
        partial(
            trial,
            "qk_try_layer",
            "qk_layer_trial",
            kernel.name,
            lambda call: fields,
            expected,
            weights.may_be_refused,
        ),
        expected,
    )


def _product_case(
    rng: Rng,
    kernel: Description,
    chain: dict[str, Description],
    rows: int,
    weights: Weights,
    x_pixel: int,
    **more: Any,
) -> Case:
    _, taps, k = weights.codes.shape
    writer, multiplier = chain.get("writer", kernel), chain["multiplier"]
    x = random_codes(rng, (taps, rows, k), DTYPES[0])
    if weights.may_be_refused:  # the codes that are hardest on a sum
        x[:, ::2], x[:, 1::2] = 0, 255
    zero_point = 128 if weights.may_be_refused else between(rng, 0, 255)
    fields, sums = gemm_fields(multiplier, x, weights, zero_point, x_pixel)
    if writer.role.endswith("_f32"):
        scales, offsets = (
            random_scales(rng, sums),
            basics.f32(rng.standard_normal(len(weights.codes))),
        )
        row_scales = basics.f32(rng.uniform(0.5, 2, max(rows, multiplier.mr)))
        expected = basics.f32(sums) * (scales * row_scales[:rows, None]) + offsets
        fields |= {
            "bias": 0,
            "input_zero_point": 0,
            "scales": scales,
            "offsets": offsets,
            "gives_floats": True,
        }
        fields |= {
            "row_scales": row_scales,
            "row_zero_points": np.full(len(row_scales), zero_point, np.int32),
        }
    else:
        results, expected = _results(rng, writer, sums + weights.bias, pick(rng, DTYPES))
        fields |= results
    return _layer_case(
        kernel, fields | more | {job: other.name for job, other in chain.items()}, expected, weights
    )


def _gemm(
    most_taps: int, rng: Rng, kernel: Description, partners: list[Description]
) -> Iterator[Case]:
    shapes = [
        (between(rng, 1, 3 * kernel.nr), between(rng, 1, most_taps), k) for k in (1, 3, 16, 29, 70)
    ]
    plain = [random_weights(rng, shape, points) for shape in shapes for points in (False, True)]
    for weights in [*plain, *_hard_weights(rng, (kernel.nr + 1, most_taps, 32))]:
        x_pixel = max(weights.codes.shape[2], kernel.kr)
        yield _product_case(
            rng, kernel, {"multiplier": kernel}, between(rng, 1, kernel.mr), weights, x_pixel
        )


def _panel(rng: Rng, kernel: Description, partners: list[Description]) -> Iterator[Case]:
    feeder, other = partners
    multiplier, writer = (kernel, other) if kernel.mr else (other, kernel)
    chain, is_wide = (
        {"feeder": feeder, "multiplier": multiplier, "writer": writer},
        multiplier.role.endswith("_i16"),
    )
    shapes = [
        (_PANEL_LEAST + between(rng, 0, 40), between(rng, 1, 3), k) for k in (5, 16, 29, 70, 200)
    ]
    plain = [random_weights(rng, shape, i % 2 == 1) for i, shape in enumerate(shapes)]
    for weights in plain if not is_wide else []:  # a few are left large, and need repairs
        weights.codes[rng.random(weights.codes.shape) < 0.99] //= 5
        weights.zero_points[:] //= 3
    # Too few to be refused: pairs that would saturate, and then a chain that would wrap.
    heavy = random_weights(rng, (_PANEL_LEAST, 1, 96), False)._replace(may_be_refused=True)
    heavy.codes[:] = 0
    heavy.codes[0, 0, :2], heavy.codes[1, 0, :2], heavy.codes[2, 0, :12] = 127, -127, 60
    for weights in [*plain, heavy, *_hard_weights(rng, (_PANEL_LEAST, 1, 32))]:
        x_pixel = max(_PANEL_LEAST, weights.codes.shape[2] + -weights.codes.shape[2] % 4)
        yield _product_case(rng, kernel, chain, multiplier.mr, weights, x_pixel, is_wide=is_wide)


def _filter_cases(
    rng: Rng, kernel: Description, sizes: list[tuple[int, int]], stride: int, **more: Any
) -> Iterator[Case]:
    plain = [
        random_weights(rng, (kernel.nr, *size), points)
        for size in sizes
        for points in (False, True)
    ]
    for weights in [*plain, *_hard_weights(rng, (kernel.nr, *sizes[0]))]:
        dtype, (_, height, width) = pick(rng, DTYPES), weights.codes.shape
        shape, least = (
            (height + between(rng, 1, 3), width + between(rng, 0, 9), kernel.nr),
            np.iinfo(dtype).min,
        )
        x = (
            np.full(shape, least, dtype)
            if weights.may_be_refused
            else random_codes(rng, shape, dtype)
        )
        zero_point = 128 if weights.may_be_refused else between(rng, 0, 255)
        image = x.transpose(2, 0, 1)[None].astype(np.int64) - least - zero_point
        sums = reference.conv2d_sums(
            image, weights.centered[:, None], (1, stride), groups=kernel.nr
        )
        results, expected = _results(rng, kernel, sums[0].transpose(1, 2, 0) + weights.bias, dtype)
        fields = layer_fields(weights, zero_point) | results | more | {"multiplier": kernel.name}
        fields |= {"x": x, "rows": shape[0], "columns": shape[1], "stride": stride}
        yield _layer_case(kernel, fields, expected, weights)


def _depthwise(rng: Rng, kernel: Description, partners: list[Description]) -> Iterator[Case]:
    fixed = {"dwconv_3x3": [(3, 3)] * 2, "dwconv_5x5": [(5, 5)] * 2}
    sizes = fixed.get(kernel.role.removesuffix("_tflite"), [(4, 5), (1, 2), (7, 3)])
    return _filter_cases(rng, kernel, sizes, 1, feeder=partners[0].name)


def _sliding(rng: Rng, kernel: Description, partners: list[Description]) -> Iterator[Case]:
    return _filter_cases(rng, kernel, [(3, 3)] * 3, int(kernel.role.removesuffix("_tflite")[-1]))


Operand = elementwise.Operand
# By role: the result before any clamp, from a, b, and the scale and zero point of y.
_MAPS: dict[str, Callable[[Operand, Operand, float, int], Array]] = {
    "add": elementwise.add,
    "mul": elementwise.mul,
    "add_tflite": lambda a, b, scale, zero: fixed_point.add_steps(a, b, scale) + zero,
    "subtract": lambda a, b, scale, zero: fixed_point.add_steps(a, b, scale, -1) + zero,
    "mul_tflite": lambda a, b, scale, zero: fixed_point.mul_steps(a, b, scale) + zero,
    "clamp": lambda a, b, scale, zero: a[0],
}
_QUANTIZERS = {
    "quantize": basics.quantize,
    "quantize_dividing": basics.quantize_dividing,
    "quantize_away": basics.quantize_away,
}


def _map_case(rng: Rng, kernel: Description, dtype: np.dtype[Any], growth: float) -> Case:
    """`growth` is the scale of y over a fitting one. A packer may refuse an extreme one."""
    role, size, output = (
        kernel.role,
        between(rng, kernel.kr, 4 * kernel.kr),
        code_output(rng, dtype),
    )
    a, b = (
        (
            random_codes(rng, (size,), dtype),
            float(basics.f32(2 ** rng.uniform(-6, -3))),
            int(random_codes(rng, (), dtype)),
        )
        for _ in range(2)
    )
    scale = float(basics.f32(growth * (a[1] * b[1] * 90 if "mul" in role else a[1] + b[1])))
    zero_point, subtracts = output.pop("zero_point"), role == "add_tflite" and rng.random() < 0.5
    inputs = {"a": a[0], "b": b[0]} if "b" in kernel.fields else {"a": a[0]}
    if role in _QUANTIZERS:
        inputs["a"] = basics.f32(rng.integers(-300, 300, size) / 2 * scale)
        expected = _QUANTIZERS[role](inputs["a"], scale, zero_point, dtype)
    elif role == "dequantize":
        expected = basics.dequantize(*a)
    else:
        codes = _MAPS["subtract" if subtracts else role](a, b, scale, zero_point)
        expected = np.clip(codes, output["min"], output["max"]).astype(dtype)
    fields: dict[str, Any] = inputs | output | {"size": size, "subtracts": subtracts}
    fields |= {"scales": [a[1], b[1], scale], "zero_points": [a[2], b[2], zero_point]}
    run = partial(
        trial,
        "qk_try_map",
        "qk_map_trial",
        kernel.name,
        lambda call: fields,
        expected,
        growth < 0.1,
    )
    return Case(f"its packer, on {size} of {dtype} with scales {fields['scales']}", run, expected)


def _map(rng: Rng, kernel: Description, partners: list[Description]) -> Iterator[Case]:
    for growth in (0.3, 1, 1, 1, 3, 2**12, 2**-12, 2**-20.5):
        yield from (_map_case(rng, kernel, dtype, growth) for dtype in DTYPES)


_BY_PACKER: dict[str, Callable[[Rng, Description, list[Description]], Iterator[Case]]] = {
    "gemm": partial(_gemm, 1),
    "igemm": partial(_gemm, 3),
    "panel": _panel,
    "depthwise": _depthwise,
    "sliding": _sliding,
    **dict.fromkeys([*_MAPS, *_QUANTIZERS, "dequantize"], _map),
}


def packer_cases(
    rng: Rng, kernel: Description, folder: Mapping[str, Description]
) -> Iterator[Case]:
    if kernel.packer:
        yield from _BY_PACKER[kernel.packer](
            rng, kernel, [folder[name] for name in kernel.partners]
        )
