"""A model as data, for no particular shapes and in no framework's terms."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._ops.elementwise import Quantization

_MOST_NAMES = 3  # of the nodes that are refused for one reason

_FEW_ELEMENTS = 64  # arrays of more are the same only if they are one array
_REFUSALS = ValueError, TypeError, LookupError, ArithmeticError


class Label(NamedTuple):
    """What the model's file calls a node."""

    name: str
    operator: str

    def __str__(self) -> str:
        return f"{self.name!r} ({self.operator})"


class Node(NamedTuple):
    """One tensor, and how to make it. Pickles hold these fields, so attributes are plain values."""

    operator: str  # a key of OPERATORS, or "input"
    inputs: tuple[int, ...]  # the numbers of earlier nodes
    dtype: np.dtype[Any]
    attributes: dict[str, Any]
    label: Label


class Input(NamedTuple):
    """A dimension is a size, or a name if it is symbolic. Without a shape, any is accepted."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...] | None


class Graph(NamedTuple):
    inputs: list[Input]  # they are the first nodes
    nodes: list[Node]
    outputs: list[tuple[str, int]]  # each one's name and node
    # What the codes of inputs and outputs stand for, by name, where the file gives them one scale.
    quantizations: Mapping[str, Quantization] = {}


class NodeError(ValueError):
    """Why a node cannot be run. The message starts with its label."""

    parts: tuple[Label, str] | None = None  # that label and the reason, if they are known apart


class blaming:
    """Gives an error the label of its node. As a class, it costs a plan less than a generator."""

    __slots__ = ("_label",)

    def __init__(self, label: Label) -> None:
        self._label = label

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, _REFUSALS) and not isinstance(error, NodeError):
            blamed = NodeError(f"{self._label}: {error}")
            blamed.parts = self._label, str(error)
            raise blamed from error


def refusal(problems: Iterable[object]) -> ValueError:
    """Nodes with the same operator and the same reason share a line."""
    groups: dict[tuple[str, str], dict[str, None]] = {}
    for problem in problems:
        if isinstance(problem, NodeError) and problem.parts:
            (name, operator), reason = problem.parts
            groups.setdefault((operator, reason), {})[repr(name)] = None
        else:
            groups["", str(problem)] = {}
    lines = ""
    for (operator, reason), names in groups.items():
        more = f" and {len(names) - _MOST_NAMES} more" * (len(names) > _MOST_NAMES)
        nodes = f"{', '.join(list(names)[:_MOST_NAMES])} ({operator}){more}: " * bool(names)
        lines += f"\n  {nodes}{reason}"
    return ValueError(f"the model cannot be run, because of these nodes:{lines}")


def key_of(value: Any) -> Hashable:
    """Equal for equal attributes. It may hold the id of an array, so keep those alive."""
    if isinstance(value, dict):
        return tuple((name, key_of(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(key_of, value))
    if not isinstance(value, np.ndarray):
        return repr(value)  # which tells -0.0 from 0
    if value.size > _FEW_ELEMENTS or value.dtype.hasobject:
        return id(value)
    return value.dtype, value.shape, value.tobytes()


def without_dead_nodes(graph: Graph) -> Graph:
    needed = {*range(len(graph.inputs)), *(number for _, number in graph.outputs)}
    for number in reversed(range(len(graph.nodes))):
        if number in needed:
            needed.update(graph.nodes[number].inputs)
    renumbered = {old: new for new, old in enumerate(sorted(needed))}

    def renumber(numbers: Sequence[int]) -> tuple[int, ...]:
        return tuple(renumbered[number] for number in numbers)

    nodes = [graph.nodes[old] for old in renumbered]
    return graph._replace(
        nodes=[node._replace(inputs=renumber(node.inputs)) for node in nodes],
        outputs=[(name, renumbered[number]) for name, number in graph.outputs],
    )
