"""A model's steps, layers and weights, as the parts of a `qk_compiled`."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..encode import Encoder, Layers, step_name
from ..steps import Layer
from . import literals
from .fixed import FixedModel
from .transcript import Created, Transcript

MOST_DATA = 2**29  # its text is three times as long, and a compiler holds all of that
_LONGEST_NAME = 63


class StepSource(NamedTuple):
    """The fields of a qk_compiled_step."""

    name: str
    planner: str
    params: str
    layer: int
    tensors: list[str]


class ModelSource(NamedTuple):
    definitions: list[str]  # of the arrays that the rest names
    layers: list[Created]
    steps: list[StepSource]
    constants: list[str]
    data_size: int  # the bytes of the weights, scales, biases, tables and constants

    @property
    def functions(self) -> set[str]:
        """Those of the runtime that it names."""
        kinds = {layer.kind for layer in self.layers}
        handlers = {f"{kind}_{verb}" for kind in kinds for verb in ("create", "destroy")}
        return handlers | {step.planner for step in self.steps}


class _NumberedLayers(Layers):
    backend: Transcript

    def __init__(self, backend: Transcript) -> None:
        super().__init__(backend)
        self._numbers: dict[object, int] = {}
        self.last = -1  # the one whose address was asked for

    def address(self, layer: Layer) -> int:
        self.last = self._numbers.setdefault(layer.key, len(self._numbers))
        return super().address(layer)


def write_model(model: FixedModel) -> ModelSource:
    transcript, program = Transcript(), model.program
    layers, steps = _NumberedLayers(transcript), []
    encoder = Encoder(layers)
    for step in program.steps:
        layers.last = -1
        fields = transcript.fields(encoder.step(transcript.call(), step))
        described = zip(map(transcript.fields, fields["tensors"]), step.tensors, strict=True)
        steps.append(
            StepSource(
                literals.string(step_name(step.label, _LONGEST_NAME)),
                f"qk_plan_{step.kind}",
                transcript.integer(fields["params"]),
                layers.last,
                [_tensor(description, *program.place(tensor)) for description, tensor in described],
            )
        )
    constants = [
        transcript.array(data.view(dtype)) if data.size else "NULL"
        for data, dtype in program.constants
    ]
    if transcript.data_size > MOST_DATA:
        raise ValueError(
            f"its weights take {transcript.data_size} bytes, and the limit is {MOST_DATA}"
        )
    return ModelSource(
        transcript.definitions(), transcript.objects, steps, constants, transcript.data_size
    )


def _tensor(t: dict[str, Any], buffer: int, offset: int) -> str:
    """A qk_compiled_tensor."""
    shape = ", ".join(str(t[axis]) for axis in ("batch", "height", "width", "channels"))
    quantization = f"{t['dtype']}, {literals.real(t['scale'])}, {t['zero_point']}"
    return f"{{{{{shape}}}, {quantization}, {buffer}, {offset}}}"
