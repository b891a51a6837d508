"""Writes data/, apart from second/, torch/ and layers-0.1.pickle. It needs PyTorch and PeachPy.

Run it only to add cases, with a Python that imports a checkout of the released commit:

    cd tests && PYTHONPATH=support RELEASED/.venv/bin/python -m released.record
"""

import importlib
import json
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx_models import Builder

import qkern
from qkern.cli import main as qkern_main
from released import DATA
from released.interface import command_interface, python_interface
from released.operator_calls import operator_results
from released.record_models import MODELS
from released.record_pickles import layer_cases, tensor_cases

COMMIT = "bd3b4c4"
# The options of `qkern generate`, and the files to keep of what it writes.
FOLDERS = {
    "library": (
        "-t x86_64-sse2 --format elf",
        "Makefile CMakeLists.txt targets.c targets.txt include/qkern.h src/errors.c "
        "src/portable/staging.c x86_64-sse2/probe.inc x86_64-sse2/flip_x86_64_sse2.o",
    ),
    "kernels": (
        "-t x86_64-sse2,aarch64-neon -k gemm -k dwconv -k dwconv_stage -k clamp",
        "qkern_kernels.h qkern_pack.c x86_64-sse2/clamp_x86_64_sse2.S reference/activations.c",
    ),
}


def require_the_release(commit=COMMIT):
    command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    found = subprocess.check_output(command, cwd=Path(qkern.__file__).parent, text=True).strip()
    if not found.startswith(commit) or found.endswith("dirty"):
        sys.exit(f"this Python imports qkern at {found}; it must be {commit}")


def write_json(name, value):
    (DATA / name).write_text(json.dumps(value, indent=1) + "\n")


def resized_feeds(b):
    """Inputs in which every symbolic dimension is larger, if there are any."""
    feeds = {}
    for item in b.inputs:
        dimensions = zip(item.type.tensor_type.shape.dim, b.feeds[item.name].shape, strict=True)
        shape = tuple(n + (2 if d.dim_param else 0) for d, n in dimensions)
        if shape != b.feeds[item.name].shape:
            feeds[item.name] = b.random.normal(size=shape).astype(np.float32)
    return [b.feeds | feeds] if feeds else []


def write_model(build, folder):
    """Beside NAME.onnx, each NAME.N.npz has the inputs and the outputs of one run, by name."""
    b = Builder()
    model = b.model(*build(b))
    loaded = qkern.onnx.load(model)
    folder.mkdir(parents=True, exist_ok=True)
    for number, feeds in enumerate([b.feeds, *resized_feeds(b)]):
        outputs = dict(zip(loaded.outputs, loaded.run(feeds), strict=True))
        np.savez_compressed(folder / f"{build.__name__}.{number}.npz", **feeds, **outputs)
    for item in model.graph.output:  # a valid file declares these
        array = outputs[item.name]
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        item.type.CopyFrom(onnx.helper.make_tensor_type_proto(kind, [None] * array.ndim))
    onnx.checker.check_model(model)
    onnx.save(model, folder / f"{build.__name__}.onnx")


def write_folder(options, kept, folder):
    with tempfile.TemporaryDirectory() as whole:
        qkern_main(["generate", *options.split(), "-o", whole], standalone_mode=False)
        for path in kept.split():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(Path(whole, path), folder / path)


def write_whole_library():
    with tempfile.TemporaryDirectory() as whole:
        qkern_main(["generate", "-t", "x86_64-sse2", "-o", whole], standalone_mode=False)
        shutil.make_archive(DATA / "whole-library", "zip", whole)


def main():
    require_the_release()
    (DATA / "layers.pickle").write_bytes(pickle.dumps(layer_cases()))
    (DATA / "tensors.pickle").write_bytes(pickle.dumps(tensor_cases()))
    write_json("operators.json", operator_results())
    modules = map(importlib.import_module, ("qkern", "qkern.onnx", "qkern.torch"))
    write_json("python.json", {module.__name__: python_interface(module) for module in modules})
    write_json("commands.json", command_interface(qkern_main))
    write_json("targets.json", qkern.targets())
    for kind, builds in MODELS.items():
        for build in builds:
            write_model(build, DATA / "onnx" / kind)
    for name, (options, kept) in FOLDERS.items():
        write_folder(options, kept, DATA / name)
    write_whole_library()


if __name__ == "__main__":
    main()
