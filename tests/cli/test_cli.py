"""`qkern targets`, `show` and `bench`, and how every command fails."""

import json
import os
import sys

import pytest
from click.testing import CliRunner
from toolbox import ROOT, attempt, qkern_command

import qkern
from qkern._backends.native import best_target, runs_natively
from qkern._ops.context import default_target
from qkern.cli import generate, main

FOREIGN = next(name for name in ("aarch32-neon", "x86_64-sse2") if not runs_natively(name))


def in_a_process(*words, **environment):
    return attempt(sys.executable, "-m", "qkern.cli", *words, env=os.environ | environment)


def test_help_and_version():
    commands = qkern_command("-h").partition("Commands:")[2].strip().splitlines()
    expected = "analyze bench compile generate run show targets tune verify".split()
    assert [line.split()[0] for line in commands] == expected
    assert qkern.__version__ in qkern_command("--version")


def test_targets():
    rows = json.loads(qkern_command("targets", "--json"))
    assert [row["name"] for row in rows] == qkern.targets()
    assert all(row["available"] for row in rows)
    assert [row["name"] for row in rows if row["runs"] == "native"] == list(
        filter(runs_natively, qkern.targets())
    )
    assert [row["name"] for row in rows if row["default"]] == [default_target()]
    table = qkern_command("targets").splitlines()
    assert [line.split()[0] for line in table[1:]] == qkern.targets()


def test_the_kernel_list_is_the_generated_files():
    listed = [line.split() for line in qkern_command("targets", "--kernels").splitlines()[1:]]
    files = [[path.parent.name, path.stem] for path in (ROOT / "generated").glob("*/*.S")]
    assert sorted(row for row in listed if row[0] != "portable") == sorted(files)


def test_a_missing_emulator_is_named_with_its_package(monkeypatch, tmp_path):
    best_target()  # the library is built while there is still a compiler
    monkeypatch.setenv("PATH", str(tmp_path))
    rows = {row["name"]: row for row in json.loads(qkern_command("targets", "--json"))}
    assert not rows[FOREIGN]["available"]
    assert "apt install qemu-user" in rows[FOREIGN]["runs"]
    assert rows["portable"]["available"]


def test_a_missing_compiler_is_a_plain_error():
    done = in_a_process("targets", CC="no-such-compiler")
    assert done.returncode == 1
    assert done.stderr.startswith("Error: the compiler no-such-compiler (from CC) was not found")


@pytest.mark.parametrize("spelling", ["{}", "qk_{}", "generated/aarch32-neon/{}.S", "{}.s"])
def test_show_prints_the_committed_kernel(spelling):
    file = min((ROOT / "generated/aarch32-neon").glob("gemm_*.S"))
    shown = qkern_command("show", spelling.format(file.stem.upper()))
    assert shown.strip() in file.read_text()
    assert f"qk_{file.stem}" in shown


def test_show_makes_any_tile_that_fits():
    assert "void qk_gemm_5x8_aarch64_neon(" in qkern_command("show", "gemm_5x8_aarch64-neon")


def test_show_colours_a_terminal():
    shown = CliRunner().invoke(main, ["show", "flip_x86_64_sse2"], color=True).output
    assert "\x1b[" in shown
    assert "\x1b[" not in qkern_command("show", "flip_x86_64_sse2")


def test_bench(threads):
    words = "bench", "-t", "portable", "--seconds", 0, "-l", "LINEAR 1 x", "-l", "3x3*576"
    report = json.loads(qkern_command(*words, "--json"))
    names = [row["layer"] for row in report["layers"]]
    assert names == ["linear 1 x 2048 to 1000", "depthwise 3x3, 576, at 14"]
    first = report["layers"][0]
    assert first["gmacs"] * first["seconds"] == pytest.approx(2048 * 1000 / 1e9)
    assert first["kernel"].endswith("portable")
    assert "portable, 2 threads: geometric mean" in qkern_command(*words, "--threads", 2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["frobnicate"], "No such command"),
        (["_common"], "No such command"),
        (["show", "flip_x86_64_sse3"], "did you mean flip_x86_64_sse2"),
        (["show", "gemm_8x16_x86_64_avx2"], "vector registers and the target has 16"),
        (["show", "gemm_4x7_x86_64_sse2"], "NR a positive multiple of"),
        (["show", "gemm_4x8_x86_64_sse2", "--unroll", "0"], "unroll must be from 1"),
        (["SHOW", "gemm_portable"], "written in C"),
        (["generate", "-o", ""], "the path is empty"),
        (["verify", "--junit", ""], "the path is empty"),
        (["verify", "-t", "portable", "--tile", "5x8"], "its tile is fixed"),
        (["verify", "--tile", "4x3"], "tile 4x3 suits no target"),
        (["verify", "--from", ".", "--unroll", "0"], "takes no --tile or --unroll"),
        (["analyze", "-t", "aarch32-neon,aarch64-dot", "--tile", "6x16"], "the target has 16"),
        (["generate", "--target", "mips"], "unknown target 'mips'; choose from"),
        (["generate", "--tile", "four"], "'four' is not a tile"),
        (["verify", "--from", "no such folder"], "does not exist"),
        (["bench", "--target", FOREIGN], "time under an emulator means nothing"),
        (["bench", "--layer", "9x9"], "no layer matches '9x9'"),
        (["bench", "--seconds", "nan"], "--seconds"),
    ],
)
def test_mistakes_get_a_message(words, message):
    assert message in qkern_command(*words, fails=True)


@pytest.mark.slow
def test_a_tile_goes_to_the_targets_that_it_suits(tmp_path, monkeypatch):
    both = "aarch32-neon", "aarch64-dot"
    monkeypatch.setattr(
        generate,
        "TARGETS",
        {name: generate.TARGETS[name] for name in (*both, "aarch64-neon", "portable")},
    )  # all nine would be slow
    for folder, words in {"library": [], "single": ["-k", "gemm"]}.items():
        printed = qkern_command("generate", "--tile", "5x16", "-o", tmp_path / folder, *words)
        assert "no 5x16 tile for aarch32-neon" in printed
        assert (tmp_path / folder / "aarch64-dot/gemm_5x16_aarch64_dot.S").exists()
    assert (tmp_path / "library/aarch32-neon/gemm_4x8_aarch32_neon.S").exists()
    assert not (tmp_path / "single/aarch32-neon").exists()
    assert "passed" in qkern_command("verify", "--from", tmp_path / "single")


def test_an_unwritable_folder_is_a_plain_error(tmp_path):
    (tmp_path / "file").write_text("mine")
    done = in_a_process("generate", "-t", "portable", "-o", tmp_path / "file/out")
    assert done.returncode == 1
    assert done.stderr.startswith("Error: ")
    assert str(tmp_path / "file") in done.stderr
    assert (tmp_path / "file").read_text() == "mine"
