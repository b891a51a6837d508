"""`qkern verify --from` on a folder of single kernels."""

import json
import shutil

import pytest
from editing import rewritten
from released import DATA
from toolbox import made_once, qkern_command

from qkern.codegen import catalog
from qkern.codegen.catalog import elementwise
from qkern.codegen.catalog.targets import TARGETS

AVX2 = "x86_64-avx2"
WISHES = (
    "gemm_6x16* dwconv_3x3s2 dwconv_5x5 panel_gemm_16x4* add mul_tflite quantize maxpool".split()
)


@pytest.fixture
def folder(tmp_path_factory, tmp_path):
    def generate(path):
        qkern_command("generate", "-t", AVX2, *(f"-k{wish}" for wish in WISHES), "-o", path)

    return shutil.copytree(
        made_once(tmp_path_factory, "singles", generate), tmp_path / "my kernels"
    )


def failures(folder, only="*", fails=True):
    (report,) = json.loads(
        qkern_command("verify", "--from", folder, "--only", only, "--json", fails=fails)
    )
    return {outcome["name"]: outcome["failure"] for outcome in report["outcomes"]}


def test_just_its_kernels_are_checked_and_their_partners_come_with_them(folder):
    found = failures(folder, fails=False)
    assert found == {file.stem: "" for file in folder.glob("*/*.S")}
    partners = {f"{role}_x86_64_avx2" for role in ("dwconv_stage", "panel_pack", "panel_out")}
    assert partners <= set(found)


@pytest.mark.parametrize(
    ("kernel", "right", "wrong"),
    [
        ("gemm_6x16*", "lowest >= INT32_MIN && highest <= INT32_MAX", "true"),
        ("dwconv_5x5*", "row % kr;", "0;"),
        ("dwconv_3x3s2*", "is_int8 ? QK_SIGNED_INPUT : 0", "0"),
        ("panel_gemm_16x4*", "QK_PAIR_LIMIT = 128", "QK_PAIR_LIMIT = 255"),
        ("panel_out*", "s.surplus[n], block", "0, blocks.nr ? channels : block"),
        ("add*", "args->shift - 1;", "args->shift;"),
        ("mul_tflite*", "(double)e->a.scale * e->b.scale", "(double)e->a.scale * e->a.scale"),
        ("quantize*", "e, 1 / e->y.scale", "e, e->y.scale"),
    ],
)
def test_a_damaged_packer_is_found(folder, kernel, right, wrong):
    file = folder / "qkern_pack.c"
    assert right in file.read_text()
    with rewritten(file, file.read_text().replace(right, wrong)):
        assert all(text.startswith("its packer") for text in failures(folder, kernel).values())


def test_a_missing_kernel_is_not_replaced_by_qkerns_own(folder):
    (folder / AVX2 / "add_x86_64_avx2.S").unlink()
    assert "has no file" in failures(folder, "add*")["add_x86_64_avx2"]


def test_a_folder_from_another_version_is_refused(folder):
    file = folder / "manifest.json"
    file.write_text(file.read_text().replace('"c_stride"', '"stride"'))
    assert "changed its arguments" in qkern_command("verify", "--from", folder, fails=True)
    assert "generate it again" in qkern_command("verify", "--from", DATA / "kernels", fails=True)


def test_every_gemm_depthwise_and_elementwise_kernel_has_what_it_needs():
    """A packer; or nothing packed to read, so that its struct says all."""
    targets = [target for target in TARGETS.values() if target.machine]
    families = [
        k
        for k in catalog.all_kernels()
        if k.recipe and k.algorithm.startswith(("gemm", "depthwise", "panel"))
    ]
    families += [kernel for target in targets for kernel in elementwise.kernels(target)]
    assert {kernel.role for kernel in families if not kernel.packer} == {
        *("dwconv_stage", "dwconv_gather", "panel_pack", "panel_pack_i16", "row_sums"),
        *("lookup", "range", "quantize_each", "dequantize_each"),
    }


@pytest.mark.slow
@pytest.mark.parametrize("target", [AVX2, "aarch64-dot", "aarch32-neon"])
def test_every_packer_passes(target, tmp_path):
    kernels = [k for k in catalog.kernels(TARGETS[target]) if k.packer]
    one_of_each = {(kernel.role, kernel.traits): kernel.name for kernel in kernels}.values()
    qkern_command("generate", *(f"-k{name}" for name in one_of_each), "-t", target, "-o", tmp_path)
    assert set(one_of_each) <= set(failures(tmp_path, fails=False))


def test_a_rearranged_folder_is_explained(folder):
    (folder / AVX2 / "mine.S").touch()
    assert "mine.S is not in the manifest" in qkern_command(
        "verify", "--from", folder, "--only", "add*"
    )
    (folder / AVX2).rename(folder / "assembly")
    assert f"has no {AVX2} folder" in qkern_command("verify", "--from", folder, fails=True)
    (folder / "manifest.json").write_text("{")
    assert "with --kernel" in qkern_command("generate", "-o", folder, "--reset", fails=True)
