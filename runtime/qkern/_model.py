"""The public face of a loaded model."""

from __future__ import annotations

import importlib
from typing import Any

from ._backends.backend import Array
from ._backends.float_mode import in_default_float_mode
from ._formats import UnknownFormat, identify
from ._graph.inputs import InputsOrTensors
from ._graph.nodes import Graph, Input, Label, Node
from ._graph.runner import Runner
from ._ops.context import backend_in_pickle, current_backend, target_for_pickle

_PICKLE_VERSION = 1


class Model:
    """What `load` returns. It keeps the target that it was loaded under; threads may share it."""

    def __init__(self, source: Any) -> None:
        try:
            self._import(*identify(source))
        except UnknownFormat as error:
            raise UnknownFormat(error.label, "an ONNX model or a TFLite model") from None

    @in_default_float_mode
    def _import(self, kind: str, source: Any) -> None:
        # By name, since each needs a package that qkern does not.
        importer = importlib.import_module(f"qkern.{kind}._lower")
        self._runner = Runner(importer.import_graph(source), current_backend())

    @property
    def inputs(self) -> list[Input]:
        """The `name`, `dtype` and `shape` of each. A symbolic dimension is a string."""
        return list(self._runner.graph.inputs)

    @property
    def outputs(self) -> list[str]:
        """The names of what `run` returns."""
        return [name for name, _ in self._runner.graph.outputs]

    @property
    def quantizations(self) -> dict[str, tuple[float, int]]:
        """The scale and the zero point of each input and output that is codes, by its name."""
        return dict(self._runner.graph.quantizations)

    @property
    def target(self) -> str:
        return self._runner.backend.name

    def run(self, inputs: InputsOrTensors) -> list[Array]:
        """The outputs, as new C-contiguous arrays, for a dict with a value of each input.

        A bare array will do for a model with one input. An input of codes takes a QTensor too.
        """
        return self._runner.run(inputs)

    def __repr__(self) -> str:
        names = [item.name for item in self.inputs]
        return f"Model(inputs={names}, outputs={self.outputs}, target={self.target!r})"

    def __getstate__(self) -> dict[str, Any]:
        """Plain values and arrays only, so that no private name is in a pickle."""
        inputs, nodes, outputs, _ = self._runner.graph
        return {
            "version": _PICKLE_VERSION,
            "inputs": [tuple(item) for item in inputs],
            "nodes": [(*node[:-1], tuple(node.label)) for node in nodes],
            "outputs": outputs,
            "quantizations": self.quantizations,
            "target": target_for_pickle(self._runner.backend),
        }

    @in_default_float_mode
    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] > _PICKLE_VERSION:
            raise ValueError("this model was pickled by a later version of qkern")
        inputs = [Input(*item) for item in state["inputs"]]
        nodes = [Node._make([*fields, Label(*label)]) for *fields, label in state["nodes"]]
        graph = Graph(inputs, nodes, state["outputs"], state.get("quantizations", {}))
        self._runner = Runner(graph, backend_in_pickle(state["target"]))


def load(model: Any) -> Model:
    """Load a quantized ONNX or TFLite model from a path, from bytes or from an `onnx.ModelProto`.

    Raises ValueError if it is malformed, or with a list of every node that is not supported.
    """
    return Model(model)


def load_as(kind: str, source: Any) -> Model:
    """With one importer, whatever the content."""
    model = Model.__new__(Model)
    model._import(kind, source)
    return model
