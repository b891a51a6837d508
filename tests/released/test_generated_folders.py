"""`qkern generate` knows the files that the release wrote, and whether they have been edited."""

import shutil
import zipfile

import pytest
from toolbox import qkern_command, run

from released import DATA

# Each leaves out a file of the sample: the library's object file, and the folder's kernel.
OPTIONS = {"library": ["-t", "x86_64-sse2"], "kernels": ["-k", "gemm_4x8_x86_64_sse2"]}


QUARTERS = r"""
#include <stdio.h>
#include "qkern.h"

static void quarters(uint32_t flags) {
  int8_t one = 1, in[] = {-5, 5}, out[2];
  float quarter = 0.25f;
  qkern_conv_params p = {.in_channels = 1, .out_channels = 1, .groups = 1, .kernel_height = 1,
                         .kernel_width = 1, .stride_height = 1, .stride_width = 1,
                         .dilation_height = 1, .dilation_width = 1, .weights = &one,
                         .weight_dtype = QKERN_INT8, .weight_scales = &quarter, .flags = flags};
  qkern_tensor x = {in, 1, 1, 2, 1, QKERN_INT8, 1, 0}, y = {out, 1, 1, 2, 1, QKERN_INT8, 1, 0};
  qkern_conv *conv;
  qkern_conv_info info;
  if (qkern_conv_create(NULL, &p, &conv) || qkern_conv_prepare(conv, &x, &info) ||
      qkern_conv_run(NULL, conv, &x, &y))
    puts(qkern_last_error());
  else
    printf("%d %d by %s\n", out[0], out[1], info.kernel);
}

int main(void) {
  quarters(0);
  quarters(QKERN_TFLITE_ROUNDING);
  quarters(QKERN_TFLITE_ROUNDING | QKERN_ONNX_MULTIPLIER);
}
"""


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


@pytest.mark.slow
def test_a_released_target_still_works_beside_a_newer_runtime(tmp_path):
    """Generating one target renews the runtime, and leaves the others' tables as they are."""
    with zipfile.ZipFile(DATA / "whole-library.zip") as archive:
        archive.extractall(tmp_path)
    qkern_command("generate", "-t", "portable", "-o", tmp_path)
    options = ["--only=gemm_4x8*", "--only=maxpool_nx2*", "--only=lookup_*"]
    assert "passed" in qkern_command("verify", "--from", tmp_path, "-t", "x86_64-sse2", *options)


def test_a_released_target_leaves_tflites_rounding_to_a_newer_one(tmp_path):
    with zipfile.ZipFile(DATA / "whole-library.zip") as archive:
        archive.extractall(tmp_path)
    qkern_command("generate", "-t", "portable", "-o", tmp_path)
    run("make", "-j2", "CFLAGS=-O0", cwd=tmp_path)
    (tmp_path / "main.c").write_text(QUARTERS)
    run("gcc", "-Iinclude", "main.c", "libqkern.a", "-lm", "-pthread", "-o", "main", cwd=tmp_path)
    floats, fixed_point, both = run(tmp_path / "main").splitlines()
    assert floats == "-1 1 by dwconv_x86_64_sse2"
    assert fixed_point.startswith("-1 2 by ") and fixed_point.endswith("portable")
    assert both == "flags has both QKERN_ONNX_MULTIPLIER and QKERN_TFLITE_ROUNDING"
