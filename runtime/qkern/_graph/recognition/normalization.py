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


def _base_of_square(term: Term) -> Term | None:
    if (operands := term.of("power")) and operands[1].scalar == 2:
        return operands[0]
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


def _spelled(term: Term) -> Term | None:
    candidates = [(a, _inverse_deviation(b)) for a, b in term.either_way("multiply")]
    if operands := term.of("divide"):
        candidates.append((operands[0], _deviation(operands[1])))
    for centered, found in candidates:
        if found and found.centered is centered and found.x.dtype == FLOAT32:
            return _normalize(term, found.x, **found.attributes)
    return None


def _as_batch_norm(term: Term) -> Term | None:
    """TensorFlow writes x * factor + (offset - mean * factor), with the gain in the factor."""
    for product, rest in term.either_way("add"):
        for x, factor in product.either_way("multiply") if rest.of("subtract") else ():
            offset, shift = rest.inputs
            for inverse, gain in factor.either_way("multiply"):
                found = _inverse_deviation(inverse)
                if found and found.x is x and (found.mean, factor) in shift.either_way("multiply"):
                    return _normalize(term, x, gain, offset, **found.attributes)
    return None


def _with_weights(term: Term) -> Term | None:
    for function, count in ("multiply", 1), ("add", 2):
        for norm, weights in term.either_way(function):
            if len(norm.of("normalize")) == count and weights.constant is not None:
                return _normalize(norm, *norm.inputs, weights, **norm.attributes)
    return None


RULES: list[Rule] = [_whole, _spelled, _as_batch_norm, _with_weights]
