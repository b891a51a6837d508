"""A generated folder keeps its targets, and what was chosen for each."""

import json
import shutil

import numpy as np
import pytest
from toolbox import made_once, qkern_command

import qkern
from qkern._build.targets import HOST_ARCHITECTURE
from qkern.codegen import catalog
from qkern.codegen.catalog.gemm import rows_for
from qkern.codegen.catalog.targets import TARGETS
from qkern.codegen.engines.mac import Tile

SSE2, AVX2 = "x86_64-sse2", "x86_64-avx2"


@pytest.fixture
def folder(tmp_path_factory, tmp_path):
    def generate(path):
        qkern_command(
            "generate", "-t", SSE2, "--tile", "3x8", "--tile", "2x16", "--unroll", 2, "-o", path
        )

    return shutil.copytree(made_once(tmp_path_factory, "choices", generate), tmp_path / "kernels")


def tiles_in(folder, target):
    kernels = json.loads((folder / target / "manifest.json").read_text())["kernels"]
    return [kernel["variant"] for kernel in kernels if kernel["role"] == "gemm"]


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.slow
def test_each_target_keeps_its_options(folder):
    assert tiles_in(folder, SSE2) == ["3x8", "1x8", "2x16", "1x16"]
    qkern_command("generate", "-t", AVX2, "--tile", "2x8", "-o", folder)
    before = contents(folder)
    assert "up to date" in qkern_command("generate", "-o", folder, "--check")
    assert "0 written" in qkern_command("generate", "-t", SSE2, "-o", folder)
    assert contents(folder) == before
    qkern_command("generate", "-t", SSE2, "--reset", "-o", folder)
    assert tiles_in(folder, SSE2) == [str(row.tile) for row in TARGETS[SSE2].gemm]
    assert tiles_in(folder, AVX2)[0].startswith("2x8")


@pytest.mark.slow
def test_a_base_keeps_its_tile_and_a_target_its_format(tmp_path):
    qkern_command("generate", "-t", AVX2, "--tile", "2x8", "--format", "elf", "-o", tmp_path)
    before = contents(tmp_path / AVX2)
    qkern_command("generate", "-t", "x86_64-avxvnni", "--tile", "3x16", "-o", tmp_path)
    assert contents(tmp_path / AVX2) == before
    assert "up to date" in qkern_command("generate", "-o", tmp_path, "--check")


def test_tiles_can_be_added_to_the_defaults():
    target, mine = TARGETS["aarch64-dot"], Tile(3, 32)
    rows = rows_for(target, mine, Tile(6, 16), None, unroll=4)
    assert [(str(row.tile), row.unroll) for row in rows] == [
        *[("3x32", 4), ("1x32", 1), ("6x16", 4)],
        *((str(row.tile), row.unroll) for row in target.gemm[1:]),
    ]


@pytest.mark.parametrize("words", [["--tile", "40x8"], ["--unroll", "0"], ["--tile", "3x8,four"]])
def test_a_bad_choice_leaves_the_folder_as_it_was(folder, words):
    before = contents(folder)
    qkern_command("generate", "-o", folder, *words, fails=True)
    assert contents(folder) == before


@pytest.mark.parametrize(
    "options",
    [
        [],
        {"tiles": [{"mr": "3", "nr": 8}], "unroll": 1, "format": "asm"},
        {"tiles": [], "unroll": None, "format": "pdf"},
    ],
)
def test_damaged_options_are_named_and_can_be_reset(folder, options):
    file = folder / SSE2 / "manifest.json"
    first_line, _, rest = file.read_text().partition("\n")
    file.write_text(
        first_line + "\n" + json.dumps(json.loads("{" + rest) | {"options": options})[1:]
    )
    refusal = qkern_command("generate", "-o", folder, fails=True)
    assert str(file) in refusal and "--reset" in refusal
    assert "kept your edits" in qkern_command("generate", "-o", folder, "--reset")


def test_single_kernels_are_reproduced(tmp_path):
    words = "-t", SSE2, "-k", "gemm", "-k", "add", "--tile", "3x8,2x16", "--rounding", "tflite"
    qkern_command("generate", *words, "-o", tmp_path)
    names = {file.stem.removesuffix("_x86_64_sse2") for file in tmp_path.glob("*/*.S")}
    assert names == {"gemm_tflite_3x8", "gemm_tflite_2x16", "add_tflite"}
    assert "up to date" in qkern_command("generate", "-o", tmp_path, "--check")
    qkern_command("generate", "-o", tmp_path, "--reset")
    assert (tmp_path / SSE2 / "gemm_4x8_x86_64_sse2.S").exists()


@pytest.mark.parametrize(
    "name",
    [
        "gemm_2x8c16_aarch64_neon",
        "QK_igemm_i32_1x4c16_aarch64-neon",
        "a/gemm_f32_2x12_x86_64_sse2.S",
        "panel_gemm_8x4_x86_64_avx2",
    ],
)
def test_kernel_takes_the_names_that_show_does(name, tmp_path):
    qkern_command("generate", "--kernel", name, "-o", tmp_path)
    (file,) = tmp_path.glob(f"*/{catalog.plain_name(name)}.S")
    assert file.read_text().partition("\n")[2] == qkern_command("show", name)


def test_python_runs_the_kernels_of_a_folder(folder, threads):
    rng = np.random.default_rng(0)
    x, weight = (
        qkern.quantize(rng.random((600, 64))),
        qkern.quantize(rng.normal(size=(72, 64)), dtype=np.int8),
    )
    qkern.set_num_threads(2)
    with qkern.target(SSE2, kernels=str(folder)):
        layer = qkern.Linear(weight)
    assert layer.describe(x).kernel in ("gemm_3x8_x86_64_sse2", "gemm_2x16_x86_64_sse2")
    np.testing.assert_array_equal(layer(x, 0.1, 128).codes, qkern.Linear(weight)(x, 0.1, 128).codes)
    if HOST_ARCHITECTURE == "x86_64":
        words = "bench", "--from", folder, "-t", SSE2, "-l", "1x1, 144", "--seconds", 0
        assert "gemm_3x8_x86_64_sse2" in qkern_command(*words)


def test_python_refuses_a_folder_that_it_cannot_use(folder):
    for name, place, message in [
        (AVX2, folder, "has no x86_64-avx2"),
        (SSE2, folder / "src", "not a whole library"),
    ]:
        with pytest.raises(ValueError, match=message):
            qkern.target(name, kernels=place)
    (folder / "kernels.h").write_text("/* of another release */")
    with pytest.raises(ValueError, match="another version"):
        qkern.target(SSE2, kernels=folder)
