"""Writes data/second. Run it only to add cases, with a Python that imports the released commit:

    cd tests && PYTHONPATH=support RELEASED/.venv/bin/python -m released.record_second

It runs the tests of models, and keeps the smallest of theirs that together have every form of node.
"""

import importlib
import lzma
import pickle
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto
from onnx_models import Builder
from tflite_models import TfliteFile, small_network

import qkern
from qkern._graph.operators import OPERATORS
from qkern.cli import main as qkern_main
from released import DATA, recorded
from released.interface import command_interface, python_interface
from released.record import require_the_release, write_json
from released.results import fingerprint
from released.samples import Samples
from released.second_calls import operator_results, rounding_layers

COMMIT = "baa6dde"
FOLDER = DATA / "second"
_MOST_BYTES = 20_000
_CHOSEN = "not aarch and not allocates"  # emulators add no node, and pickling allocates


def changes(before, now):
    """Of each module or command."""
    changed = {
        name: {k: v for k, v in items.items() if before.get(name, {}).get(k, "new") != v}
        for name, items in now.items()
    }
    return {name: items for name, items in changed.items() if items}


def forms(model):
    """Each operator with each of its attributes, and with the value of one that is a choice."""
    found = set()
    for operator, _, _, attributes, _ in model.__getstate__()["nodes"]:
        found.add((operator,))
        for name, value in attributes.items():
            for key, item in value.items() if isinstance(value, dict) else [("", value)]:
                is_choice = item is None or isinstance(item, str | bool)
                found.add((operator, name, key, item if is_choice else "a value"))
    return found


def run_what_the_tests_lack():
    """They have these nodes only in large models, or with a single result."""
    b, file = Builder(), TfliteFile()
    x = b.image(2, 4, symbolic=("rows", 4))
    halves = b.node("Cast", x, to=TensorProto.FLOAT16)
    halves = b.node("LayerNormalization", halves, np.float16([1, 2, 3, 4]))
    rows = b.node("Gather", b.weights(5, 3, axis=0), b.input(np.array([4, 0])))
    qkern.load(b.model(halves, rows, b.node("Size", x))).run(b.feeds)
    operands = [file.input((2, 3), "int32"), file.constant(np.int32([[2, 0], [1, 1]]))]
    file.add("GATHER", operands, (2, 2), "int32", axis=1, batch_dims=1)
    qkern.load(file.to_bytes()).run(np.int32([[1, 2, 3], [4, 5, 6]]))


def runs_in_the_tests():
    """The forms of each run, and the pickle of its model, inputs and outputs."""
    found, run, state = [], qkern.Model.run, qkern.Model.__getstate__

    def noting(model, inputs):
        outputs = run(model, inputs)
        with pytest.MonkeyPatch.context() as patch:  # as if no target had been chosen
            patch.setattr(qkern.Model, "__getstate__", lambda m: state(m) | {"target": None})
            data = pickle.dumps((model, inputs, outputs))
        needs_only_numpy = b"ml_dtypes" not in data
        if needs_only_numpy and len(data) < _MOST_BYTES and any(y.size > 1 for y in outputs):
            found.append((forms(model), data))
        return outputs

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(qkern.Model, "run", noting)
        run_what_the_tests_lack()
        pytest.main(["-q", "-m", "not slow", "-k", _CHOSEN, "importers", "graph"])
    return found


def covering(runs):
    """Greedily, by new forms for each byte."""
    missing = set().union(*(forms for forms, _ in runs))
    assert {form[0] for form in missing} >= set(OPERATORS)
    while missing:
        forms, data = max(runs, key=lambda run: len(run[0] & missing) / len(run[1]))
        missing -= forms
        yield data


def write_headers():
    """Without their comments."""
    (FOLDER / "net.tflite").write_bytes(small_network().to_bytes())
    with tempfile.TemporaryDirectory() as folder:
        words = ["compile", str(FOLDER / "net.tflite"), "-t", "portable", "-o", folder]
        qkern_main(words, standalone_mode=False)
        for name in "net.h", "qkern.h":
            text = re.sub(r"(?s) */\*.*?\*/", "", Path(folder, name).read_text())
            (FOLDER / name).write_text(re.sub(r"\n+", "\n", text).lstrip())


def main():
    require_the_release(COMMIT)
    FOLDER.mkdir(exist_ok=True)
    modules = map(importlib.import_module, ("qkern", "qkern.onnx", "qkern.tflite"))
    python = {module.__name__: python_interface(module) for module in modules}
    write_json("second/python.json", changes(recorded("python"), python))
    write_json("second/commands.json", changes(recorded("commands"), command_interface(qkern_main)))
    write_json("second/operators.json", operator_results())
    write_headers()
    layers = rounding_layers(Samples(np.int8))
    cases = {name: (layer, x, fingerprint(layer(*x))) for name, (layer, x) in layers.items()}
    (FOLDER / "layers.pickle").write_bytes(pickle.dumps(cases))
    models = pickle.dumps([*covering(runs_in_the_tests())])
    (FOLDER / "models.pickle.xz").write_bytes(lzma.compress(models))


if __name__ == "__main__":
    main()
