"""Views, copies and the arithmetic on unquantized numbers, against NumPy."""

import math
import operator

import numpy as np
import pytest

import qkern
from qkern._graph.draft import Draft
from qkern._graph.emitter import Emitter
from qkern._graph.nodes import Input, Label
from qkern._graph.runner import Runner
from qkern._ops.context import current_backend

TYPES = [np.dtype(name) for name in "? u1 u2 u4 u8 i1 i2 i4 i8 f2 f4 f8".split()]
ONE_OF_EACH_CPU = "portable", "aarch32-neon", "aarch64-neon"


def evaluate(arrays, nodes):
    """Each node is an operator, the numbers of its inputs, a type and attributes."""
    inputs = [Input(str(i), array.dtype, None) for i, array in enumerate(arrays)]
    draft, label = Draft(inputs, 0), Label("it", "Test")
    outputs = [("", draft.add(*node[:3], label, **node[3])) for node in nodes]
    feeds = {item.name: array for item, array in zip(inputs, arrays, strict=True)}
    return Runner(draft.finish(outputs), current_backend()).run(feeds)


def samples(random, dtype, count=300):
    """Random bits, small numbers, and the edges of the type."""
    if dtype.kind == "b":
        return random.random(count) < 0.5
    values = random.integers(0, 256, count * dtype.itemsize, np.uint8).view(dtype).copy()
    values[::3] = (abs(random.normal(size=len(values[::3]))) * 20).astype(dtype)
    info = (np.finfo if dtype.kind == "f" else np.iinfo)(dtype)
    edges = [info.min, info.max, 0, 1, -1 if info.min else 2]
    edges += [np.inf, -np.inf, np.nan, -0.0, 65519.9, 2**-25] if dtype.kind == "f" else []
    values[random.choice(count, len(edges), replace=False)] = edges
    return values


def assert_same(got, wanted, what):
    """Bit for bit, if every NaN is the positive quiet one."""
    if wanted.dtype.kind == "f":
        wanted = np.where(np.isnan(wanted), wanted.dtype.type("nan"), wanted)
    np.testing.assert_array_equal(got, wanted, what, strict=True)
    assert got.tobytes() == wanted.tobytes(), what


def toward_zero(a, b):
    quotients = [
        0 if not y else abs(x) // abs(y) * (-1) ** ((x < 0) != (y < 0))
        for x, y in zip(a.tolist(), b.tolist(), strict=True)
    ]
    return np.array([n % 2**64 for n in quotients], np.uint64).astype(a.dtype)


@pytest.mark.parametrize("name", ONE_OF_EACH_CPU)
@np.errstate(all="ignore")
def test_arithmetic_in_every_type(name):
    random = np.random.default_rng(0)
    for dtype in TYPES[1:]:
        a, b = samples(random, dtype), samples(random, dtype)
        a, b = np.append(a, a[a == np.nanmin(a)][:1]), np.append(b, np.array([-1]).astype(dtype))
        functions = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply}
        functions["divide"] = operator.truediv if dtype.kind == "f" else toward_zero
        functions |= {"minimum": np.minimum, "maximum": np.maximum}
        with qkern.target(name):
            results = evaluate(
                [a, b], [("calculate", [0, 1], dtype, {"function": f}) for f in functions]
            )
        for (function, expected), got in zip(functions.items(), results, strict=True):
            chosen = (a != 0) | (b != 0) if "imum" in function else ...  # either zero will do
            assert_same(got[chosen], expected(a, b)[chosen], f"{function} of {dtype}")


@pytest.mark.parametrize("name", ONE_OF_EACH_CPU)
@np.errstate(all="ignore")
def test_casts_between_all_types(name):
    random = np.random.default_rng(1)
    for source in TYPES:
        x = (
            np.arange(2**16, dtype=np.uint16).view(source)
            if source == "f2"
            else samples(random, source)
        )
        with qkern.target(name):
            results = evaluate([x], [("cast", [0], dtype, {}) for dtype in TYPES])
        for dtype, got in zip(TYPES, results, strict=True):
            wanted = x
            if source.kind == "f" and dtype.kind in "iu":
                limits = float(np.iinfo(dtype).min), math.nextafter(np.iinfo(dtype).max + 1, 0)
                wanted = np.clip(np.nan_to_num(x.astype(np.float64)), *limits)
            assert_same(got, wanted.astype(dtype), f"{source} to {dtype}")


def test_the_functions_are_accurate():
    x = np.concatenate([np.linspace(-30, 30, 601), [1e-9, -3e-4, 1.1e-3, -0.5, 2.5]])
    functions = {name: getattr(math, name) for name in ("exp", "erf", "tanh", "floor", "ceil")}
    functions |= {"round": round, "sigmoid": lambda x: 1 / (1 + math.exp(-x))}
    functions["gelu"] = lambda x: x * math.erfc(-x / math.sqrt(2)) / 2
    results = evaluate([x], [("calculate", [0], x.dtype, {"function": name}) for name in functions])
    for (name, function), got in zip(functions.items(), results, strict=True):
        np.testing.assert_allclose(got, [*map(function, x)], rtol=1e-11, err_msg=name)


def test_a_sum_takes_its_terms_in_order_whichever_way_it_is_looped():
    x = np.random.default_rng(2).normal(size=(9, 700)) * 10.0 ** (np.arange(700) % 12)
    for rows in x, x[:2], np.asfortranarray(x):
        [got] = evaluate([rows], [("mean", [0], x.dtype, {"axes": [1], "keep": False})])
        assert got.tobytes() == (np.cumsum(rows, 1)[:, -1] / 700).tobytes()


def test_random_views_and_their_copies_match_numpys():
    random, e = np.random.default_rng(3), Emitter(math.inf)
    for _ in range(500):
        shape = random.choice([1, 2, 3, 4, 6, 17, 40], random.integers(1, 5))
        dtype = random.choice(["u1", "u1", "u2", "f4", "c16"])
        array = random.integers(0, 256, shape).astype(dtype)
        tensor = e.constant(array)
        for _ in range(4):
            axis, way = random.integers(array.ndim), random.integers(4)
            if way == 0:
                order = random.permutation(array.ndim).tolist()
                array, tensor = array.transpose(order), tensor.transposed(order)
            elif way == 1:
                part = slice(random.choice([None, 1]), None, int(random.choice([1, 2, -1, -3])))
                array, tensor = array[(slice(None),) * axis + (part,)], tensor.sliced(axis, part)
            elif way == 2:
                shape = 2, *(3 if size == 1 else size for size in array.shape)
                array, tensor = np.broadcast_to(array, shape), tensor.broadcast(shape)
            elif array.size:
                part = math.gcd(array.size, int(random.choice([1, 2, 6, 12])))
                shape = random.permutation([part, 1, array.size // part]).tolist()
                is_view = np.shares_memory(array.reshape(shape), array)
                assert (tensor.reshaped(shape) is not None) == is_view
                array, tensor = array.reshape(shape), e.reshape(tensor, shape)
        copied = e.dense(tensor, random.permutation(array.ndim).tolist())
        np.testing.assert_array_equal(e.value(copied), array, strict=True)
