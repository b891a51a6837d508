"""What the verifier says of a failure, beyond that there is one."""

import json
import re
import shutil

import pytest
from editing import rewritten, spliced
from toolbox import SOURCES, gcc, qkern_command, run

from qkern._backends import runners
from qkern._verify import report

X86 = "x86_64-avx2"
GEMM = "gemm_i32_6x16_x86_64_avx2"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("explanations") / "my kernels"
    return shutil.copytree(SOURCES.generated, path, ignore=shutil.ignore_patterns("aarch*"))


def outcome_of(file, *words):
    options = ["--from", file.parent.parent, "-t", file.parent.name, "--only", file.stem]
    (found,) = json.loads(qkern_command("verify", "--json", *options, *words, fails=True))
    return found["outcomes"][0]


def details_of(file, on_entry, on_return=""):
    text = spliced(file.read_text(), on_entry.replace("; ", "\n    "), on_return)
    with rewritten(file, text):
        return outcome_of(file)["details"], text.splitlines()


# The argument struct has m, n, k, a, weights, c and c_stride in words 0, 1, 2, 3, 8, 14 and 15.
@pytest.mark.parametrize(
    ("damage", "overrun"),
    [
        (
            "mov rax, [rdi + 24]; vmovdqu ymm0, [rax - 21]",
            r"start of `a` \(\d+ bytes\) by 21 bytes",
        ),
        (
            "mov rax, [rdi + 112]; mov qword ptr [rax - 8], 0",
            r"start of `c` \(\d+ bytes\) by 8 bytes",
        ),
        (
            "mov rax, [rdi + 64]; mov al, [rax + 3000]",
            r"end of `weights` \([\d,]+ bytes\) by [\d,]+ bytes or more",
        ),
        (
            "mov rax, [rdi + 216]",
            r"end of the stack, which ends with its argument struct, by 73 to 128 bytes",
        ),
        ("xor eax, eax; mov al, [rax + 5]", "the address 0x5, which is near no buffer"),
    ],
)
def test_a_crash_has_its_line_and_its_buffer(folder, damage, overrun):
    file, culprit = folder / X86 / f"{GEMM}.S", damage.rpartition("; ")[2]
    (place, buffer, arguments), lines = details_of(file, damage)
    assert place == f"at {file}:{lines.index('    ' + culprit) + 1}: {culprit}"
    assert re.search(overrun, buffer)
    assert re.match(rf"arguments of {GEMM}: m=\d, n=\d+, k=\d+, a=\[\d+/\d+\]", arguments)


def test_a_jump_into_data_is_no_overrun(folder):
    (what, _), _ = details_of(folder / X86 / f"{GEMM}.S", "jmp [rdi + 112]")
    assert what == "it jumped or returned to an address that holds no code"


def test_a_crash_under_bochs_has_them_too(folder, monkeypatch):
    monkeypatch.setattr(report, "runner_for", runners.emulated_runner_for)
    file = min(folder.glob("x86_64-avx512vnni/gemm_i32_1x*.S"))
    (place, buffer, _), _ = details_of(file, "mov rax, [rdi + 112]; mov dword ptr [rax - 4], 0")
    assert place.endswith("mov dword ptr [rax - 4], 0")
    assert re.search(r"start of `c` \(\d+ bytes\) by 4 bytes", buffer)


def test_an_object_has_an_offset_in_place_of_a_line(folder):
    file = folder / X86 / f"{GEMM}.S"
    with rewritten(file, spliced(file.read_text(), "nop; ud2")):
        run(gcc("x86_64"), "-c", file, "-o", prebuilt := file.with_suffix(".o"))
        file.unlink()
        place = outcome_of(prebuilt)["details"][0]
        prebuilt.unlink()
    assert place == f"at {prebuilt}+0x1: ud2"


def test_a_mismatch_has_its_place_in_the_tile_and_replays_alone(folder):
    """It spoils row 4, column 19 of each call that has one."""
    spoil = """cmp qword ptr [rdi], 5; jb 9f; cmp qword ptr [rdi + 8], 20; jb 9f
        mov rax, [rdi + 120]; mov rcx, [rdi + 112]; not dword ptr [rcx + 4 * rax + 76]; 9:"""
    file = folder / X86 / f"{GEMM}.S"
    with rewritten(file, spliced(file.read_text(), "push rdi", f"pop rdi; {spoil}")):
        found = outcome_of(file)
        alone = outcome_of(file, "--case", found["case"])
    place, arguments = found["details"]
    assert place == f"{GEMM} wrote it in row 4, column 3 of a 6x16 tile, at [4, 19] of that call"
    assert re.match(rf"arguments of {GEMM}: m=[56], ", arguments)
    assert found["cases"] == found["case"] > 1 == alone["cases"]
    assert (alone["failure"], alone["details"]) == (found["failure"], found["details"])


def test_a_kernel_that_works_for_another_has_its_arguments_too(folder):
    file = folder / X86 / "panel_gemm_16x4_x86_64_avx2.S"
    (place, *arguments), _ = details_of(file, "ret")
    assert place.startswith("panel_out")
    assert arguments[-1].startswith(f"arguments of {file.stem}: n=")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--only", "add_x86_64_sse2", "--case", 9999], "with a case 9999"),
        (["--only", "add_x86_64_sse2", "--case", 9999, "--gdb"], "has no case 9999"),
        (["--only", "add*", "--gdb"], "needs one kernel"),
    ],
)
def test_a_case_that_is_not_there_is_refused(words, message):
    assert message in qkern_command("verify", "-t", "x86_64-sse2", *words, fails=True)
