"""Softmax, and attention: softmax(q @ k * scale + mask) @ v."""

from __future__ import annotations

from typing import NamedTuple

from .rewriting import FLOAT32, Rule, Term

_HIDDEN = -(2.0**100)  # a score that is replaced by this or less might as well have it added
_MOST_MASKS = 4


def _softmax(term: Term) -> Term | None:
    if not term.of("softmax"):
        return None
    [x], given = term.inputs, term.attributes
    if given["scale"] is not None:  # it is of codes, and their zero point makes no difference
        x = term.make("dequantize", [x], input=(given["scale"], 0))
    axes = {"axis": given["axis"], "onwards": given.get("flatten", False)}
    return term.make("softmax_floats", [x], **axes) if x.dtype == FLOAT32 else None


class _Scores(NamedTuple):
    q: Term
    k: Term
    scale: Term | None
    mask: Term | None


def _scaled_product(term: Term) -> _Scores | None:
    if operands := term.of("matmul"):
        return _Scores(operands[0], operands[1], None, None)
    for product, factor in term.either_way("multiply"):
        if (operands := product.of("matmul")) and factor.is_static:
            return _Scores(operands[0], operands[1], factor, None)
    if (parts := term.of("divide")) and (operands := parts[0].of("matmul")) and parts[1].is_static:
        return _Scores(operands[0], operands[1], term.calculate("divide", 1, parts[1]), None)
    return None


def _scores(term: Term, masks: int) -> _Scores | None:
    """Several masks become one, which every layer that has them can share."""
    if (found := _scaled_product(term)) or not masks:
        return found
    for rest, mask in term.either_way("add"):
        if found := _scores(rest, masks - 1):
            total = term.calculate("add", found.mask, mask) if found.mask else mask
            return found._replace(mask=total)
    return _partly_hidden(term, masks) if term.of("where") else None


def _partly_hidden(term: Term, masks: int) -> _Scores | None:
    """Where scores are replaced by a huge negative number, that number replaces their mask.

    Added to the mask, it could overflow, and a row that is wholly hidden would become NaN.
    """
    condition, *choices = term.inputs
    for side, fill in enumerate(choices):
        is_huge = (value := fill.constant) is not None and value.size == 1 and value <= _HIDDEN
        if is_huge and (found := _scores(choices[1 - side], masks - 1)):
            offsets = [fill, found.mask or term.store(0)][:: -1 if side else 1]
            return found._replace(mask=term.make("where", [condition, *offsets]))
    return None


def _unguarded(shares: Term) -> Term:
    """Without the test for NaN by which PyTorch gives zeros for a row that is wholly hidden."""
    if shares.of("where"):
        condition, zero, rest = shares.inputs
        value = zero.constant
        if condition.of("is_nan") == [rest] and value is not None and value.size == 1:
            return rest if value.ndim < 3 and not value.item() else shares
    return shares


def _attention(term: Term) -> Term | None:
    if not term.of("matmul"):
        return None
    guarded, v = term.inputs
    shares = _unguarded(guarded)
    if not shares.of("softmax_floats") or not (found := _scores(shares.inputs[0], _MOST_MASKS)):
        return None
    inputs = [found.q, found.k, v, found.scale or term.store(1), *filter(None, [found.mask])]
    options = shares.attributes | {"zeroes_nans": shares is not guarded}
    return term.make("attention", inputs, label=term.called("Attention"), **options)


RULES: list[Rule] = [_softmax, _attention]
