"""What the graph knows of an operator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..steps import Layer
from ..tensors import Tensor


class Operator(NamedTuple):
    # Takes an Emitter, the node's inputs, and its attributes as keywords.
    lower: Callable[..., Tensor]
    # This many inputs are tensors, or all are. The rest decide shapes, so they come as arrays.
    tensors: int | None = None
    reads_elements: bool = True  # of those tensors
    layers: Callable[..., Sequence[Layer]] | None = None  # takes the attributes
