"""`qkern generate` is repeatable, and never loses a file that it did not write."""

import os
import sys

import pytest
from toolbox import qkern_command, run

from qkern.codegen import folder
from qkern.codegen.errors import GeneratorError

SSE2 = "x86_64-sse2"
# One kernel, as text and as each kind of object: the promises are the same for all.
KINDS = [("asm", ".S"), ("elf", ".o"), ("macho", ".o"), ("coff", ".obj")]


def contents(root):
    files = (path for path in root.rglob("*") if path.is_file())
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in files}


class Output:
    def __init__(self, root, form, suffix):
        self.root, self.form = root, form
        self.kernel = root / SSE2 / f"flip_x86_64_sse2{suffix}"

    def generate(self, *words, kernel="flip_x86_64_sse2", fails=False):
        options = ["-k", kernel, "--format", self.form, "-o", self.root]
        return qkern_command("generate", "-t", SSE2, *options, *words, fails=fails)

    def edit(self):
        data = bytearray(self.kernel.read_bytes())
        data[len(data) // 3] ^= 1
        self.kernel.write_bytes(data)
        return bytes(data)


@pytest.fixture(params=KINDS, ids=lambda kind: kind[0])
def output(request, tmp_path):
    output = Output(tmp_path / "an output", *request.param)
    output.generate()
    return output


@pytest.mark.parametrize(
    "words",
    [
        pytest.param(["-t", "aarch32-neon"], marks=pytest.mark.slow),
        ["--format", "coff", "-k", "gemm"],
    ],
    ids=" ".join,
)
def test_output_depends_on_nothing_but_the_request(words, tmp_path):
    for seed in ("1", "2"):
        environment = os.environ | {"PYTHONHASHSEED": seed, "LC_ALL": "C" if seed == "1" else ""}
        command = [sys.executable, "-m", "qkern.cli", "generate", *words, "-o", tmp_path / seed]
        run(*command, env=environment)
    assert contents(tmp_path / "1") == contents(tmp_path / "2") != {}


def test_a_second_run_touches_nothing(output):
    os.utime(output.kernel, (1, 1))
    assert "0 written" in output.generate()
    assert output.kernel.stat().st_mtime == 1
    assert "is up to date" in output.generate("--check")


def test_check_names_what_is_wrong_and_writes_nothing(output):
    output.edit()
    (output.root / "qkern_pack.c").unlink()
    stray = output.kernel.with_stem("stray")
    stray.write_bytes(b"mine")
    before = contents(output.root)
    report = output.generate("--check", fails=True)
    assert f"stale: {output.kernel}" in report
    assert f"missing: {output.root / 'qkern_pack.c'}" in report
    assert f"orphaned: {stray}" in report
    assert contents(output.root) == before


def test_check_creates_no_folder(tmp_path):
    qkern_command("generate", "-t", "portable", "-o", tmp_path / "new", "--check", fails=True)
    assert not (tmp_path / "new").exists()


def test_edits_are_kept_aside_each_time(output):
    original = output.kernel.read_bytes()
    for suffix in (".edited", ".edited1"):
        edited = output.edit()
        assert "kept your edits" in output.generate()
        assert output.kernel.with_name(output.kernel.name + suffix).read_bytes() == edited
        assert output.kernel.read_bytes() == original


def test_only_its_own_orphans_are_removed(output, tmp_path):
    mine = {"notes.txt": b"a", f"{SSE2}/mine{output.kernel.suffix}": b"b"}
    # A copy under another name is somebody's starting point.
    mine[f"{SSE2}/copy{output.kernel.suffix}"] = output.kernel.read_bytes()
    for path, data in mine.items():
        (output.root / path).write_bytes(data)
    output.generate(kernel="row_sums")
    fresh = Output(tmp_path / "fresh", output.form, "")
    fresh.generate(kernel="row_sums")
    assert contents(output.root) == contents(fresh.root) | mine


def test_an_edited_orphan_is_kept_aside(output):
    edited = output.edit()
    output.generate(kernel="row_sums")
    assert output.kernel.with_name(output.kernel.name + ".edited").read_bytes() == edited


def test_a_foreign_file_in_the_way_stops_everything(output):
    output.kernel.write_bytes(b"somebody's own")
    (output.root / "qkern_pack.c").unlink()
    before = contents(output.root)
    assert "was not written by qkern" in output.generate(fails=True)
    assert contents(output.root) == before


def test_a_link_is_not_followed(output, tmp_path):
    output.kernel.rename(tmp_path / "elsewhere")
    output.kernel.symlink_to(tmp_path / "elsewhere")
    edited = output.edit()
    assert "was not written by qkern" in output.generate(fails=True)
    assert (tmp_path / "elsewhere").read_bytes() == edited


def test_a_folder_that_cannot_be_written_is_reported(tmp_path):
    (tmp_path / "file").touch()  # permissions would not stop root
    report = qkern_command("generate", "-t", "portable", "-o", tmp_path / "file/below", fails=True)
    assert "cannot write to" in report


def test_a_failure_at_any_step_leaves_the_old_output_whole(tmp_path, monkeypatch):
    folder.write(tmp_path, {"t/a.S": "old", "t/b.S": "old", "t/gone.S": "old"}, ["t"])
    with open(tmp_path / "t/b.S", "a") as file:
        file.write("an edit")
    before, replace = contents(tmp_path), os.replace
    for failing_step in range(6):
        steps = iter(range(100))

        def flaky(source, destination, steps=steps, failing_step=failing_step):
            if next(steps) == failing_step:
                raise OSError(28, "No space left on device")
            replace(source, destination)

        monkeypatch.setattr(os, "replace", flaky)
        with pytest.raises(GeneratorError, match="No space left"):
            folder.write(tmp_path, {"t/a.S": "new", "t/b.S": "new", "t/c.S": "new"}, ["t"])
        assert contents(tmp_path) == before


@pytest.mark.slow
def test_library_folders_grow_by_target_and_change_format(tmp_path):
    qkern_command("generate", "-t", "portable", "-o", tmp_path)
    qkern_command("generate", "-t", SSE2, "-o", tmp_path)
    before = contents(tmp_path)
    assert "0 written" in qkern_command("generate", "-t", "portable", "-o", tmp_path)
    for words, message in [
        (["--tile", "14x8"], "registers"),
        (["--tile", "4x3"], "multiple of"),
        (["-k", "gemm"], "holds a whole library"),
    ]:
        assert message in qkern_command("generate", "-t", SSE2, *words, "-o", tmp_path, fails=True)
    assert contents(tmp_path) == before
    qkern_command("generate", "-t", SSE2, "--format", "elf", "-o", tmp_path)
    assert {file.suffix for file in (tmp_path / SSE2).iterdir()} == {".o", ".inc", ".json"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-k", "gemm_8x8_aarch64_noen"], "did you mean gemm_8x8_aarch64_neon"),
        (["-k", "gemm_8x8_aarch64_neon", "-t", SSE2], "is not a kernel of x86_64-sse2"),
        (["--format", "elf", "-t", "aarch64-neon"], "only as assembly"),
        (["--format", "coff", "-t", "x86_64-avxvnni"], "only as assembly"),
        (["--format", "wasm"], "is not one of"),
    ],
)
def test_bad_requests_write_nothing(words, message, tmp_path):
    assert message in qkern_command("generate", *words, "-o", tmp_path / "new", fails=True)
    assert not (tmp_path / "new").exists()
