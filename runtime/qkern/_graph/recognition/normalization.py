"""Layer normalization: (x - mean) / sqrt(variance + epsilon) * gain + offset."""

from __future__ import annotations

from typing import Any, NamedTuple

from .rewriting import FLOAT32, Rule, Term


class _Deviation(NamedTuple):
    """sqrt(variance + epsilon)"""

    x: Term
    mean: Term
    centered: Term
    attributes: dict[str, Any]  # of "normalize"


def _normalize(term: Term, *inputs: Term, **attributes: Any) -> Term:
    return term.make("normalize", inputs, label=term.called("LayerNormalization"), **attributes)


def _whole(term: Term) -> Term | None:
    if not term.of("layer_norm") or any(x.dtype != FLOAT32 for x in term.inputs):
        return None
    given = term.attributes
    return _normalize(
        term, *term.inputs, axes=[given["axis"]], onwards=True, epsilon=given["epsilon"]
    )


def _square(term: Term) -> Term | None:
    """A product has a kernel, and a power has none."""
    if (operands := term.of("power")) and operands[1].scalar == 2:
        return term.calculate("multiply", operands[0], operands[0])
    return None


def _base_of_square(term: Term) -> Term | None:
    return next((a for a, b in term.either_way("multiply") if a is b), None)


def _deviation(term: Term) -> _Deviation | None:
    for variance, epsilon in term.inputs[0].either_way("add") if term.of("sqrt") else ():
        if epsilon.scalar is None or not variance.of("mean") or not variance.attributes["keep"]:
            continue
        centered = _base_of_square(variance.inputs[0])
        if centered and centered.of("subtract"):
            x, mean = centered.inputs
            if mean.of("mean") == [x] and mean.attributes == variance.attributes:
                axes = {"axes": mean.attributes["axes"], "onwards": False}
                return _Deviation(x, mean, centered, axes | {"epsilon": epsilon.scalar})
    return None


def _inverse_deviation(term: Term) -> _Deviation | None:
    operands = term.of("divide")
    return _deviation(operands[1]) if operands and operands[0].scalar == 1 else None


def _factor(term: Term) -> tuple[_Deviation, Term | None] | None:
    """1 / deviation, and the gain if it has been multiplied by one."""
    for inverse, gain in ((term, None), *term.either_way("multiply")):
        if found := _inverse_deviation(inverse):
            return found, gain
    return None


def _spelled(term: Term) -> Term | None:
    candidates = [(a, _factor(b)) for a, b in term.either_way("multiply")]
    if (operands := term.of("divide")) and (deviation := _deviation(operands[1])):
        candidates.append((operands[0], (deviation, None)))
    for centered, factor in candidates:
        if factor and factor[0].centered is centered and centered.dtype == FLOAT32:
            found, gain = factor
            return _normalize(term, found.x, *filter(None, [gain]), **found.attributes)
    return None


def _as_batch_norm(term: Term) -> Term | None:
    """TensorFlow writes x * factor + (offset - mean * factor), with any gain in the factor."""
    for product, rest in term.either_way("add"):
        for x, factor in product.either_way("multiply") if rest.of("subtract") else ():
            if parts := _factor(factor):
                (found, gain), (offset, shift) = parts, rest.inputs
                if found.x is x and (found.mean, factor) in shift.either_way("multiply"):
                    return _normalize(term, x, gain or term.store(1), offset, **found.attributes)
    return None


def _with_weights(term: Term) -> Term | None:
    for function, count in ("multiply", 1), ("add", 2):
        for norm, weights in term.either_way(function):
            if len(norm.of("normalize")) == count and weights.constant is not None:
                return _normalize(norm, *norm.inputs, weights, **norm.attributes)
    return None


RULES: list[Rule] = [_whole, _square, _spelled, _as_batch_norm, _with_weights]
