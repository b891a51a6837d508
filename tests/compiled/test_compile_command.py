"""`qkern compile`: its options, its refusals, and its care for the folder."""

import os
import sys

import numpy as np
import pytest
from compiled_models import Sample, compile_samples
from onnx_models import Builder, classifier
from tflite_models import TfliteFile, small_network
from toolbox import qkern_command, run

from qkern.cli._c_names import model_names

PLAIN = "-t", "portable"


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def network(seed=0):
    return Sample.of_tflite(small_network(seed))


def lookup():
    file = TfliteFile()
    file.add("TANH", [file.input((1, 40), "int8", 0.05)], (1, 40), "int8", 1 / 128)
    return Sample.of_tflite(file)


def test_a_folder_has_only_what_its_models_use(tmp_path):
    compile_samples(tmp_path / "out", {"tanh.tflite": lookup()}, "-t", "aarch64-dot")
    files = contents(tmp_path / "out")
    assert [name for name in files if name.endswith(".S")] == ["aarch64-neon/lookup_aarch64_neon.S"]
    assert [name for name in files if "conv" in name or "gemm" in name or "x86" in name] == []


def test_regenerating_keeps_edits_and_foreign_files_and_drops_the_rest(tmp_path):
    folder = tmp_path / "my models"
    compile_samples(folder, {"a.tflite": lookup(), "b.tflite": network()}, "-t", "aarch32-neon")
    mine = {"notes.txt": b"mine", "main.c": b"int x;", "models/a.tflite": b"the original"}
    for name, data in mine.items():
        (folder / name).write_bytes(data)
    for name in "a.h", "models/b_model.c":
        mine[f"{name}.edited"] = (folder / name).read_bytes() + b"/* an edit */\n"
        (folder / name).write_bytes(mine[f"{name}.edited"])

    assert "a.h.edited" in compile_samples(folder, {"a.tflite": lookup()}, *PLAIN)
    compile_samples(tmp_path / "fresh", {"a.tflite": lookup()}, *PLAIN)
    assert contents(folder) == contents(tmp_path / "fresh") | mine
    assert " 0 written" in compile_samples(folder, {"a.tflite": lookup()}, *PLAIN)


@pytest.mark.slow
def test_another_process_writes_the_same_folder(tmp_path):
    samples = {"a.tflite": network(), "b.onnx": Sample.of_onnx(*classifier(symbolic=False))}
    compile_samples(tmp_path / "first", samples, "-t", "aarch32-neon")
    other = os.environ | {"PYTHONHASHSEED": "7", "QKERN_TARGET": "portable"}
    command = sys.executable, "-c", "from qkern.cli import main; main()", "compile", *samples
    run(*command, "-t", "aarch32-neon", "-o", "second", cwd=tmp_path, env=other)
    assert contents(tmp_path / "first") == contents(tmp_path / "second")


def test_make_cleans_before_it_builds_even_in_parallel(tmp_path):
    compile_samples(folder := tmp_path / "out", {"a.tflite": lookup()}, *PLAIN)
    slow_shell = tmp_path / "sh"  # so that, if the two goals overlap, cleaning comes last
    slow_shell.write_text('#!/bin/sh\ncase "$2" in "rm -rf"*) sleep 0.5;; esac\nexec sh "$@"\n')
    slow_shell.chmod(0o755)
    run("make", "-j2", f"SHELL={slow_shell}", "clean", "build/settings", cwd=folder)
    assert (folder / "build/settings").exists()


@pytest.mark.parametrize("sizes", ["2X7x4", "[2, 7, 4]", "(2,7,4,)"])
def test_shapes_fill_in_what_the_file_leaves_open(sizes, tmp_path):
    b = Builder()
    x, y = (b.image(2, 3, 4, symbolic=("batch", "length", 4)) for _ in "xy")
    sample = Sample.of_onnx(b.model(b.qdq(b.node("Add", x, y))), b.feeds)
    printed = compile_samples(tmp_path / "out", {"m.onnx": sample}, *PLAIN, f"--shape=x={sizes}")
    assert "float32 2x7x4, float32 2x7x4  float32 2x7x4" in printed
    assert "#define M_INPUT1_SHAPE {2, 7, 4}" in (tmp_path / "out/m.h").read_text()


def bad_files():
    slicing, text = Builder(), Builder()
    sliced = slicing.node("Slice", slicing.qdq(slicing.image(9)), [0], slicing.input(np.int64([4])))
    words = text.node("Identity", text.input(np.array(["a"], object)))
    return {
        "open.onnx": classifier()[0].SerializeToString(),
        "cut.tflite": network().data[:700],
        "empty.onnx": b"",
        "slicing.onnx": slicing.model(sliced).SerializeToString(),
        "text.onnx": text.model(words, text.qdq(text.image(2))).SerializeToString(),
        "in": classifier()[0].SerializeToString(),
        "A.onnx": network().data,
        "b.tflite": network().data,
    }


@pytest.fixture(scope="module")
def workplace(tmp_path_factory):
    place = tmp_path_factory.mktemp("refusals")
    compile_samples(place / "out", {"a.tflite": lookup()}, *PLAIN)
    (place / "out/b.h").write_text("mine")
    for name, data in bad_files().items():
        (place / name).write_bytes(data)
    return place


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("open.onnx", "open.onnx: the input 'x' is batch x 3 x height x width; give its sizes"),
        ("open.onnx --shape x=1x4x9x9", "not 1x4x9x9"),
        ("open.onnx --shape x=1x3x9", "not 1x3x9"),
        ("open.onnx --shape x=1x3x1x1", "open.onnx: "),
        ("open.onnx --shape x=1x3x99999x99999", "the limit is"),
        ("open.onnx --shape x=0x3x9x9", "a size of 0"),
        ("open.onnx --shape x=1x3x9x9 --shape x=2x3x9x9", "two shapes"),
        ("open.onnx --shape y=1x3x9x9", "there is no input 'y'"),
        ("open.onnx --shape 1x3x9x9", "such as x=1x128"),
        ("in", "in: the input 'x'"),
        ("cut.tflite", "Error: cannot read cut.tflite"),
        ("empty.onnx", "empty.onnx"),
        ("missing.onnx", "does not exist"),
        ("slicing.onnx", "shapes depend on the values of the input 'x1'"),
        ("text.onnx", "strings"),
        ("A.onnx", "rename one"),
        ("b.tflite", "b.h was not written by qkern"),
        ("-t z80", "z80"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(words, message, workplace, monkeypatch):
    monkeypatch.chdir(workplace)
    before = contents(workplace)
    said = qkern_command("compile", "a.tflite", *words.split(), *PLAIN, "-o", "out", fails=True)
    assert message in said
    assert contents(workplace) == before


def test_a_failure_while_writing_changes_nothing(workplace, monkeypatch):
    monkeypatch.chdir(workplace)
    before, replace, moves = contents(workplace), os.replace, []

    def fill_the_disk(source, destination):
        moves.append(destination)
        if len(moves) == 6:
            raise OSError(28, "No space left on device")
        replace(source, destination)

    monkeypatch.setattr(os, "replace", fill_the_disk)
    assert "No space" in qkern_command("compile", "A.onnx", *PLAIN, "-o", "out", fails=True)
    assert contents(workplace) == before


def test_neither_command_takes_the_others_folder(workplace, tmp_path):
    assert "holds compiled models" in qkern_command("generate", "-o", workplace / "out", fails=True)
    qkern_command("generate", "-t", "aarch32-neon", "--kernel", "lookup", "-o", tmp_path)
    said = qkern_command("compile", workplace / "a.tflite", "-o", tmp_path, fails=True)
    assert "holds generated kernels" in said


def test_names_in_c(tmp_path):
    wanted = {
        "kws-v1.2.tflite": "kws_v1_2",
        "3d model.tflite": "model_3d_model",
        "Time.onnx": "model_Time",
        "qkern_check.onnx": "model_qkern_check",
        "caf\u00e9.onnx": "cafe",
        "\u6a21\u578b.onnx": "u6a21u578b",
        "$(*).onnx": "model",
    }
    assert model_names([tmp_path / name for name in wanted]) == list(wanted.values())
