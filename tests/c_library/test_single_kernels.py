"""`qkern generate --kernel` gives all that a C program needs to call those kernels."""

import pytest
from toolbox import ROOT, SOURCES, coff_to_elf, emulator, gcc, qkern_command, run

from qkern._backends.native import runs_natively
from qkern.cli._excerpt import _ALGORITHM_FOLDERS, _references
from qkern.codegen import catalog

ROLES = {
    "gemm": "CODES, false",
    "gemm_i32": "SUMS, false",
    "gemm_f32": "FLOATS, false",
    "igemm": "CODES, true",
    "gemm_tflite": "TFLITE, false",
    "igemm_tflite": "TFLITE, true",
}
STRICT = ["-Wall", "-Wextra", "-Werror"]


def listing(folder):
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*.*"))


@pytest.mark.parametrize(
    ("architecture", "targets", "form"),
    [
        ("x86_64", "x86_64-sse2,x86_64-avx2", "asm"),
        ("x86_64", "x86_64-avx2", "coff"),
        pytest.param(
            "aarch64", "aarch64-neon,aarch64-dot,aarch64-i8mm", "asm", marks=pytest.mark.slow
        ),
        ("aarch32", "aarch32-neon", "asm"),
    ],
)
def test_a_c_program_packs_and_calls_the_gemms(architecture, targets, form, tmp_path):
    wishes = [f"--kernel={role}" for role in ROLES]
    qkern_command("generate", "-t", targets, *wishes, "--format", form, "-o", tmp_path)
    kernels = sorted(tmp_path.glob("*-*/*"))
    rows = [
        f"CHECK(qk_{k.stem}, {ROLES[max(filter(k.stem.startswith, ROLES))]})\n" for k in kernels
    ]
    if form == "coff":
        kernels = [coff_to_elf(kernel, kernel.with_suffix(".o")) for kernel in kernels]
    (tmp_path / "chosen.h").write_text("".join(rows))
    sources = [ROOT / "tests/c/one_gemm.c", tmp_path / "qkern_pack.c", *kernels]
    flags = [*STRICT, "-std=c11", "-ffp-contract=off", f"-I{tmp_path}"]
    run(gcc(architecture), *flags, *sources, "-lm", "-o", tmp_path / "program")
    assert run(*emulator(architecture), tmp_path / "program").split() == [
        f"qk_{kernel.stem}" for kernel in kernels
    ]
    assert len(kernels) >= len(ROLES)


BEYOND_INT8 = ["nine bits"]
BEYOND_PAIRS = [*BEYOND_INT8, "all -128", "all -128 less a zero point"]


@pytest.mark.parametrize(
    ("target", "variant", "refused"),
    [
        ("x86_64-sse2", "", []),
        ("x86_64-avx2", "", []),
        ("aarch64-neon", "", []),
        ("aarch64-neon", "narrow_", BEYOND_PAIRS),
        ("aarch64-dot", "", BEYOND_INT8),
        ("aarch32-neon", "", []),
        ("aarch32-neon", "narrow_", BEYOND_PAIRS),
    ]
    + [("x86_64-avx512vnni", "", [])] * runs_natively("x86_64-avx512vnni"),  # Bochs runs no program
)
@pytest.mark.parametrize("twin", ["", "_tflite"])
def test_a_c_program_packs_and_calls_the_depthwise_kernels(
    target, variant, refused, twin, tmp_path
):
    roles = {
        "STAGE": "dwconv_stage",
        "FILTER_3X3": f"dwconv_3x3{twin}",
        "FILTER_ANY": f"dwconv{twin}",
    }
    qkern_command("generate", "-t", target, *(f"-k{r}" for r in roles.values()), "-o", tmp_path)
    ending = variant + target.replace("-", "_")
    names = [f"-D{macro}=qk_{role}_{ending}" for macro, role in roles.items()]
    names += [f"-DN={32 if 'avx512' in target else 16}", *["-DTFLITE"] * bool(twin)]
    sources = [ROOT / "tests/c/one_depthwise.c", tmp_path / "qkern_pack.c", *tmp_path.glob("*/*")]
    architecture, program = target.partition("-")[0], tmp_path / "program"
    run(gcc(architecture), *STRICT, *names, f"-I{tmp_path}", *sources, "-lm", "-o", program)
    printed = run(*([] if "avx512" in target else emulator(architecture)), program)
    expected = dict.fromkeys(["zero points", "symmetric", "one -128", *BEYOND_PAIRS], "right right")
    expected |= dict.fromkeys(refused, "refused refused") | {"large results": "refused right"}
    assert dict(line.split(": ") for line in printed.splitlines()) == expected


def test_the_folder_has_the_librarys_own_packers(tmp_path):
    wishes = "-kgemm_tflite", "-kdwconv", "-kpanel_gemm", "-kadd_tflite"
    qkern_command("generate", "-t", "x86_64-avx2", *wishes, "-o", tmp_path)
    packers = [file.read_text() for file in SOURCES.src.glob("**/layout_*.h")]
    assert len(packers) == 8
    assert all(packer in (tmp_path / "qkern_pack.c").read_text() for packer in packers)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["-k", "GEMM_8x8_aarch64-neon"], "aarch64-neon/gemm_8x8_aarch64_neon.S"),
        (["-k", "qk_flip_x86_64_avx2"], "x86_64-avx2/flip_x86_64_avx2.S"),
        (["-k", "igemm_5x8_aarch64_neon"], "aarch64-neon/igemm_5x8_aarch64_neon.S"),
        (
            ["-k", "gemm", "-t", "x86_64-avx2", "--tile", "4x8"],
            "x86_64-avx2/gemm_4x8_x86_64_avx2.S",
        ),
        (["-k", "flip", "-t", "aarch64-i8mm"], "aarch64-neon/flip_aarch64_neon.S"),
        (["-k", "add*", "-t", "aarch64-neon"], "aarch64-neon/add_aarch64_neon.S"),
        (
            ["-k", "add*", "-t", "aarch64-neon", "--rounding", "TFLite"],
            "aarch64-neon/add_tflite_aarch64_neon.S",
        ),
        (
            ["-k", "igemm_5x8_aarch64_neon", "--rounding=tflite"],
            "aarch64-neon/igemm_tflite_5x8_aarch64_neon.S",
        ),
        (["-k", "mul_tflite_x86_64_sse2"], "x86_64-sse2/mul_tflite_x86_64_sse2.S"),
        (["-k", "flip_x86_64_sse2", "--rounding=tflite"], "x86_64-sse2/flip_x86_64_sse2.S"),
    ],
)
def test_only_the_chosen_kernel_is_written(words, expected, tmp_path):
    qkern_command("generate", *words, "-o", tmp_path)
    written = [path for path in listing(tmp_path) if not path.startswith("reference/")]
    assert written == sorted([expected, "manifest.json", "qkern_kernels.h", "qkern_pack.c"])


def test_a_kernel_with_no_packer_of_its_own_comes_with_the_librarys(tmp_path):
    qkern_command("generate", "-k", "winograd4_in", "-t", "x86_64-avx2", "-o", tmp_path)
    assert "conv_winograd.c" in listing(tmp_path / "reference")
    assert "conv_winograd.c" in (tmp_path / "qkern_kernels.h").read_text()


def test_every_kernel_can_be_fed_from_the_packers_or_the_references():
    assert all((SOURCES.src / folder).is_dir() for folder in _ALGORITHM_FOLDERS.values())
    kernels = {kernel.role: kernel for kernel in catalog.all_kernels()}.values()
    assert [kernel.name for kernel in kernels if not _references(kernel)] == []


@pytest.mark.parametrize("wish", ["*", "gemm", "dwconv", "add", "*tflite*"])
def test_the_header_of_every_family_suits_c_and_cpp(wish, tmp_path):
    qkern_command("generate", "-t", "x86_64-sse2", "-k", wish, "-o", tmp_path)
    for compiler in ("gcc", "clang-19"):
        run(compiler, *STRICT, "-std=c11", "-pedantic", "-c", "qkern_pack.c", cwd=tmp_path)
    run("g++", *STRICT, "-std=c++11", "-fsyntax-only", "-xc++", tmp_path / "qkern_kernels.h")
    header = (tmp_path / "qkern_kernels.h").read_text()
    assert all(f"void qk_{file.stem}(const struct" in header for file in tmp_path.glob("*/*.S"))
