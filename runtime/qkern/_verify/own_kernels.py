"""Cases for a user's own kernels, from the user's own cases and NumPy reference."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._backends.backend import Array, Call
from .._build.manifest import Description
from .._ops.context import current_backend
from .._reference.basics import f32
from .case import DTYPES, Case, KernelInfo, Rng, between, pick, random_codes
from .singles import code_output, gemm_fields, random_scales, random_weights, to_codes, trial
from .suites.conv import tails


class OwnSuite(NamedTuple):
    """For the kernels of one role."""

    cases: Callable[[Rng, str], list[dict[str, Any]]]  # it is given the target's name
    reference: Callable[..., Any]
    result: str  # of a GEMM; empty for any other kernel
    fields: list[str]  # the user's own


def own_cases(rng: Rng, kernel: Description, suite: OwnSuite) -> Iterator[Case]:
    given = [_checked(kernel, suite, case) for case in suite.cases(rng, kernel.target)]
    if not suite.result:
        yield from (_plain_case(kernel, suite, case) for case in given)
        return
    shapes = list(tails(rng, KernelInfo(kernel.name, kernel.role, kernel.mr, kernel.nr, kernel.kr)))
    pairs = zip(itertools.cycle(shapes), itertools.cycle(given))
    for shape, case in itertools.islice(pairs, max(len(shapes), len(given))):
        yield _gemm_case(rng, kernel, suite, case, *shape)


def _element_type(ctype: str) -> str:
    name = ctype.removeprefix("const ").removesuffix(" *")
    return {"float": "float32", "size_t": "uint64", "ptrdiff_t": "int64"}.get(name, name[:-2])


def _converted(what: str, value: Any, dtype: str) -> Array:
    """Floats are rounded to float32. Whole numbers must fit."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{what} must hold numbers")
    with np.errstate(all="ignore"):
        result = np.array(array, order="C").astype(dtype)
    if dtype != "float32" and not np.array_equal(result, array):
        raise ValueError(f"{what} has a value that does not fit {dtype}")
    return result


def _is_output(ctype: str) -> bool:
    return "*" in ctype and not ctype.startswith("const ")


def _checked(kernel: Description, suite: OwnSuite, case: Mapping[str, Any]) -> dict[str, Any]:
    """With the types that C will see, so that the reference sees the same values."""
    if unknown := [name for name in case if name not in suite.fields]:
        raise ValueError(
            f"a case of {kernel.role} sets {unknown[0]!r}, which is no field of its own"
        )
    checked: dict[str, Any] = {}
    for name in suite.fields:
        (ctype, count), what = kernel.fields[name], f"`{name}`, in a case of {kernel.role},"
        if name not in case and not _is_output(ctype):
            raise ValueError(f"a case of {kernel.role} does not set {name!r}")
        if name not in case or (case[name] is None and "*" in ctype):
            checked |= {name: None} if name in case else {}
            continue
        value = _converted(what, case[name], _element_type(ctype))
        if "*" not in ctype and value.size != count:
            raise ValueError(f"{what} has {value.size} values, and not {count}")
        is_number = "*" not in ctype and count == 1
        checked[name] = (
            value if not is_number else value.flat[0] if ctype == "float" else value.item()
        )
    return checked


def _copied(case: Mapping[str, Any]) -> dict[str, Any]:
    """A reference may work in place."""
    return {
        name: value.copy() if isinstance(value, np.ndarray) else value
        for name, value in case.items()
    }


def _described(case: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name}={v.dtype}{list(v.shape)}" if isinstance(v, np.ndarray) else f"{name}={v}"
        for name, v in case.items()
    )


def _arguments(
    call: Call, kernel: Description, case: Mapping[str, Any], outputs: Mapping[str, Array]
) -> bytes:
    values = {
        name: call.address(array, writes=True, reads=name in case)
        for name, array in outputs.items()
    }
    for name, value in case.items():
        if name not in outputs and value is not None:
            is_pointer = "*" in kernel.fields[name][0]
            values[name] = call.address(value) if is_pointer else np.asarray(value).tolist()
    return call.own_struct(kernel.arguments, values)


def _plain_case(kernel: Description, suite: OwnSuite, case: dict[str, Any]) -> Case:
    answer = suite.reference(**_copied(case))
    writable = [name for name in suite.fields if _is_output(kernel.fields[name][0])]
    if not isinstance(answer, dict) or not answer or not set(answer) <= set(writable):
        raise ValueError(
            f"the reference of {kernel.role} must return a dict of arrays for its pointers "
            f"that are not const: {', '.join(writable) or 'it has none'}"
        )
    expected = {
        name: _converted(
            f"`{name}`, from the reference of {kernel.role},",
            value,
            _element_type(kernel.fields[name][0]),
        ).reshape(np.shape(value) or 1)
        for name, value in answer.items()
    }

    for name in (name for name in expected if case.get(name) is not None):
        if expected[name].size != case[name].size:
            raise ValueError(
                f"`{name}` has {case[name].size} values in a case of {kernel.role}, "
                f"and {expected[name].size} from its reference"
            )
        expected[name] = expected[name].reshape(case[name].shape)

    def run() -> tuple[Array, ...]:
        call = current_backend().call()
        # An array that the case gives and the reference does not is scratch.
        outputs = {name: np.empty_like(array) for name, array in expected.items()}
        outputs |= {name: case[name].copy() for name in writable if case.get(name) is not None}
        call.run(
            "qk_try_kernel", kernel.name.encode() + b"\0", _arguments(call, kernel, case, outputs)
        )
        return tuple(outputs[name] for name in expected)

    return Case(_described(case), run, tuple(expected.values()))


def _gemm_case(
    rng: Rng,
    kernel: Description,
    suite: OwnSuite,
    case: dict[str, Any],
    rows: int,
    n: int,
    k: int,
    extreme: bool,
) -> Case:
    m = (rows - 1) % kernel.mr + 1
    weights, x = (
        random_weights(rng, (n, 1, k), rng.random() < 0.5),
        random_codes(rng, (1, m, k), DTYPES[0], extreme),
    )
    fields, sums = gemm_fields(kernel, x, weights, between(rng, 0, 255), max(k, kernel.kr))
    sums = (sums + weights.bias).astype(np.int32)
    scales, offsets = random_scales(rng, sums), f32(rng.uniform(-20, 20, n))
    answer = suite.reference(sums.copy(), scales.copy(), offsets.copy(), **_copied(case))
    what = f"the result of the reference of {kernel.role}"
    expected = _converted(what, answer, "int32" if suite.result == "int32" else "float32")
    if expected.shape != sums.shape:
        raise ValueError(f"{what} has the shape {expected.shape}, and the sums {sums.shape}")
    if suite.result == "codes":
        fields |= (output := code_output(rng, pick(rng, DTYPES)))
        expected = to_codes(np.rint(expected), output)
    fields |= {
        "scales": scales,
        "offsets": offsets,
        "multiplier": kernel.name,
        "y_pixel": n * expected.itemsize,
    }

    def with_arguments(call: Call) -> dict[str, Any]:
        return fields | {"args": call.constant(_arguments(call, kernel, case, {}))}

    run = partial(trial, "qk_try_layer", "qk_layer_trial", kernel.name, with_arguments, expected)
    return Case(", ".join(filter(None, [f"m={m}, n={n}, k={k}", _described(case)])), run, expected)
