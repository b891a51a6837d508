"""Einsum of one or two operands. Two are arranged as stacks of matrices, and meet in a MatMul."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from .._graph.operators.subscripts import REST
from . import _layers
from ._movement import moved
from ._operation import Lowering, Operation
from ._values import Value

_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")
_MOST_LETTERS = 256
# The rows and the columns of a product that has no letter for them. Each has the size 1.
_NO_ROWS, _NO_COLUMNS = "0", "1"


def _parsed(equation: str, operands: int) -> tuple[list[str], str]:
    """The term of each operand, and that of the result."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    parts = [*left.split(","), right]
    if len(equation) > _MOST_LETTERS or not all(map(_TERM.fullmatch, parts)):
        raise ValueError(f"its equation, {equation[:_MOST_LETTERS]!r}, is malformed")
    *terms, result = (part.replace("...", REST) for part in parts)
    letters = "".join(terms)
    if not arrow:
        result = REST + "".join(sorted(c for c in letters if letters.count(c) == 1 and c != REST))
    if len(terms) != operands or len({*result}) < len(result) or {*result} - {*letters, REST}:
        raise ValueError(f"its equation, {equation!r}, does not fit its {operands} inputs")
    return terms, result


def _arranged(node: Operation, x: Value, term: str, wanted: Sequence[str]) -> Value:
    if {*term} - {*"".join(wanted), _NO_ROWS, _NO_COLUMNS}:  # a sum, which codes cannot take
        return node.emit("arrange_axes", [x.plain()], x.dtype, term=term, wanted=tuple(wanted))
    return moved(replace(node, inputs=[x]), "arrange_axes", term=term, wanted=tuple(wanted))


def _einsum(node: Operation) -> Value:
    terms, result = _parsed(node.attributes["equation"], len(node.inputs))
    if len(terms) == 1:
        return _arranged(node, node.input(0), terms[0], result)
    if len(terms) > 2:
        raise ValueError(f"it has {len(terms)} operands; one or two are supported")
    (a, b), kept = terms, result.replace(REST, "")
    depth = "".join(c for c in dict.fromkeys(a) if c in b and c not in (*kept, REST))
    rows = next((c for c in reversed(kept) if c not in b), _NO_ROWS)
    columns = next((c for c in reversed(kept) if c not in a), _NO_COLUMNS)
    # Any other letter of the result is an axis of the stacks, along which an operand may broadcast.
    stack = REST * (REST in a + b) + "".join(c for c in kept if c not in (rows, columns))
    operands = [
        _arranged(node, node.input(0), a, [*stack, rows, depth]),
        _arranged(node, node.input(1), b, [*stack, depth, columns]),
    ]
    product = _layers.matmul(replace(node, inputs=operands))
    return _arranged(node, product, stack + rows + columns, result)


LOWERINGS: dict[str, Lowering] = {"Einsum": _einsum}
