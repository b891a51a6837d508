"""GELU in its two forms, and sigmoid."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from numpy.polynomial import Polynomial

from .rewriting import FLOAT32, Rule, Term

_ROOT, _CUBIC = math.sqrt(2 / math.pi), 0.044715
_DEEPEST = 5  # operators in the argument of erf or of tanh
_TOLERANCE = 1e-5  # exporters write the constants with six digits or more


def _sigmoid(term: Term, x: Term, linear: float = 1.0, cubic: float = 0.0) -> Term:
    return term.make("sigmoid_floats", [x], linear=linear, cubic=cubic)


def _gelu(term: Term, x: Term) -> Term:
    return term.make("gelu_floats", [x], label=term.called("Gelu"))


def _gelu_tanh(term: Term, x: Term) -> Term:
    """1 + tanh(u) is twice the sigmoid of 2u."""
    return term.calculate("multiply", x, _sigmoid(term, x, 2 * _ROOT, 2 * _ROOT * _CUBIC))


_WHOLE = {"gelu": _gelu, "gelu_tanh": _gelu_tanh, "sigmoid": _sigmoid}
# Each with the polynomial of x that it takes in 0.5 * x * (1 + function(...)).
_SPELLED = {
    "erf": (_gelu, [0, math.sqrt(0.5)]),
    "tanh": (_gelu_tanh, [0, _ROOT, 0, _ROOT * _CUBIC]),
}


def _whole(term: Term) -> Term | None:
    if term.name in _WHOLE and term.inputs[0].dtype == FLOAT32:
        return _WHOLE[term.name](term, term.inputs[0])
    return None


def _spelled(term: Term) -> Term | None:
    for half, x, gate in _three_factors(term):
        for function, sign in _beside_one(gate) if half.scalar == 0.5 else ():
            if function.name in _SPELLED:
                make, wanted = _SPELLED[function.name]
                found = _polynomial(function.inputs[0], x, _DEEPEST)
                fits = found is not None and len(found.coef) == len(wanted)
                if found and fits and np.allclose(sign * found.coef, wanted, _TOLERANCE, 0):
                    return make(term, x)
    return None


def _beside_one(gate: Term) -> Iterator[tuple[Term, int]]:
    """What is added to 1 or taken from it. Both functions are odd, so 1 - f(-u) is 1 + f(u)."""
    yield from ((other, 1) for one, other in gate.either_way("add") if one.scalar == 1)
    if (operands := gate.of("subtract")) and operands[0].scalar == 1:
        yield operands[1], -1


def _three_factors(term: Term) -> Iterator[tuple[Term, Term, Term]]:
    """In every order."""
    for a, rest in term.either_way("multiply"):
        for b, c in rest.either_way("multiply"):
            yield from ((a, b, c), (b, a, c), (b, c, a))


def _polynomial(term: Term, x: Term, depth: int) -> Polynomial | None:
    if term is x:
        return Polynomial([0, 1])
    if term.scalar is not None:
        return Polynomial([term.scalar])
    if not depth or term.name not in ("add", "multiply", "divide", "power"):
        return None
    a, b = (_polynomial(operand, x, depth - 1) for operand in term.inputs)
    if a is None or b is None:
        return None
    number = term.inputs[1].scalar
    if term.name == "divide":
        return a / number if number else None
    if term.name == "power":
        return a ** int(number) if number in (2, 3) else None
    return a + b if term.name == "add" else a * b


RULES: list[Rule] = [_whole, _spelled]
