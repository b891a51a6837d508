"""For each TFLite operator, a writer of files with random shapes, options and scales."""

import zlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from tflite_models import SAME, VALID, TfliteFile, random_codes, random_parameters

import qkern

CODES = "int8", "uint8"
FLOATS = (*CODES, "float32")
ANY = (*FLOATS, "int32")


class Kind(NamedTuple):
    operator: str
    dtype: str
    variant: str
    write: Callable

    def __str__(self):
        return "-".join(filter(None, self[:3]))

    def case(self, seed):
        """The file, and an array for each of its inputs."""
        rng = np.random.default_rng([seed, zlib.crc32(str(self).encode())])
        case = Case(self.operator, np.dtype(self.dtype), rng)
        self.write(case)
        return case.file, case.values

    def run(self, seed):
        file, values = self.case(seed)
        model = qkern.load(file.to_bytes())
        return model.run({x.name: value for x, value in zip(model.inputs, values, strict=True)})


KINDS = []


def writes(operators, dtypes, variant="", **settings):
    def register(function):
        for operator in operators.split():
            write = partial(function, **settings)
            KINDS.extend(Kind(operator, dtype, variant, write) for dtype in dtypes)
        return function

    return register


class Case:
    def __init__(self, operator, dtype, rng):
        self.operator, self.dtype, self.rng = operator, dtype, rng
        self.file, self.values = TfliteFile(), []
        self.has_codes = dtype.name in CODES

    def number(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def numbers(self, count, low, high):
        return [self.number(low, high) for _ in range(count)]

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def flag(self):
        return self.pick(False, True)

    def shape(self, least_rank=1, most_rank=4, largest=5):
        return self.numbers(self.number(least_rank, most_rank), 1, largest)

    def axis(self, rank):
        return self.number(-rank, rank - 1)

    def quantization(self, near=0.05, octaves=2, dtype=None):
        """Powers of two make ties, and short decimals make near ties, which test a multiplier."""
        dtype = np.dtype(dtype or self.dtype)
        if dtype.name not in CODES:
            return None, 0
        exponent = np.log2(near) + self.rng.uniform(-octaves, octaves)
        scale = self.pick(2**exponent, 2.0 ** round(exponent), float(f"{2**exponent:.0e}"))
        return np.float32(scale), int(random_codes(self.rng, (), dtype))

    def random(self, shape):
        if self.has_codes:
            return random_codes(self.rng, shape, self.dtype)
        spread = 3 if self.dtype.kind == "f" else 1000
        return np.asarray(self.rng.standard_normal(shape) * spread).astype(self.dtype)

    def given(self, values, quantization=(None, 0), constant=False):
        if constant:
            return self.file.constant(values, *quantization)
        self.values.append(values)
        return self.file.input(values.shape, values.dtype, *quantization)

    def input(self, shape, quantization=None, constant=False):
        return self.given(self.random(shape), quantization or self.quantization(), constant)

    def every_code(self, quantization):
        codes = np.arange(256, dtype=np.uint8).view(self.dtype) if self.has_codes else None
        return self.given((self.random(256) if codes is None else codes)[None], quantization)

    def result(self, inputs, shape, quantization, dtype=None, **options):
        dtype = dtype or self.dtype
        return self.file.add(self.operator, inputs, shape, dtype, *quantization, **options)

    def moved(self, inputs, shape, **options):
        return self.file.move(self.operator, inputs, shape, **options)

    def activation(self):
        return {"fused_activation_function": self.pick(0, 0, 1, 2, 3)}

    def window(self, kernel, dilations=(1, 1)):
        """The sizes of an image and of the result, and the options."""
        padding, strides = self.pick(SAME, VALID), np.array(self.numbers(2, 1, 3))
        lost = (np.array(kernel) - 1) * dilations * (padding == VALID)
        sizes = lost + self.numbers(2, 1, 9)
        options = {"padding": padding, "stride_h": strides[0], "stride_w": strides[1]}
        return sizes, -((lost - sizes) // strides), options | self.activation()


def and_with_int64(operators, *places):
    """One more kind, whose inputs in those places are int64, as files from PyTorch have them."""

    def register(function):
        def widened(c):
            function(c)
            for place in places:
                x = c.file.operators[-1].inputs[place]
                x.dtype = np.dtype(np.int64)
                if x.data is not None:
                    x.data = x.data.astype(x.dtype)
            c.values[:] = (v.astype(x.dtype) for v, x in zip(c.values, c.file.inputs, strict=True))

        writes(operators, ["int8"], "int64")(widened)
        return function

    return register


# ---- Layers ----


def _parameters(c, x, shape, axis, weights):
    """The weights and the bias, and the result's quantization."""
    if c.has_codes:
        *parameters, scale = random_parameters(c.file, c.rng, x, shape, axis, c.flag())
        return parameters, c.quantization(scale, 1)
    scales = np.float32(c.rng.uniform(0.002, 0.01, shape[axis] if axis or c.flag() else 1))
    codes = np.maximum(random_codes(c.rng, shape, "int8"), -127)
    if weights in ("float32", "float16"):
        tensor = c.file.constant((codes * scales[0]).astype(weights))
        c.file.tensor((1,), "int8", 1.0)  # a file with nothing quantized would be refused
    elif weights == "mislabelled":  # TensorFlow 1 called them uint8
        tensor = c.file.constant(codes.view(np.uint8), scales[0])
    else:
        tensor = c.file.constant(codes, scales, axis=axis)
    if weights in ("dequantized", "float16"):
        tensor = c.file.add("DEQUANTIZE", [tensor], shape, "float32")
    return [tensor, c.file.constant(c.random(shape[axis]))], (None, 0)


def layer(operators):
    def register(function):
        writes(operators, CODES, weights=None)(function)
        for weights in "int8", "dequantized", "float16", "float32":
            writes(operators, ["float32"], f"{weights}_weights", weights=weights)(function)

    return register


@layer("CONV_2D DEPTHWISE_CONV_2D")
@writes("CONV_2D", ["float32"], "mislabelled_weights", weights="mislabelled")
def _(c, weights):
    kernel, dilations = c.pick([1, 1], [3, 3], c.numbers(2, 1, 5)), c.numbers(2, 1, c.pick(1, 3))
    sizes, results, options = c.window(kernel, dilations)
    options |= {"dilation_h_factor": dilations[0], "dilation_w_factor": dilations[1]}
    if c.operator == "CONV_2D":
        groups, each = (
            c.pick(1, 1, 1, 2, 3) if weights not in ("int8", "mislabelled") else 1,
            c.number(1, 20),
        )
        outputs = groups * c.number(1, 20)
        shape, axis = (outputs, *kernel, each), 0
    else:
        groups, each, options["depth_multiplier"] = c.number(1, 40), 1, c.pick(1, 1, 2, 3)
        outputs = groups * options["depth_multiplier"]
        shape, axis = (1, *kernel, outputs), 3
    x = c.input((c.number(1, 2), *sizes, groups * each))
    parameters, y = _parameters(c, x, shape, axis, weights)
    c.result([x, *parameters], (x.shape[0], *results, outputs), y, **options)


@layer("TRANSPOSE_CONV")
def _(c, weights):
    kernel, (inputs, outputs) = c.numbers(2, 1, 5), c.numbers(2, 1, 12)
    results, sizes, options = c.window(kernel)
    x = c.input((c.number(1, 2), *sizes, inputs))
    (filters, bias), y = _parameters(c, x, (outputs, *kernel, inputs), 0, weights)
    shape = [x.shape[0], *results, outputs]
    c.result([shape, filters, x, bias][: c.number(3, 4)], shape, y, **options)


@layer("FULLY_CONNECTED")
@writes("FULLY_CONNECTED", ["float32"], "mislabelled_weights", weights="mislabelled")
def _(c, weights):
    outer, (inputs, outputs), keep = c.shape(1, 3, 3), c.numbers(2, 1, 40), c.flag()
    x = c.input((*outer, inputs) if keep or c.flag() else (np.prod(outer), inputs, 1))
    (filters, bias), y = _parameters(c, x, (outputs, inputs), 0, weights)
    shape = (*(outer if keep else [np.prod(outer)]), outputs)
    options = {"keep_num_dims": keep, "asymmetric_quantize_inputs": c.flag()} | c.activation()
    c.result([x, filters, c.pick(bias, bias, None)], shape, y, **options)


# ---- Two operands ----


def _broadcasting(c, ranks=(1, 4), largest=8):
    shape = c.shape(*ranks, largest)
    shapes = [[n if c.number(0, 4) else 1 for n in shape] for _ in range(2)]
    shapes[1] = shapes[1][c.pick(0, 0, c.number(0, len(shape))) :]
    return shapes[:: c.pick(1, -1)], np.broadcast_shapes(*shapes)


@writes("ADD SUB MUL", ANY)
@writes("ADD SUB MUL", CODES, "of_high_rank", ranks=(5, 6), largest=4)
def _(c, **sizes):
    (shapes, shape), constant = _broadcasting(c, **sizes), c.pick(0, 1, None)
    a, b = (c.input(own, constant=i == constant) for i, own in enumerate(shapes))
    near = 1 if not c.has_codes else a.scale * b.scale * 64 if c.operator == "MUL" else 0.15
    c.result([a, b], shape, c.quantization(near), **c.activation())


@writes("BATCH_MATMUL", ["int8"])
def _(c):
    (batches, batch), (rows, depth, columns) = _broadcasting(c, (0, 3), 3), c.numbers(3, 1, 20)
    adjoints, constant = {"adj_x": c.flag(), "adj_y": c.flag()}, c.pick(1, None, None)
    matrices = (rows, depth), (depth, columns)
    a, b = (
        c.input([*batches[i], *matrices[i][:: -1 if adjoint else 1]], constant=i == constant)
        for i, adjoint in enumerate(adjoints.values())
    )
    y = c.quantization(a.scale * b.scale * 200 * depth**0.5)
    c.result([a, b], (*batch, rows, columns), y, **adjoints)


@writes("ADD SUB MUL PRELU", CODES, "every_pair")
def _(c):
    codes = np.arange(256, dtype=np.uint8).view(c.dtype)
    a, b = (c.given(x, c.quantization()) for x in np.meshgrid(codes, codes))
    near = 0.1 if c.operator in ("ADD", "SUB") else a.scale * b.scale * 16
    c.result([a, b], a.shape, c.quantization(near))


@writes("ADD SUB MUL MAXIMUM", CODES, "as_a_table")
def _(c):
    """Its operands are one tensor, a function of it, or a single constant."""
    x = c.every_code(same := c.quantization())
    quantization = (lambda: same) if c.operator == "MAXIMUM" else c.quantization
    curved = c.file.add("LEAKY_RELU", [x], x.shape, c.dtype, *quantization(), alpha=0.25)
    single = c.input([1] * c.number(0, 3), quantization(), constant=True)
    a, b = (c.pick(x, curved), c.pick(x, curved, single, single))[:: c.pick(1, -1)]
    y = c.quantization(a.scale * b.scale * 64 if c.operator == "MUL" else 0.15)
    options = {} if c.operator == "MAXIMUM" else c.activation()
    c.result([a, b], np.broadcast_shapes(a.shape, b.shape), y if options else same, **options)


@writes("MAXIMUM MINIMUM", ANY)
def _(c):
    (shapes, shape), constant, same = _broadcasting(c), c.pick(0, 1, None), c.quantization()
    c.moved([c.input(own, same, i == constant) for i, own in enumerate(shapes)], shape)


@writes("DIV", ["float32", "int32"])
@writes("SQUARED_DIFFERENCE", ["float32"])
@writes("FLOOR_DIV", ["float32", "int32"])
@writes("FLOOR_MOD", ["int32"])
def _(c):
    (first, second), shape = _broadcasting(c)
    divisors = c.rng.integers(1, 50, second) * c.rng.choice([-1, 1], second)
    operands = [c.input(first), c.given(np.asarray(divisors, c.dtype), constant=c.flag())]
    c.moved(operands, shape, **(c.activation() if c.operator == "DIV" else {}))


@writes("PRELU", FLOATS)
def _(c):
    x = c.input((c.number(1, 2), *c.numbers(3, 1, 9)))
    shape = c.pick((1, 1, x.shape[3]), x.shape[1:], (1,), x.shape[3:])
    alpha = c.input(shape, c.quantization(0.005), constant=c.number(0, 3))
    c.result([x, alpha], x.shape, c.quantization())


# ---- One operand ----


@writes("RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 HARD_SWISH LEAKY_RELU", FLOATS)
def _(c):
    x = c.every_code(same := c.quantization(0.04, 3))
    options = {"alpha": c.number(-5, 15) / 10} if c.operator == "LEAKY_RELU" else {}
    c.result([x], x.shape, c.pick(same, c.quantization(0.04), c.quantization(0.04)), **options)


@writes("ABS ELU EXP GELU", ["int8", "float32"])
@writes("GELU", ["uint8"])
def _(c):
    x = c.every_code(same := c.quantization(0.02))
    options = {"approximate": c.flag()} if c.operator == "GELU" else {}
    c.result([x], x.shape, c.pick(same, c.quantization(0.04), c.quantization(0.04)), **options)


@writes("LOGISTIC TANH", FLOATS)
def _(c):
    x, lowest = c.every_code(c.quantization(0.04, 5)), -128 * (c.dtype == np.int8)
    y = (1 / 256, lowest) if c.operator == "LOGISTIC" else (1 / 128, lowest + 128)
    c.result([x], x.shape, y if c.has_codes else (None, 0))


@writes("SQRT RSQRT FLOOR CEIL ROUND NEG SQUARE", ["float32"])
def _(c):
    values = np.concatenate([c.random(100), np.arange(-7.5, 8, dtype=c.dtype)])
    x = c.given(abs(values) if "SQRT" in c.operator else values)
    c.moved([x], x.shape)


@writes("SQRT", CODES, "between_conversions")
def _(c):
    x = c.every_code((c.quantization()[0], np.iinfo(c.dtype).min))
    floats = c.moved([c.file.add("DEQUANTIZE", [x], x.shape, "float32")], x.shape)
    c.file.add("QUANTIZE", [floats], x.shape, c.dtype, *c.quantization(0.02, 1))


@writes("QUANTIZE", CODES, "from_floats")
def _(c):
    scale, zero_point = c.quantization()
    halves = np.float32(c.rng.integers(-600, 600, 100) / 2) * scale
    x = c.given(np.concatenate([halves, np.nextafter(halves, 0 * halves), c.random(50) * scale]))
    c.result([x], x.shape, (scale, zero_point))


@writes("QUANTIZE", CODES, "to_int8", dtype="int8")
@writes("QUANTIZE", CODES, "to_uint8", dtype="uint8")
def _(c, dtype):
    x = c.every_code(c.quantization())
    scale, zero_point = c.quantization(dtype=dtype)
    c.result([x], x.shape, (c.pick(scale, scale, x.scale), zero_point), dtype)


@writes("DEQUANTIZE", CODES)
def _(c):
    c.result([c.every_code(c.quantization())], (1, 256), (None, 0), "float32")


@writes("CAST", ANY)
def _(c):
    x = c.input(c.shape())
    c.result([x], x.shape, (None, 0), "int32" if c.dtype == np.float32 else "float32")


# ---- Images, and axes ----


@writes("MAX_POOL_2D AVERAGE_POOL_2D", FLOATS)
@writes("L2_POOL_2D", ["float32"])
def _(c):
    height, width = c.numbers(2, 1, c.pick(3, 8))
    sizes, results, options = c.window((height, width))
    x = c.input((c.number(1, 2), *sizes, c.number(1, 20)))
    shape = (x.shape[0], *results, x.shape[3])
    c.moved([x], shape, filter_height=height, filter_width=width, **options)


@writes("MEAN SUM REDUCE_MAX REDUCE_MIN", FLOATS)
@writes("SUM REDUCE_MAX", ["int32"])
def _(c):
    of_image, keep = c.flag(), c.flag()
    x = c.input(c.shape(4 if of_image else 1, 4, 9), same := c.quantization())
    rank = len(x.shape)
    axes = [1, 2] if of_image else [c.axis(rank) for _ in range(c.number(1, rank))]
    shape = np.zeros(x.shape).any(tuple({axis % rank for axis in axes}), keepdims=keep).shape
    own = c.quantization(0.05 * c.pick(1, 10) if c.operator == "SUM" else 0.05)
    y = same if "REDUCE" in c.operator else c.pick(same, own, own)
    c.result([x, axes], shape, y, keep_dims=keep)


@writes("REDUCE_PROD", ["int32"])
def _(c):
    x, keep = c.input(c.shape()), c.flag()
    sizes = c.file.add("SHAPE", [x], [len(x.shape)], "int32", out_type=2)
    c.moved([sizes, [0]], [1] * keep, keep_dims=keep)


@writes("SOFTMAX", FLOATS)
def _(c):
    x = c.input((*c.shape(0, 3, 3), c.number(1, 60)), c.quantization(0.05, 3))
    y = (1 / 256, np.iinfo(c.dtype).min) if c.has_codes else (None, 0)
    c.result([x], x.shape, y, beta=c.pick(1.0, c.rng.uniform(0.3, 3)))


@writes("SOFTMAX", ["int8"], "to_int16")
def _(c):
    x = c.input((c.number(1, 3), c.number(1, 60)), c.quantization(0.05, 3))
    c.result([x], x.shape, (2**-16, -(2**15)), "int16", beta=1.0)


@writes("ARG_MAX", ANY, "to_int32", dtype="int32", output_type=2)
@writes("ARG_MAX", CODES, "to_int64", dtype="int64", output_type=4)
def _(c, dtype, output_type):
    x = c.given(c.random(c.shape(2, 4, 9)) // c.pick(1, 32), c.quantization())
    axis = c.axis(len(x.shape))
    shape = np.delete(x.shape, axis)
    c.result([x, c.pick(axis, [axis])], shape, (None, 0), dtype, output_type=output_type)


@writes("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", FLOATS)
def _(c):
    x, sizes = c.input((c.number(1, 2), *c.numbers(2, 1, 8), c.number(1, 20))), c.numbers(2, 1, 17)
    options = {"align_corners": c.flag(), "half_pixel_centers": c.flag()}
    if c.operator == "RESIZE_BILINEAR" and all(options.values()):  # which the oracles refuse
        options.pop(c.pick(*options))
    c.moved([x, sizes], (x.shape[0], *sizes, x.shape[3]), **options)


# ---- Moving ----


@writes("PAD PADV2 MIRROR_PAD", ANY)
@and_with_int64("PAD PADV2 MIRROR_PAD", 1)
def _(c):
    x, mode = c.input(c.shape(1, 5), same := c.quantization()), c.number(0, 1)
    mirrors = c.operator == "MIRROR_PAD"
    pads = [c.numbers(2, 0, size - 1 + mode if mirrors else 3) for size in x.shape]
    value = [c.input((), same, constant=True)] if c.operator == "PADV2" else []
    shape = np.add(x.shape, np.sum(pads, 1))
    c.moved([x, pads, *value], shape, **({"mode": mode} if mirrors else {}))


@writes("CONCATENATION PACK", ANY)
def _(c):
    shape, same, parts = c.shape(), c.quantization(), []
    stacks = c.operator == "PACK"
    axis = c.axis(len(shape) + stacks)
    for i in range(c.number(1, 4)):
        if not stacks:
            shape[axis] = c.number(1, 5)
        own = c.quantization() if c.dtype == np.uint8 and not stacks and c.flag() else same
        parts.append(c.input(shape, own, constant=i and c.flag()))
    shape = (np.stack if stacks else np.concatenate)([np.empty(x.shape) for x in parts], axis).shape
    c.result(parts, shape, same, axis=axis, **({"values_count": len(parts)} if stacks else {}))


@writes("SPLIT SPLIT_V UNPACK", ANY)
@and_with_int64("SPLIT_V", 1)
def _(c):
    shape, count, same = c.shape(2), c.number(1, 4), c.quantization()
    axis = c.axis(len(shape))
    sizes = {"SPLIT": [c.number(1, 3)] * count, "UNPACK": [1] * count}.get(c.operator)
    sizes = sizes or c.numbers(count, 1, 4)
    shape[axis] = sum(sizes)
    x, outputs = c.input(shape, same), []
    for shape[axis] in sizes:
        own = np.delete(shape, axis) if c.operator == "UNPACK" else shape
        outputs.append(c.file.tensor(own, c.dtype, *same))
    if c.flag():
        sizes[c.axis(count)] = -1
    inputs, options = {
        "SPLIT": ([axis, x], {"num_splits": count}),
        "SPLIT_V": ([x, sizes, axis], {"num_splits": count}),
        "UNPACK": ([x], {"num": count, "axis": axis}),
    }[c.operator]
    c.file.operator(c.operator, inputs, outputs, **options)


@writes("RESHAPE", ANY)
def _(c):
    x = c.input(c.shape())
    shape = [*map(int, c.rng.permutation([*x.shape, 1]))]
    sizes = [-1, *shape[1:]] if c.flag() else shape
    inputs, options = c.pick(([x, sizes], {}), ([x], {"new_shape": sizes}))
    c.moved(inputs, shape, **options)


@writes("SQUEEZE", ANY)
def _(c):
    x = c.input([3, *c.shape(1, 4, 2)])
    ones = [axis - len(x.shape) * c.flag() for axis, size in enumerate(x.shape) if size == 1]
    axes = [axis for axis in ones if c.flag()]
    c.moved([x], np.delete(x.shape, axes or ones), squeeze_dims=axes)


@writes("EXPAND_DIMS", ANY)
def _(c):
    x = c.input(c.shape())
    axis = c.axis(len(x.shape) + 1)
    c.moved([x, c.pick(axis, [axis])], np.expand_dims(np.empty(x.shape), axis).shape)


@writes("TRANSPOSE", ANY)
def _(c):
    x = c.input(c.shape(1, 5))
    axes = c.rng.permutation(len(x.shape)).tolist()
    c.moved([x, axes], np.take(x.shape, axes))


@writes("DEPTH_TO_SPACE SPACE_TO_DEPTH", ANY)
def _(c):
    (batch, height, width, depth), n = c.shape(4, 4, 3), c.number(1, 3)
    shapes = (batch, height, width, depth * n * n), (batch, height * n, width * n, depth)
    before, after = shapes if c.operator == "DEPTH_TO_SPACE" else shapes[::-1]
    c.moved([c.input(before)], after, block_size=n)


@writes("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", FLOATS)
def _(c):
    block, (batch, depth) = np.array(c.numbers(c.number(1, 2), 1, 3)), c.numbers(2, 1, 3)
    counts, edges = c.numbers(len(block), 2, 4), [c.numbers(2, 0, n - 1) for n in block]
    space = (batch, *(block * counts - np.sum(edges, 1)), depth)
    shapes = space, (batch * block.prod(), *counts, depth)
    before, after = shapes if c.operator == "SPACE_TO_BATCH_ND" else shapes[::-1]
    c.moved([c.input(before), block, edges], after)


@writes("TILE", ANY)
def _(c):
    x = c.input(c.shape())
    counts = c.numbers(len(x.shape), 1, 3)
    c.moved([x, counts], np.multiply(x.shape, counts))


@writes("BROADCAST_TO", ANY)
def _(c):
    (own, _), shape = _broadcasting(c)
    c.moved([c.input(own), shape], shape)


@writes("REVERSE_V2", ANY)
def _(c):
    x = c.input(c.shape())
    c.moved([x, [c.number(0, len(x.shape) - 1)]], x.shape)


@writes("SHAPE", ANY)
def _(c):
    x = c.input(c.shape())
    c.result([x], [len(x.shape)], (None, 0), "int32", out_type=2)


@writes("FILL", ["int8", "float32", "int32"])
def _(c):
    shape, same = c.shape(), c.quantization()
    filled = c.result([shape, c.input((), same, constant=True)], shape, same)
    c.file.move("MAXIMUM", [filled, c.input(shape, same)], shape)


@writes("SLICE", ANY)
@and_with_int64("SLICE", 1, 2)
def _(c):
    x = c.input(c.shape(1, 5))
    starts = [c.number(0, size - 1) for size in x.shape]
    rests = np.subtract(x.shape, starts)
    sizes = [c.pick(-1, c.number(1, rest)) for rest in rests]
    c.moved([x, starts, sizes], np.where(np.less(sizes, 0), rests, sizes))


@writes("STRIDED_SLICE", ANY, odd_masks=False)
@writes("STRIDED_SLICE", ["int8"], "new_axes_and_ellipsis", odd_masks=True)
@writes("STRIDED_SLICE", ["int8"], "offset", odd_masks=False, offset=True)
def _(c, odd_masks, offset=False):
    x, subscript = c.input(c.shape(2, 4, 6)), []
    for size in x.shape:
        part = slice(0, 0)
        while not range(size)[part]:
            ends = [c.pick(None, *c.numbers(3, -size - 1, size + 1)) for _ in range(2)]
            part = slice(*ends, c.pick(1, 1, 2, 3, -1, -2))
        if offset:
            part = slice(start := c.number(0, size - 1), c.number(start + 1, size), c.number(1, 2))
        subscript.append(part if offset or not subscript or c.number(0, 3) else c.axis(size))
    if odd_masks:
        first = c.number(0, len(subscript) - 1)
        subscript[first : first + c.number(1, 2)] = [...]
        subscript.insert(c.number(0, len(subscript)), None)

    def mask(test):
        return sum(test(item) << i for i, item in enumerate(subscript))

    options = {
        "begin_mask": mask(lambda item: getattr(item, "start", 0) is None),
        "end_mask": mask(lambda item: getattr(item, "stop", 0) is None),
        "shrink_axis_mask": mask(lambda item: isinstance(item, int)),
        "ellipsis_mask": mask(lambda item: item is ...),
        "new_axis_mask": mask(lambda item: item is None),
    }
    whole = {int: lambda index: slice(index, index + 1), slice: lambda part: part}
    parts = [whole.get(type(item), lambda _: slice(0))(item) for item in subscript]
    starts, steps = [part.start or 0 for part in parts], [part.step or 1 for part in parts]
    ends = [(part.stop or 0) - offset * (part.start or 0) for part in parts]
    shape = np.empty(x.shape)[tuple(subscript)].shape
    c.moved([x, starts, ends, steps], shape, offset=offset, **options)


@writes("GATHER", ANY)
@and_with_int64("GATHER", 1)
def _(c):
    x = c.input(c.shape(2))
    axis = c.number(0, len(x.shape) - 1)
    batch, picked = c.pick(0, c.number(0, axis)), c.shape(axis == 0, 2, 4)
    places = c.rng.integers(x.shape[axis], size=(*x.shape[:batch], *picked), dtype=np.int32)
    indices = c.given(np.asarray(places), constant=c.flag())
    shape = (*x.shape[:axis], *picked, *x.shape[axis + 1 :])
    c.moved([x, indices], shape, axis=axis - len(x.shape) * c.flag(), batch_dims=batch)


@writes("GATHER_ND", ANY)
@and_with_int64("GATHER_ND", 1)
def _(c):
    x, picked = c.input(c.shape()), c.shape(1, 2, 4)
    depth = c.number(1, len(x.shape))
    places = c.rng.integers(x.shape[:depth], size=(*picked, depth), dtype=np.int32)
    c.moved([x, c.given(places, constant=c.flag())], (*picked, *x.shape[depth:]))
