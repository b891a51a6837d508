"""What `qkern verify` reports, and how it fails."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from editing import kernel_file, rewritten, spliced
from toolbox import attempt, copy_of_library, qkern_command

from qkern._backends.native import runs_natively
from qkern._build.targets import HOST_ARCHITECTURE

ARM = "aarch32-neon"


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    """A kernel that writes nothing, in a folder whose name needs quoting."""
    folder = tmp_path_factory.mktemp("command") / "it's <mine>"
    copy_of_library(tmp_path_factory, folder, [ARM])
    file = kernel_file(folder, ARM)
    with rewritten(file, spliced(file.read_text(), "bx lr")):
        yield file


def test_a_failure_names_its_case_and_replays(broken):
    options = ["--from", broken.parent.parent, "-t", ARM, "--seed", 7]
    output = qkern_command("verify", *options, "--only", broken.stem.upper() + "*", fails=True)
    *_, heading, failure, place, arguments, replay = output.splitlines()
    assert heading == f"{broken.stem} failed on {ARM}"
    assert "case 1, Conv2d of" in failure and "element [0, 0, 0, 0] is" in failure
    assert "row 0, column 0" in place and "m=1, " in arguments
    label, program, *words = shlex.split(replay)
    assert (label, program) == ("replay:", "qkern")
    assert qkern_command(*words, fails=True) == output
    assert failure not in qkern_command(*words[:-1], 8, fails=True)


def test_junit_and_json_hold_passes_and_failures(broken, tmp_path):
    file = tmp_path / "new folder" / "results.xml"
    options = ["--from", broken.parent.parent, "--only", "gemm_i32_[1p]*", "--junit", file]
    reports = json.loads(qkern_command("verify", "--json", *options, fails=True))
    assert {r["target"]: r["verdict"] for r in reports} == {ARM: "FAILED", "portable": "passed"}
    root = ElementTree.parse(file).getroot()
    for suite, report in zip(root, reports, strict=True):
        assert [case.get("name") for case in suite] == [o["name"] for o in report["outcomes"]]
        failures = sum(bool(outcome["failure"]) for outcome in report["outcomes"])
        counts = [int(suite.get(name)) for name in ("tests", "failures", "errors")]
        assert counts == [len(suite), failures, 0]
    failure = root.find(f".//testcase[@name='{broken.stem}']/failure")
    assert "expected" in failure.get("message")
    assert shlex.split(failure.text)[:4] == ["qkern", "verify", "--target", ARM]


def test_the_table_says_how_each_target_ran():
    ways = {
        "aarch64-dot": "qemu-aarch64 -cpu cortex-a76",
        "x86_64-avxvnni": "VNNI by trap handler",
        "x86_64-avx512vnni": "bochs, cpu tigerlake",
    }
    lines = qkern_command("verify", "-t", ",".join(ways), "--only", "conv1d").splitlines()[1:]
    for (name, way), line in zip(ways.items(), lines, strict=True):
        assert line.startswith(name) and line.endswith("passed")
        assert (" native  " if runs_natively(name) else way) in line


def test_bad_options_are_refused(tmp_path):
    assert "matches" in qkern_command("verify", "-t", "portable", "--only", "none", fails=True)
    assert "not written by" in qkern_command("verify", "--from", tmp_path, fails=True)
    assert "no --tile" in qkern_command("verify", "--from", tmp_path, "--tile", "4x8", fails=True)
    (tmp_path / "file").touch()
    junit = ["--junit", tmp_path / "file" / "results.xml"]
    assert "cannot write" in qkern_command("verify", "-t", "portable", *junit, fails=True)


@pytest.mark.slow
def test_another_tile_is_verified():
    options = ["-t", ARM, "--tile", "3x8", "--only", "gemm_i32_3x8_*", "--json"]
    (report,) = json.loads(qkern_command("verify", *options))
    assert [outcome["name"] for outcome in report["outcomes"]] == ["gemm_i32_3x8_aarch32_neon"]


def path_without(folder, prefix):
    """A PATH that has every program but some."""
    for directory in map(Path, os.get_exec_path()):
        for program in directory.glob("*"):
            if not program.name.startswith(prefix) and not os.path.lexists(folder / program.name):
                (folder / program.name).symlink_to(program.absolute())
    return str(folder)


def not_verified(name, path, results):
    command = [sys.executable, "-m", "qkern.cli", "verify", "-t", name, "--junit", results]
    done = attempt(*command, env=os.environ | {"PATH": path})
    assert (done.returncode, done.stderr) == (1, "")
    assert "NOT VERIFIED" in done.stdout and "passed" not in done.stdout
    assert ElementTree.parse(results).find("testsuite[@errors='1']/testcase/error") is not None
    return done.stdout


@pytest.mark.parametrize(
    ("name", "missing", "advice"),
    [
        (ARM, "qemu-arm", "apt install qemu-user"),
        (ARM, "arm-linux-gnueabihf-gcc", "apt install gcc-arm-linux-gnueabihf"),
        ("x86_64-avx512vnni", "bochs", "apt install bochs bochs-term"),
    ],
)
def test_a_missing_tool_means_not_verified(tmp_path, name, missing, advice):
    if runs_natively(name):
        pytest.skip("this CPU needs no such tool")
    assert advice in not_verified(name, path_without(tmp_path, missing), tmp_path / "results.xml")


def test_a_compiler_too_old_for_a_target_means_not_verified(tmp_path):
    name, compiler = "aarch64-i8mm", "aarch64-linux-gnu-gcc"
    if HOST_ARCHITECTURE == "aarch64":
        name, compiler = "x86_64-avxvnni", "x86_64-linux-gnu-gcc"
    path = path_without(tmp_path, compiler)
    script = f'case "$*" in *{name}/*) exit 1;; esac; exec {shutil.which(compiler)} "$@"'
    (tmp_path / compiler).write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / compiler).chmod(0o755)
    assert "too old" in not_verified(name, path, tmp_path / "results.xml")
