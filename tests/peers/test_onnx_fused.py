"""ONNX Runtime's own operators, against its kernels for them."""

import numpy as np
import onnx
import pytest
from onnx_models import Builder, steps

import qkern
from benchmarks.footprint import session

BATCH, TOKENS, WIDTH, HEADS = 2, 5, 16, 4


def fused(b, operator, *inputs, **options):
    return b.node(operator, *inputs, domain="com.microsoft", **options)


def agrees(b, *outputs, error=1e-5, integers=()):
    """It returns the kinds of our steps."""
    model = b.model(*outputs)
    for output in model.graph.output:
        kind = onnx.TensorProto.INT32 if output.name in integers else onnx.TensorProto.FLOAT
        output.type.tensor_type.elem_type = kind
    loaded, expected = qkern.load(model), session(model.SerializeToString()).run(None, b.feeds)
    for ours, theirs in zip(loaded.run(b.feeds), expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, rtol=error, atol=error)
    return [step.kind for step in steps(loaded, b.feeds)]


def normal(b, *shape):
    return b.random.normal(0, 0.5, shape)


def tokens(b, count=TOKENS, width=WIDTH):
    return b.image(BATCH, count, width)


def codes(b, *shape, dtype=np.uint8):
    return b.random.integers(0, 256, shape, np.uint8).view(dtype)


def test_activations():
    b = Builder()
    x, bias = tokens(b), normal(b, WIDTH)
    gelus = fused(b, "BiasGelu", x, bias), fused(b, "FastGelu", x, bias), fused(b, "FastGelu", x)
    agrees(b, *gelus, fused(b, "QuickGelu", x), fused(b, "QuickGelu", x, alpha=1.0))


@pytest.mark.parametrize("flags", range(16))
def test_fused_matmul(flags):
    b, names = Builder(), ["transA", "transB", "transBatchA", "transBatchB"]
    options = {name: flags >> bit & 1 for bit, name in enumerate(names)}
    operands = b.image(3, 3, 3, 3), b.image(3, 3, 3, 3)
    agrees(b, fused(b, "FusedMatMul", *operands, alpha=0.3, **options))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("columns", [(), (9,)])
def test_dynamic_products(columns, dtype):
    b = Builder()
    w, zeros = codes(b, WIDTH, 9, dtype=dtype), codes(b, *columns, dtype=dtype)
    x, scales, bias = tokens(b), b.random.uniform(0.001, 0.01, columns), normal(b, 9)
    q, scale, zero = b.node("DynamicQuantizeLinear", x, outputs=3)
    agrees(
        b,
        fused(b, "DynamicQuantizeMatMul", x, w, scales, zeros, bias),
        fused(b, "DynamicQuantizeMatMul", x, w, scales, zeros),
        fused(b, "MatMulIntegerToFloat", q, w, scale, scales, zero, zeros, bias),
    )


def test_normalizations_that_skip():
    b = Builder()
    x, skip, (gain, offset, bias) = tokens(b), tokens(b), normal(b, 3, WIDTH)
    y, _, _, total = fused(b, "SkipLayerNormalization", x, skip, gain, offset, bias, outputs=4)
    plain = fused(b, "SkipLayerNormalization", x, normal(b, TOKENS, WIDTH), gain, epsilon=0.1)
    agrees(b, y, total, plain, fused(b, "SkipSimplifiedLayerNormalization", x, skip, gain, bias))


@pytest.mark.parametrize("opset", [11, 14, 17])
def test_normalizations_that_it_puts_in_onnxs_own_domain(opset):
    b = Builder(opset=opset)
    x, (gain, offset) = tokens(b), normal(b, 2, WIDTH)
    simple = b.node("SimplifiedLayerNormalization", x, gain, axis=-1, epsilon=0.1, stash_type=1)
    agrees(b, b.node("LayerNormalization", x, gain, offset), simple)


MASK = np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 0]])


@pytest.mark.parametrize("form", ["plain", "segments and mask", "positions", "quantized"])
def test_embeddings(form):
    b = Builder()
    words, segments, positions = (
        b.input(b.random.integers(0, rows, (BATCH, TOKENS), np.int32)) for rows in (30, 2, 9)
    )
    shapes, mask = [(30, WIDTH), (9, WIDTH), (2, WIDTH), (WIDTH,), (WIDTH,)], b.input(MASK)
    tables, operator = [normal(b, *shape) for shape in shapes], "EmbedLayerNormalization"
    inputs = [words, segments, *tables, mask, *[positions] * (form == "positions")]
    if form == "plain":
        inputs = [words, "", *tables[:2], "", *tables[3:]]
    elif form == "quantized":
        scaling = *b.random.uniform(0.005, 0.01, 5), *codes(b, 5)
        inputs = [words, segments, *(codes(b, *shape) for shape in shapes), mask, *scaling]
        operator = f"Q{operator}"
    y, lengths = fused(b, operator, *inputs, outputs=2)
    agrees(b, y, lengths, integers=[lengths])


MASKS = {
    "none": None,
    "keys": MASK,
    "all masked": 0 * MASK,
    "pairs": np.int32(np.arange(BATCH * TOKENS * TOKENS).reshape(BATCH, TOKENS, -1) % 3 > 0),
    "ends": np.int32([3, 5]),
    "ends and starts": np.int32([3, 5, 1, 2]),
}


def mask_of(b, name):
    return "" if MASKS[name] is None else b.input(MASKS[name])


@pytest.mark.parametrize(
    ("mask", "options"),
    [(name, {}) for name in MASKS]
    + [
        ("keys", {"unidirectional": 1}),
        ("keys", {"scale": 0.1, "mask_filter_value": -2.0}),
        ("ends", {"qkv_hidden_sizes": [12, 12, 24]}),
    ],
    ids=str,
)
def test_attention(mask, options):
    b, options = Builder(), options | {"num_heads": HEADS}
    inputs = tokens(b), normal(b, WIDTH, 3 * WIDTH), normal(b, 3 * WIDTH), mask_of(b, mask)
    biased = fused(b, "Attention", *inputs, "", b.image(1, HEADS, TOKENS, TOKENS), **options)
    # Next to -10000, a score keeps only three digits.
    error = 3e-3 if mask == "all masked" else 2e-5
    agrees(b, fused(b, "Attention", *inputs, **options), biased, error=error)


@pytest.mark.parametrize("mask", ["none", "keys", "ends"])
@pytest.mark.parametrize("columns", [(), (3 * WIDTH,)])
def test_quantized_attention(mask, columns):
    b = Builder()
    x, scale, zero_point = b.node("DynamicQuantizeLinear", tokens(b), outputs=3)
    w, scales = codes(b, WIDTH, 3 * WIDTH), b.random.uniform(0.001, 0.005, columns)
    inputs = x, w, normal(b, 3 * WIDTH), scale, scales, mask_of(b, mask), zero_point
    agrees(b, fused(b, "QAttention", *inputs, codes(b, *columns), num_heads=HEADS), error=2e-5)


@pytest.mark.parametrize("mask", ["none", "keys", "pairs", "ends"])
def test_multi_head_attention(mask):
    b = Builder()
    parts, bias = (tokens(b), tokens(b), tokens(b, width=8)), normal(b, 2 * WIDTH + 8)
    split = [b.image(BATCH, HEADS, 7, WIDTH // HEADS) for _ in range(2)]
    scores = b.image(BATCH, 1, TOKENS, TOKENS)
    agrees(
        b,
        fused(b, "MultiHeadAttention", *parts, bias, mask_of(b, mask), scores, num_heads=HEADS),
        fused(b, "MultiHeadAttention", *parts, num_heads=HEADS, unidirectional=1, scale=0.2),
        fused(b, "MultiHeadAttention", parts[0], *split, num_heads=HEADS),
    )


def test_a_choice_between_codes():
    b, zero = Builder(), np.uint8(128)
    operands = b.input(codes(b, 5, 8)), 0.1, zero, codes(b, 8), 0.37, zero
    y = b.node("QLinearWhere", normal(b, 5, 1) > 0, *operands, 0.23, zero, domain="com.microsoft")
    agrees(b, b.node("Cast", y, to=1))
