"""A library's qkern_check, on this CPU. test_roads.py runs it for each architecture."""

import json
import shutil

import pytest
from editing import rewritten, spliced
from guides import save_files
from toolbox import attempt, emulator, gcc, made_once, make, qkern_command, run

from qkern._build.targets import HOST_ARCHITECTURE

pytestmark = pytest.mark.slow
PLAIN = {"x86_64": "x86_64-sse2", "aarch64": "aarch64-neon"}[HOST_ARCHITECTURE]
FLIP = f"flip_{PLAIN.replace('-', '_')}"


@pytest.fixture
def folder(tmp_path_factory, tmp_path):
    def build(path):
        qkern_command("generate", "-t", PLAIN, "-o", path)
        make(path, "qkern_check")

    return shutil.copytree(made_once(tmp_path_factory, "board", build), tmp_path / "my kernels")


def verdicts(done):
    return {k["name"]: (k["verdict"], k["failure"]) for k in json.loads(done.stdout)["kernels"]}


def test_a_crash_fails_one_kernel_and_the_others_still_run(folder):
    file = folder / PLAIN / f"clamp_{PLAIN.replace('-', '_')}.S"
    jump_to_nowhere = {"x86_64": "xor eax, eax; jmp rax", "aarch64": "br xzr"}[HOST_ARCHITECTURE]
    with rewritten(file, spliced(file.read_text(), jump_to_nowhere)):
        make(folder, "qkern_check")
    done = attempt(folder / "qkern_check", "--json=-")
    failed = {name: text for name, (verdict, text) in verdicts(done).items() if verdict != "passed"}
    assert (done.returncode, failed) == (1, {file.stem: "case 1: Segmentation fault"})
    assert json.loads(done.stdout)["layers"] == []


def test_a_target_with_no_tape_or_an_old_one_is_not_verified(folder):
    tape = folder / PLAIN / "cases.inc"
    tape.write_text(tape.read_text().replace("QK_INTERFACE == 0x", "QK_INTERFACE == 0x1"))
    make(folder, "qkern_check")
    done = attempt(folder / "qkern_check", "--no-timing", "--json", "-", "--only", "FLIP*")
    assert done.returncode == 2
    assert {name: found[0] for name, found in verdicts(done).items()} == {
        FLIP: "NOT VERIFIED",
        "flip_portable": "passed",
    }


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--fast"], "there is no option --fast"),
        (["--only", "nothing"], "no kernel matches nothing"),
        (["--target", "mips"], "choose from"),
        (["--threads", "0"], "from 1 to 1024"),
        (["--junit", "no/such/folder.xml"], "cannot write"),
        (["--json"], "cannot write"),
    ],
)
def test_mistakes_get_a_message(folder, words, message):
    done = attempt(folder / "qkern_check", *words, cwd=folder)
    assert done.returncode == 2 and message in done.stderr


def test_a_refused_run_leaves_no_report(folder):
    assert (
        attempt(
            "./qkern_check", "--only", "nothing", "--junit", "results.xml", cwd=folder
        ).returncode
        == 2
    )
    assert not (folder / "results.xml").exists()


def test_cmake_builds_it_with_own_kernels_and_without_threads(folder, tmp_path):
    save_files("own-kernels.md", tmp_path)
    leaky, average = tmp_path / "leaky.py", tmp_path / "average.py"
    # Its only case is larger than all the room for cases.
    average.write_text(
        average.read_text().replace("(width, width + 1, 5 * width - 1)", "[600_000]")
    )
    qkern_command("generate", "--with", leaky, "--with", average, "-o", folder)
    assert "holds your own average" in qkern_command(
        "generate", "--with", leaky, "-o", folder, fails=True
    )
    assert "part of a library" in qkern_command("generate", "-o", folder / "custom", fails=True)
    run(
        "cmake",
        "-S",
        folder,
        "-B",
        tmp_path / "build",
        "-DQKERN_THREADS=OFF",
        "-DCMAKE_C_FLAGS=-Werror",
    )
    make(tmp_path / "build", "qkern_check")
    found = json.loads(
        run(tmp_path / "build/qkern_check", "--threads", 4, "--no-timing", "--json", "-")
    )
    assert found["threads"] == 1 and len(found["kernels"]) > 80
    assert f"average_{PLAIN.replace('-', '_')}" in [kernel["name"] for kernel in found["kernels"]]


def test_lent_kernels_are_checked_in_a_build_without_fallback(tmp_path):
    qkern_command("generate", "-t", "aarch64-dot", "-o", tmp_path)
    make(tmp_path, f"CC={gcc('aarch64')}", "FALLBACK=0", "qkern_check")
    found = json.loads(
        run(*emulator("aarch64"), tmp_path / "qkern_check", "--no-timing", "--json", "-")
    )
    lent = {kernel["name"] for kernel in found["kernels"] if kernel["target"] == "aarch64-neon"}
    assert "maxpool_aarch64_neon" in lent and "gemm_4x8_aarch64_neon" not in lent
