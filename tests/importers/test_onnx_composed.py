"""Einsum, and what is refused of ONNX Runtime's fused operators."""

import pickle

import numpy as np
import pytest
from onnx_models import Builder, steps

from qkern._ops.context import default_backend, using
from qkern.onnx import load

SIZES = {"b": 2, "h": 3, "i": 4, "j": 5, "k": 6, "d": 7, "z": 0, "Q": 2}


def run(b, *outputs):
    return load(b.model(*outputs)).run(b.feeds)


def whole_numbers(b, term, dtype="f4"):
    """An ellipsis is two axes if it comes first, and else one."""
    named = term.replace("...", "bh" if term.startswith("...") else "h").strip()
    return b.random.integers(-9, 10, [SIZES[letter] for letter in named]).astype(dtype)


@pytest.mark.parametrize("dtype", ["f4", "i8"])
@pytest.mark.parametrize(
    "equation",
    """bhid,bhjd->bhij bihd,bjhd->bhij bid,dhk->bihk bihk,hkd->bid ...id,...jd->...ij
    ...d,dk ij,jk i,i i,j->ji ij,ij->ij ij,k-> ,ij->j iij,jk->ki iz,zj->ij zi,ij->zj iQ,jk ij->ji
    ...ii->...i ii ijk->j i...d,...d->i... bhid,ijd->bhij""".split(),
)
def test_einsum(equation, dtype):
    b = Builder()
    operands = [whole_numbers(b, term, dtype) for term in equation.split("->")[0].split(",")]
    [y] = run(b, b.node("Einsum", *map(b.input, operands), equation=equation))
    np.testing.assert_array_equal(y, np.einsum(equation, *operands), strict=True)


def test_einsum_of_codes_runs_on_the_integer_kernels():
    b = Builder()
    x, w = whole_numbers(b, "bihk"), whole_numbers(b, "hkd")
    y = b.node("Einsum", b.qdq(b.input(x), 1.0), b.qdq(w, 1.0), equation="bihk, hkd -> bid")
    model = load(b.model(y))
    np.testing.assert_array_equal(model.run(b.feeds)[0], np.einsum("bihk,hkd->bid", x, w))
    assert "conv" in [step.kind for step in steps(model, b.feeds)]


@pytest.mark.parametrize(
    ("equation", "count", "message"),
    [
        ("ij,jk,kl", 3, "3 operands; one or two are supported"),
        ("ij,jk", 1, "does not fit its 1 inputs"),
        ("ij->ik", 1, "does not fit its 1 inputs"),
        ("ij->ii", 1, "does not fit its 1 inputs"),
        ("i.j", 1, "malformed"),
        ("ijk", 1, r"shape \(2, 3\) does not fit 'ijk'"),
        ("ii", 1, "differ in size"),
        ("ij,jk", 2, "do not fit"),
    ],
)
def test_a_bad_einsum(equation, count, message):
    b = Builder()
    with pytest.raises(ValueError, match=message):
        run(b, b.node("Einsum", *(b.image(2, 3) for _ in range(count)), equation=equation))


@pytest.mark.parametrize(
    ("operator", "inputs", "options", "message"),
    [
        ("Attention", "xw  x", {}, "past keys and values"),
        ("Attention", "xw", {"do_rotary": 1}, "do_rotary is 1"),
        ("Attention", "xw", {"outputs": 2}, "only its first output"),
        ("Attention", "xw", {"num_heads": 3}, "makes no 3 heads"),
        ("Attention", "xw", {"num_heads": 0}, "num_heads"),
        ("Attention", "xw m", {}, r"its mask has shape \(5,\)"),
        ("MultiHeadAttention", "x", {}, "packed together"),
        ("MultiHeadAttention", "xxx   xx", {}, "past keys and values"),
        ("SkipLayerNormalization", "xx", {}, "input 2 is missing"),
    ],
)
def test_what_is_left_out_is_named(operator, inputs, options, message):
    b = Builder()
    names = {"x": b.image(1, 5, 8), "w": np.ones((8, 24)), "m": np.ones(5, np.int32), " ": ""}
    options = {"num_heads": 2, "domain": "com.microsoft"} | options
    y = b.node(operator, *map(names.get, inputs), **options)
    with pytest.raises(ValueError, match=message):
        run(b, y if isinstance(y, str) else y[0])


def encoder():
    """Each way in which a layer can run outside the static integer kernels."""
    b, own = Builder(), {"domain": "com.microsoft"}
    w, normal = b.random.integers(-128, 128, (8, 24), np.int8), b.random.normal
    x = b.node("ConvTranspose", b.image(2, 4, 3), normal(size=(4, 3, 2)), strides=[2], group=2)
    x = b.node("Conv", x, normal(size=(8, 6, 3)), normal(size=8), pads=[1, 0])
    x = b.node("Einsum", x, normal(size=(8, 8)), equation="bct,cd->btd")
    codes, scale, zero_point = b.node("DynamicQuantizeLinear", x, outputs=3)
    inputs = codes, w, normal(size=24), scale, 1e-3, np.int32([5, 3]), zero_point
    y = b.node("QAttention", *inputs, num_heads=2, **own)
    y = b.node("SkipLayerNormalization", y, x, normal(size=8), **own)
    turned = b.node("Transpose", codes, perm=[0, 2, 1])
    return b.model(y, b.node("MatMulInteger", codes, turned, zero_point, zero_point)), b.feeds


def test_every_target_gives_the_same_bytes(target):
    model, feeds = encoder()
    got = pickle.loads(pickle.dumps(load(model))).run(feeds)
    with using(default_backend()):
        native = load(model).run(feeds)
    assert all(np.isfinite(y).all() and len(np.unique(y)) > 20 for y in native)
    assert [y.tobytes() for y in got] == [y.tobytes() for y in native]


def test_damaged_files_give_an_error_or_a_result():
    (model, feeds), random, refused = encoder(), np.random.default_rng(0), 0
    data = model.SerializeToString()
    for _ in range(150):
        damaged = bytearray(data)
        damaged[random.integers(len(data))] = random.integers(256)
        try:
            load(damaged).run(feeds)
        except (ValueError, TypeError):
            refused += 1
    assert 30 < refused < 150
