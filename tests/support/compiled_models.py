"""Compiling models, and comparing what their C gives with what Python does."""

import re
import shutil
import subprocess
from typing import NamedTuple

import numpy as np
from toolbox import ROOT, gcc, make, qkern_command, run

import qkern

WRAPS = "-Wl,--wrap=malloc,--wrap=calloc,--wrap=free,--wrap=pthread_create"


class Sample(NamedTuple):
    """A model's file, and a value for each of its inputs."""

    data: bytes
    inputs: list

    @classmethod
    def of_tflite(cls, file, inputs=None, outputs=None):
        if inputs is None:
            rng = np.random.default_rng(0)
            inputs = [rng.integers(-128, 128, x.shape).astype(x.dtype) for x in file.inputs]
        return cls(file.to_bytes(outputs), inputs)

    @classmethod
    def of_onnx(cls, model, feeds):
        return cls(model.SerializeToString(), list(feeds.values()))

    def outputs(self):
        model = qkern.load(self.data)
        return model.run(dict(zip((x.name for x in model.inputs), self.inputs, strict=True)))


def compile_samples(folder, samples, *options):
    """`samples` is by file name. The files are put beside the folder. Returns what was printed."""
    paths = [folder.parent / name for name in samples]
    folder.parent.mkdir(parents=True, exist_ok=True)
    for path, sample in zip(paths, samples.values(), strict=True):
        path.write_bytes(sample.data)
    return qkern_command("compile", *paths, "-o", folder, *options)


def build_copy(source, folder, architecture, *options):
    """With Make and gcc, which must have nothing to say."""
    shutil.copytree(source, folder)
    assert make(folder, f"CC={gcc(architecture)}", "CFLAGS=-Werror", *options) == ""
    return folder


def link_caller(folder, samples, *compiler):
    """tests/c/run_models.c, for `samples` by their names in C."""
    rows = []
    for name, sample in samples.items():
        macro, counts = name.upper(), {"INPUT": len(sample.inputs), "OUTPUT": len(sample.outputs())}
        sizes = [f"{macro}_{side}{i}_BYTES" for side, n in counts.items() for i in range(n)]
        rows.append(f"X({name}, {macro}_INPUT_COUNT, {macro}_OUTPUT_COUNT, {', '.join(sizes)})")
    includes = "".join(f'#include "{name}.h"\n' for name in samples)
    (folder / "models.inc").write_text(f"{includes}#define MODELS(X) {' '.join(rows)}\n")
    source = ROOT / "tests/c/run_models.c"
    run(
        *compiler,
        "-iquote.",
        source,
        "libqkern.a",
        WRAPS,
        "-pthread",
        "-o",
        "run_models",
        cwd=folder,
    )
    return folder / "run_models"


def assert_pythons_bytes(command, samples, target, threads=1, **options):
    """Returns the bytes that each model held. `command` starts what `link_caller` made."""
    given = b"".join(value.tobytes() for sample in samples.values() for value in sample.inputs)
    words = [*map(str, command), target, str(threads), *samples]
    done = subprocess.run(words, input=given, capture_output=True, timeout=600, **options)
    said = done.stderr.decode()
    assert done.returncode == 0, (target, threads, done.returncode, said[-3000:])
    at, different = 0, set()
    for name, sample in samples.items():
        for y in sample.outputs() * 2:
            if done.stdout[at : at + y.nbytes] != y.tobytes():
                different.add(name)
            at += y.nbytes
    assert not different, (target, threads, different)
    assert at == len(done.stdout)
    return {name: int(size) for name, size in re.findall(r"(\w+) holds (\d+)", said)}
