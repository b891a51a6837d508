"""`qkern generate` knows the files that the release wrote, and whether they have been edited."""

import shutil
import zipfile

import pytest
from toolbox import qkern_command

from released import DATA

# Each leaves out a file of the sample: the library's object file, and the folder's kernel.
OPTIONS = {"library": ["-t", "x86_64-sse2"], "kernels": ["-k", "gemm_4x8_x86_64_sse2"]}


def contents(folder, pattern="*"):
    files = (file for file in folder.rglob(pattern) if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


@pytest.mark.parametrize("name", OPTIONS)
def test_untouched_files_are_replaced_or_removed(name, tmp_path):
    shutil.copytree(DATA / name, tmp_path / "old")
    for folder in "old", "fresh":
        qkern_command("generate", *OPTIONS[name], "-o", tmp_path / folder)
    assert contents(DATA / name).keys() - contents(tmp_path / "fresh").keys()
    assert contents(tmp_path / "old") == contents(tmp_path / "fresh")


@pytest.mark.parametrize("name", OPTIONS)
def test_edited_files_are_kept(name, tmp_path):
    edited = {path: data + b"\n" for path, data in contents(DATA / name).items()}
    for path, data in edited.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_bytes(data)
    qkern_command("generate", *OPTIONS[name], "-o", tmp_path)
    assert contents(tmp_path, "*.edited*") == {f"{p}.edited": data for p, data in edited.items()}


def test_a_whole_library_still_verifies(tmp_path):
    with zipfile.ZipFile(DATA / "whole-library.zip") as archive:
        archive.extractall(tmp_path)
    options = ["--from", tmp_path, "-t", "x86_64-sse2", "--only", "gemm_4x8*"]
    assert "passed" in qkern_command("verify", *options)


def test_a_released_target_still_works_beside_a_newer_runtime(tmp_path):
    """Generating one target renews the runtime, and leaves the others' tables as they are."""
    with zipfile.ZipFile(DATA / "whole-library.zip") as archive:
        archive.extractall(tmp_path)
    qkern_command("generate", "-t", "portable", "-o", tmp_path)
    options = ["--only=gemm_4x8*", "--only=maxpool_nx2*", "--only=lookup_*"]
    assert "passed" in qkern_command("verify", "--from", tmp_path, "-t", "x86_64-sse2", *options)
