"""Each kind of damage that the verifier claims to catch, edited into a generated folder."""

import re

import pytest
from editing import failure_of, kernel_file, rewritten, spliced
from toolbox import copy_of_library, gcc, run

X86, A64, A32 = "x86_64-avx2", "aarch64-neon", "aarch32-neon"
TRAPS, BOCHS = "x86_64-avxvnni", "x86_64-avx512vnni"
WRONG = r"element \[[\d, ]+\] is -?\d+, expected"
SEGV = "crashed with SIGSEGV in gemm"
BELOW = "keeps data below the stack pointer"

# The argument struct has k, a, weights and c in words 2, 3, 8 and 14.
X86_READ_PAST = "mov rax, [rdi + 24]; add rax, [rdi + 16]; mov al, [rax]"
X86_READ_BEFORE = "mov rax, [rdi + 24]; mov al, [rax - 1]"
X86_BEYOND_WEIGHTS = "mov rax, [rdi + 64]; mov al, [rax {}]"
X86_STRAY_BYTE = "mov rax, [rdi + 112]; mov byte ptr [rax - 1], 0"
X86_ROUND_UP = "push 0x5F80; ldmxcsr [rsp]; pop rax"
X86_IF_STALE = "test {0}, {0}; jz 1f; ret; 1:"

# name: (target, on entry, on return, the message)
DAMAGE = {
    "rbx": (X86, "", "inc rbx", "did not preserve rbx"),
    "top of r15": (X86, "", "mov r15d, r15d", "did not preserve r15"),
    "x19": (A64, "", "mov x19, #0", "did not preserve x19"),
    "x18": (A64, "mov x18, #0", "", "did not preserve x18"),
    "x29": (A64, "", "mov x29, sp", "did not preserve x29"),
    "r9": (A32, "", "mov r9, #0", "did not preserve r9"),
    "d8 on AArch64": (A64, "", "movi v8.2d, #0", "did not preserve d8"),
    "d15 on AArch64": (A64, "", "movi v15.2d, #0", "did not preserve d15"),
    "d15 on AArch32": (A32, "", "vmov.i8 d15, #0", "did not preserve d15"),
    "rsp": (X86, "", "pop rax; push rax; push rax", "moved the stack pointer by -8"),
    "sp on AArch64": (A64, "", "sub sp, sp, #16", "moved the stack pointer by -16"),
    "sp on AArch32": (A32, "", "add sp, sp, #8", "moved the stack pointer by 8"),
    "misaligned sp": (A64, "sub sp, sp, #8", "add sp, sp, #8", "misaligned the stack pointer"),
    "caller's stack on x86": (X86, "not byte ptr [rsp + 8]", "", "its caller's stack"),
    "caller's stack on AArch64": (A64, "str xzr, [sp, #64]", "", "its caller's stack"),
    "caller's stack on AArch32": (A32, "str r0, [sp]", "", "its caller's stack"),
    "below rsp": (X86, "mov [rsp - 600], rbx", "mov rbx, [rsp - 600]", BELOW),
    "below sp on AArch64": (A64, "stur x19, [sp, #-256]", "ldur x19, [sp, #-256]", BELOW),
    "below sp on AArch32": (A32, "str r4, [sp, #-400]", "ldr r4, [sp, #-400]", BELOW),
    "MXCSR": (X86, "", X86_ROUND_UP, "float control bits"),
    "x87 control": (X86, "", "push 0x7F; fldcw [rsp]; pop rax", "float control bits"),
    "FPCR": (A64, "", "mov x0, #1 << 24; msr fpcr, x0", "float control bits"),
    "FPSCR": (A32, "", "mov r0, #1 << 22; vmsr fpscr, r0", "float control bits"),
    "direction flag": (X86, "", "std", "direction flag"),
    "vzeroupper": (X86, "", "vpcmpeqb ymm3, ymm3, ymm3", "without vzeroupper"),
    "arguments on x86": (X86, "inc qword ptr [rdi + 48]", "", "changed its argument struct"),
    "arguments on AArch64": (A64, "str x0, [x0, #48]", "", "changed its argument struct"),
    "arguments on AArch32": (A32, "str r0, [r0, #24]", "", "changed its argument struct"),
    "stale r10": (X86, X86_IF_STALE.format("r10"), "", WRONG),
    "stale x9": (A64, "cbz x9, 1f; ret; 1:", "", WRONG),
    "stale r12": (A32, "cmp r12, #0; bxne lr", "", WRONG),
    "stale ymm9": (X86, "vptest ymm9, ymm9; jz 1f; ret; 1:", "", WRONG),
    "stale v31": (A64, "mov x9, v31.d[1]; cbz x9, 1f; ret; 1:", "", WRONG),
    "stale d31": (A32, "vmov r1, r2, d31; cmp r1, #0; bxne lr", "", WRONG),
    "stale flags on x86": (X86, "jno 1f; ret; 1:", "", WRONG),
    "stale flags on AArch64": (A64, "b.vc 1f; ret; 1:", "", WRONG),
    "stale flags on AArch32": (A32, "bxvs lr", "", WRONG),
    "stale stack": (X86, "mov rax, [rsp - 512];" + X86_IF_STALE.format("rax"), "", WRONG),
    "unwritten output": (X86, "ret", "", WRONG),
    "stray output": (X86, X86_STRAY_BYTE, "", "wrote before a buffer"),
    "changed input": (
        X86,
        "push qword ptr [rdi + 24]",
        "pop rax; not byte ptr [rax]",
        "its inputs",
    ),
    "read past a buffer": (X86, X86_READ_PAST, "", SEGV),
    "read before a buffer": (A64, "ldr x9, [x0, #24]; ldurb w9, [x9, #-1]", "", SEGV),
    "read past packed weights": (X86, X86_BEYOND_WEIGHTS.format("+ 4096"), "", SEGV),
    "read before packed weights": (X86, X86_BEYOND_WEIGHTS.format("- 256"), "", SEGV),
    "read past the arguments": (A32, "ldr r1, [r0, #256]", "", SEGV),
    "a later instruction set": (A64, ".inst 0x4E809400", "", "SIGILL"),  # sdot
    "endless loop": (A32, "1: b 1b", "", "hung for 1 s in gemm"),
    "no longer assembles": (X86, 'movv rax, "%s"', "", r"does not assemble: .*\.S:\d+"),
    "no longer links": (A64, "bl nowhere", "", "does not link: .*nowhere"),
    "traps: register": (TRAPS, "", "inc r12", "did not preserve r12"),
    "traps: guard page": (TRAPS, X86_READ_PAST, "", SEGV),
    "traps: guard page in VNNI": (
        TRAPS,
        "mov rax, [rdi + 24]; {vex} vpdpbusd ymm0, ymm0, [rax - 1]",
        "",
        SEGV,
    ),
    "traps: another instruction": (TRAPS, "ud2", "", "SIGILL"),
    "Bochs: register": (BOCHS, "", "inc rbp", "did not preserve rbp"),
    "Bochs: MXCSR": (BOCHS, "", X86_ROUND_UP, "float control bits"),
    "Bochs: stale k7": (BOCHS, "kortestq k7, k7; jz 1f; ret; 1:", "", WRONG),
    "Bochs: stale zmm31": (BOCHS, "vmovq rax, xmm31;" + X86_IF_STALE.format("rax"), "", WRONG),
    "Bochs: below rsp": (BOCHS, "mov [rsp - 600], rbx", "mov rbx, [rsp - 600]", BELOW),
    "Bochs: stray output": (BOCHS, X86_STRAY_BYTE, "", "wrote before a buffer"),
    "Bochs: read past a buffer": (BOCHS, X86_READ_PAST, "", SEGV),
    "Bochs: read before a buffer": (BOCHS, X86_READ_BEFORE, "", SEGV),
    "Bochs: endless loop": (BOCHS, "1: jmp 1b", "", "hung for 1 s"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("damage") / "my kernels"
    return copy_of_library(tmp_path_factory, path, [X86, A64, A32, TRAPS, BOCHS])


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (case[0] == BOCHS))
        for name, case in DAMAGE.items()
    ],
)
def test_damage_is_that_kernels_failure(folder, name, monkeypatch):
    target, on_entry, on_return, message = DAMAGE[name]
    if "endless" in name:
        monkeypatch.setenv("QKERN_TIMEOUT", "1")
    file = kernel_file(folder, target)
    with rewritten(file, spliced(file.read_text(), on_entry, on_return)):
        assert re.search(message, failure_of(file))


def test_the_red_zone_is_below_the_stack_pointer(folder):
    file = folder / X86 / "flip_x86_64_avx2.S"
    with rewritten(file, spliced(file.read_text(), "mov [rsp - 8], rbx", "mov rbx, [rsp - 8]")):
        assert BELOW in failure_of(file)


@pytest.mark.parametrize(
    ("target", "on_entry", "on_return"),
    [
        (X86, "push r15; push r14; xor r15d, r15d", "pop r14; pop r15; xor r11d, r11d; stc"),
        (A64, "mov v8.d[1], xzr", "mov x17, #0"),  # only the low half of v8 is kept
        (A32, "vpush {d8}; vmov.i8 d8, #0", "vpop {d8}; mov r12, #0"),
    ],
)
def test_lawful_edits_pass(folder, target, on_entry, on_return):
    file = kernel_file(folder, target)
    with rewritten(file, spliced(file.read_text(), on_entry, on_return)):
        assert failure_of(file, fails=False) == ""


def test_a_kernel_that_does_not_build_fails_alone(folder):
    file = kernel_file(folder, X86)
    with rewritten(file, "nonsense here\n"):
        assert "does not assemble" in failure_of(file)
        assert failure_of(folder / X86 / "copy_rows_x86_64_avx2.S", fails=False) == ""
    with rewritten(file, ""):
        assert "does not link" in failure_of(file)
        file.unlink()
        assert "has no file" in failure_of(file)


def test_a_changed_include_is_seen(folder):
    file, extra = kernel_file(folder, X86), folder / X86 / "mine.inc"
    with rewritten(file, '#include "mine.inc"\n' + spliced(file.read_text(), "", "MINE")):
        for register in ("rbx", "rbp"):
            extra.write_text(f"#define MINE inc {register}\n")
            assert f"did not preserve {register}" in failure_of(file)


def test_an_object_stands_in_for_assembly(folder):
    file = kernel_file(folder, X86)
    prebuilt, text = file.with_suffix(".o"), file.read_text()
    for on_return, fails in [("", False), ("inc rbx", True)]:
        with rewritten(file, spliced(text, "", on_return)):
            run(gcc("x86_64"), "-c", file, "-o", prebuilt)
            file.unlink()
            assert ("did not preserve rbx" in failure_of(prebuilt, fails)) == fails
            prebuilt.unlink()
