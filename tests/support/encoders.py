"""The parts of a transformer, spelled out as exporters do, and a small encoder made of them."""

import math

import numpy as np
from onnx import TensorProto
from onnx_models import Builder

WIDTH, HEADS, WORDS = 24, 3, 50


def dynamic_layer(b, x, inputs, outputs, bias=True, per_channel=True, dtype=np.int8):
    """As ONNX Runtime's quantize_dynamic writes it."""
    limits, each = np.iinfo(dtype), (outputs,) if per_channel else ()
    weights = b.random.integers(limits.min, limits.max + 1, (inputs, outputs), dtype)
    zeros = np.full(each, 0 if dtype == np.int8 else 131, dtype)
    scales = b.random.uniform(1, 2, each) / 100 / math.sqrt(inputs)
    codes, scale, zero_point = b.node("DynamicQuantizeLinear", x, outputs=3)
    sums = b.node("Cast", b.node("MatMulInteger", codes, weights, zero_point, zeros), to=1)
    y = b.node("Mul", sums, b.node("Mul", scale, scales))
    return b.node("Add", b.random.normal(size=outputs) / 4, y) if bias else y


def layer_norm(b, x, size, axis=-1):
    mean = b.node("ReduceMean", x, [axis])
    centered = b.node("Sub", x, mean)
    variance = b.node("ReduceMean", b.node("Pow", centered, 2.0), [axis])
    y = b.node("Div", centered, b.node("Sqrt", b.node("Add", variance, 1e-5)))
    gain, offset = b.random.normal(size=(2, *np.atleast_1d(size))) / 4
    return b.node("Add", b.node("Mul", y, gain + 1), offset)


def gelu(b, x):
    gate = b.node("Add", b.node("Erf", b.node("Div", x, math.sqrt(2))), 1.0)
    return b.node("Mul", b.node("Mul", x, gate), 0.5)


def reshaped(b, x, *last):
    """It keeps the first two sizes, which it reads from the shape."""
    shape = b.node("Shape", x)
    sizes = [b.node("Unsqueeze", b.node("Gather", shape, axis), [0]) for axis in (0, 1)]
    return b.node("Reshape", x, b.node("Concat", *sizes, list(last), axis=0))


def attention(b, x, mask):
    q, k, v = (
        b.node("Transpose", reshaped(b, dynamic_layer(b, x, WIDTH, WIDTH), HEADS, -1), perm=perm)
        for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    scores = b.node("Add", b.node("Div", b.node("MatMul", q, k), math.sqrt(WIDTH / HEADS)), mask)
    heads = b.node("MatMul", b.node("Softmax", scores, axis=3), v)
    return reshaped(b, b.node("Transpose", heads, perm=[0, 2, 1, 3]), WIDTH)


def tokens(batch, length, seed=0):
    """The last of several sentences is half padding."""
    mask = np.ones((batch, length), np.int64)
    mask[1:][-1:, (length + 1) // 2 :] = 0
    return {"x": np.random.default_rng(seed).integers(WORDS, size=(batch, length)), "x1": mask}


def encoder(layers=1, shape=(2, 19), symbolic=False):
    """Like BERT, quantized dynamically, with a head left in float. Gives its example input too."""
    b = Builder()
    words, mask = (
        b.input(x, ("batch", "length") if symbolic else None) for x in tokens(*shape).values()
    )
    table = b.random.integers(0, 256, (WORDS, WIDTH), np.uint8)
    x = b.node("DequantizeLinear", b.node("Gather", table, words), 0.01, np.uint8(120))
    mask = b.node("Cast", b.node("Unsqueeze", mask, [1, 2]), to=TensorProto.FLOAT)
    mask = b.node("Mul", b.node("Sub", 1.0, mask), float(np.finfo(np.float32).min))
    for _ in range(layers):
        attended = dynamic_layer(b, attention(b, x, mask), WIDTH, WIDTH)
        x = layer_norm(b, b.node("Add", attended, x), WIDTH)
        wide = gelu(b, dynamic_layer(b, x, WIDTH, 4 * WIDTH))
        x = layer_norm(b, b.node("Add", dynamic_layer(b, wide, 4 * WIDTH, WIDTH), x), WIDTH)
    scores = b.node("MatMul", x, b.random.normal(size=(WIDTH, 5)) / 4)
    return b.model(x, b.node("Softmax", scores), b.node("Sigmoid", scores)), b.feeds
