"""Unquantized arithmetic at the edges of its types, which ONNX's node tests do not reach."""

import itertools
import math

import numpy as np
import pytest
from onnx_models import Builder

import qkern

EDGES = [0.0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 65, -65, 1e30, math.inf, -math.inf, math.nan]


def run(operator, *inputs, **attributes):
    b = Builder()
    y = b.node(operator, *(b.input(np.asarray(x)) for x in inputs), **attributes)
    return qkern.load(b.model(y)).run(b.feeds)[0]


def any_doubles(seed, count=3000):
    x = np.random.default_rng(seed).integers(0, 2**63, count).view(np.float64)
    return x[np.isfinite(x)]


def assert_same_with_signs(got, wanted, rtol=0.0):
    np.testing.assert_allclose(got, wanted, rtol)
    numbers = ~np.isnan(wanted)
    np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(wanted[numbers]))


def test_sine_and_cosine_of_any_size():
    nearest_to_a_quarter_turn = 6381956970095103 * 2.0**797
    x = [any_doubles(0), np.linspace(-9, 9, 999), np.arange(99) * math.pi / 2]
    x = np.concatenate([*x, [nearest_to_a_quarter_turn]])
    np.testing.assert_allclose(run("Sin", x), [*map(math.sin, x)], 2e-15)
    np.testing.assert_allclose(run("Cos", x[:-1]), [*map(math.cos, x[:-1])], 2e-15)
    assert run("Cos", x[-1]) == pytest.approx(-4.687165924254628e-19, rel=2e-15, abs=0)


def test_logarithms_and_exponentials():
    x = np.concatenate([any_doubles(1), 1 + np.linspace(-0.5, 0.5, 999) ** 9, [5e-324]])
    np.testing.assert_allclose(run("Log", x), [*map(math.log, x)], 1e-15)
    x = np.linspace(-699, 709.7, 999)
    np.testing.assert_allclose(run("Exp", x), [*map(math.exp, x)], 1e-15)
    np.testing.assert_allclose(run("Softplus", x), np.logaddexp(x, 0), 2e-15)


@pytest.mark.parametrize(
    "operator", "Abs Cos Exp IsInf IsNaN Log Neg Reciprocal Sin Sqrt Softplus".split()
)
@np.errstate(all="ignore")
def test_functions_at_the_edges(operator):
    x = np.array(EDGES)
    others = {"Neg": np.negative, "Softplus": lambda x: np.logaddexp(x, 0)}
    wanted = (others.get(operator) or getattr(np, operator.lower()))(x)
    assert_same_with_signs(run(operator, x), wanted, 1e-14)


@np.errstate(all="ignore")
def test_powers():
    x, y = np.array(list(itertools.product(EDGES, EDGES))).T
    assert_same_with_signs(run("Pow", x, y), np.array([*map(np.float64.__pow__, x, y)]), 1e-13)
    x, y = np.random.default_rng(2).uniform([0, -30], [50, 30], (999, 2)).T
    np.testing.assert_allclose(run("Pow", x, y), x**y, 1e-13)
    for x in any_doubles(3), any_doubles(3).view(np.float32), any_doubles(3).view(np.float16):
        for two in x.dtype.type(2), np.int64(2):
            np.testing.assert_array_equal(run("Pow", x, two), x * x, strict=True)
    got = run("Pow", [3, -3, 2, 1, -1, -1, 0], [39, 39, -1, -5, -5, -4, 0])
    assert got.tolist() == [3**39, -(3**39), 0, 1, -1, 1, 1]
    assert run("Pow", np.int32([9, 10, 7]), np.float32([0.5, 9, 2])).tolist() == [3, 10**9, 49]


@np.errstate(all="ignore")
def test_remainders_are_exact():
    edges = np.array(list(itertools.product(EDGES, EDGES))).T
    x, y = np.concatenate([edges, [any_doubles(4)[:900], -any_doubles(5)[:900]]], axis=1)
    assert_same_with_signs(run("Mod", x, y, fmod=1), np.fmod(x, y))
    assert_same_with_signs(run("Mod", x, y), np.mod(x, y))
    for dtype in np.int8, np.uint8:
        x, y = np.indices((256, 256)).astype(dtype)
        np.testing.assert_array_equal(run("Mod", x, y, fmod=1), np.fmod(x, y), strict=True)
        np.testing.assert_array_equal(run("Mod", x, y), np.mod(x, y), strict=True)


@pytest.mark.parametrize("dtype", "i1 u1 i8 u8 f2 f4".split())
def test_comparisons_and_choices_of_any_bits(dtype):
    random = np.random.default_rng(6)
    a, b = random.integers(0, 256, (2, 20, 48), np.uint8).view(dtype)
    b[::3] = a[::3]
    for operator, wanted in ("Equal", a == b), ("Less", a < b), ("GreaterOrEqual", a >= b):
        np.testing.assert_array_equal(run(operator, a, b), wanted, strict=True)
    condition = random.integers(0, 3, (2, 20, 1), np.uint8)  # any byte but 0 is true
    got = run("Where", condition.view(bool), a, b[0])
    assert got.tobytes() == np.where(condition, a, b[0]).tobytes()
    a = np.nan_to_num(a)
    np.testing.assert_array_equal(run("ArgMin", a, axis=1, keepdims=0), a.argmin(1))
    np.testing.assert_array_equal(run("Abs", a), abs(a), strict=True)
    np.testing.assert_array_equal(run("Sign", a), np.sign(a), strict=True)


@pytest.mark.parametrize("length", [0, 1, 16, 17, 257, 5000])
def test_running_sums_of_any_length(length):
    x = np.random.default_rng(length).integers(-99, 99, (2, length, 3))
    for exclusive, reverse, dtype in itertools.product((0, 1), (0, 1), ("i8", "f4")):
        wanted = np.flip(np.flip(x, 1).cumsum(1), 1) if reverse else x.cumsum(1)
        got = run("CumSum", x.astype(dtype), -2, exclusive=exclusive, reverse=reverse)
        np.testing.assert_array_equal(got, (wanted - x * exclusive).astype(dtype), strict=True)


def test_norms_neither_overflow_nor_cancel():
    x = np.float32([[1e30, -1e30], [1e7, 1e7 + 2], [0, 0]])
    x_in_float32s_range = x.clip(-(2.0**60), 2.0**60)  # for the squares, which its kernel adds up
    got = run("LayerNormalization", x_in_float32s_range, np.float32([1, 2]), epsilon=1e-12)
    assert got.tolist() == [[1, -2], [-1, 2], [0, 0]]
    np.testing.assert_allclose(run("ReduceL2", x, [1]), np.hypot(x[:, :1], x[:, 1:]), 1e-7)
    np.testing.assert_allclose(
        run("LpNormalization", x, p=1), [[0.5, -0.5], [0.5] * 2, [0, 0]], 1e-6
    )
    x = np.float32([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0]])
    wanted = [[1000 + math.log(2)], [-np.inf], [np.inf]]
    np.testing.assert_allclose(run("ReduceLogSumExp", x, [1]), wanted, 1e-7)


@pytest.mark.parametrize(
    ("operator", "inputs", "message"),
    [
        ("GatherElements", [np.ones((2, 3)), [[0, 2, 0]]], "index 2 is out of bounds"),
        ("GatherElements", [np.ones((2, 3)), [[0] * 4]], "do not fit the shape"),
        ("GatherND", [np.ones((2, 3)), [[0, 3]]], "index 3 is out of bounds"),
        ("ScatterND", [np.ones((2, 3)), [[0, -4]], [1.0]], r"index \[0, -4\] is out of bounds"),
        ("Range", [0, 5, 0], "cannot count from 0 to 5 in steps of 0"),
        ("Expand", [np.ones(3), [2]], "do not broadcast"),
        ("Expand", [np.ones(1), [-1]], r"would have the shape \(-1,\)"),
        ("LayerNormalization", [np.ones(3), np.ones((2, 3))], "do not fit the shape"),
        ("InstanceNormalization", [np.ones((1, 3, 2)), *np.ones((2, 2))], "weights have shapes"),
        ("Where", [[1], [1], [2]], "it must be bool"),
        ("Equal", [[1], [1.0]], "its inputs are int64 and float64"),
        ("Sqrt", [[4]], "it must be a float"),
    ],
)
def test_what_does_not_fit_is_named(operator, inputs, message):
    with pytest.raises(ValueError, match=rf"\({operator}\).*{message}"):
        run(operator, *inputs)


@pytest.mark.parametrize("name", ["aarch32-neon", "aarch64-neon"])
def test_the_bytes_are_the_same_on_arm(name):
    b = Builder()
    wide = np.concatenate([any_doubles(7)[:100], EDGES, b.random.normal(size=300) * 9])
    outputs = []
    for values in wide, wide.view(np.float32):
        x, y = b.input(values), b.input(values[::-1])
        outputs += [b.node(f, x) for f in "Abs Cos Exp Log Mish Sign Sin Softplus".split()]
        outputs += [b.node(f, x, y) for f in "Less Mod Pow PRelu".split()]
    x = b.image(2, 3, 9, 40)
    outputs += [b.node("LayerNormalization", x, np.ones(40)), b.node("LogSoftmax", x)]
    outputs += [b.node("Resize", x, "", [1, 1, 1.7, 0.4], mode=m) for m in ("linear", "cubic")]
    native = qkern.load(b.model(*outputs)).run(b.feeds)
    with qkern.target(name):
        emulated = qkern.load(b.model(*outputs)).run(b.feeds)
    for output, got, wanted in zip(outputs, emulated, native, strict=True):
        assert got.tobytes() == wanted.tobytes(), output


def test_random_einstein_sums():
    random, sizes = np.random.default_rng(8), dict(zip("abcdE", (2, 3, 4, 1, 2), strict=True))
    for _ in range(100):
        terms = ["".join(random.choice([*sizes], random.integers(4))) for _ in range(2)]
        terms, dots = terms[: random.integers(1, 3)], "..." * random.integers(2)
        names = random.permutation(sorted({*"".join(terms)}))[: random.integers(4)]
        equation = ", ".join(dots + term for term in terms)
        equation += f"->{''.join(names)}{dots}" * random.integers(2)
        batches = [[(), (1,), (3,), (2, 3)][random.integers(4) * bool(dots)] for _ in terms]
        shapes = [(*b, *map(sizes.get, term)) for b, term in zip(batches, terms, strict=True)]
        dtype = random.choice(["f4", "i8"])
        inputs = [random.integers(-3, 4, shape).astype(dtype) for shape in shapes]
        got = run("Einsum", *inputs, equation=equation)
        np.testing.assert_array_equal(got, np.einsum(equation, *inputs), equation, strict=True)
