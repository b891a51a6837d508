"""The PeachPy back end: `qkern generate --format elf|macho|coff`."""

import re
import shutil
import sys

import pytest
from toolbox import ROOT, SOURCES, attempt, coff_to_elf, gcc, generated_library, qkern_command, run

from qkern.codegen.assemble import assemble
from qkern.codegen.catalog.kernel import Kernel
from qkern.codegen.catalog.targets import find_target
from qkern.codegen.engines.x86.isa import X86_64
from qkern.codegen.errors import GeneratorError
from qkern.codegen.ir import Mem
from qkern.codegen.lower import lower
from qkern.codegen.objects import OBJECT_TARGETS
from qkern.codegen.spec import OUTPUT

NAMES = sorted(
    f"qk_{file.stem}" for name in OBJECT_TARGETS for file in (SOURCES.generated / name).glob("*.S")
)
GCC = gcc("x86_64")


def objects_in(folder):
    return sorted([*folder.glob("*/*.o"), *folder.glob("*/*.obj")])


def verify(folder, only="*", fails=False):
    targets = ",".join(OBJECT_TARGETS)
    return qkern_command("verify", "--from", folder, "-t", targets, "--only", only, fails=fails)


@pytest.fixture
def folder(tmp_path_factory, tmp_path):
    """ELF objects without the runtime, so that the verifier reuses the one that it has built."""
    library = generated_library(tmp_path_factory, "elf")
    return shutil.copytree(library, tmp_path / "library", ignore=shutil.ignore_patterns("src"))


@pytest.mark.slow
def test_elf_objects_pass_the_verifier(folder):
    """Generating them also has PeachPy check every instruction against the kernel's features."""
    assert sorted(f"qk_{file.stem}" for file in objects_in(folder)) == NAMES
    assert not list(folder.glob("*/*.S"))
    assert verify(folder, "*_x86_64_*").count("passed") == len(OBJECT_TARGETS)


@pytest.mark.slow
def test_elf_objects_link_hardened_with_their_unwind_data(tmp_path_factory, tmp_path):
    objects = objects_in(generated_library(tmp_path_factory, "elf"))
    flags = ["-shared", "-z", "text", "-z", "cet-report=error", "--fatal-warnings"]
    run("ld.lld-19", *flags, *objects, "-o", tmp_path / "kernels.so")
    assert "qk_" not in run("llvm-nm-19", "-D", tmp_path / "kernels.so")
    assert re.search(r"GNU_STACK.* RW ", run("llvm-readelf-19", "-l", tmp_path / "kernels.so"))
    assert_frames_match_code(tmp_path / "kernels.so")


def assert_frames_match_code(image):
    """The unwind table's stack depth, wherever it changes, is what the instructions make it."""
    expected, depth, changed = [], 8, False
    code = run("llvm-objdump-19", "-d", "--no-show-raw-insn", "-M", "intel", image)
    for address, text in re.findall(r"^ *([0-9a-f]+):\s+(.*)", code, re.M):
        if changed:
            expected.append((int(address, 16), depth))
        moves = re.match(r"(push|pop)\s|(sub|add)\s+rsp, (\w+)", text)
        if changed := bool(moves):
            depth += int(moves[3] or "8", 0) * (1 if moves[0].startswith(("push", "sub")) else -1)
    table = run("llvm-objdump-19", "--dwarf=frames", image)
    rows = re.findall(r"^ *0x([0-9a-f]+): CFA=(?:RSP|reg7)\+(\d+)", table, re.M)
    rows = [(int(address, 16), int(size)) for address, size in rows]
    starts = {int(start, 16) for start in re.findall(r" FDE .*pc=([0-9a-f]+)", table)}
    assert len(starts) == len(NAMES)
    assert sorted(row for row in rows if row[0] not in starts) == expected != []


@pytest.mark.slow
def test_macho_objects_link_with_their_unwind_data(tmp_path_factory, tmp_path):
    objects = objects_in(generated_library(tmp_path_factory, "macho"))
    flags = ["-dylib", "-arch", "x86_64", "-platform_version", "macos", "11", "11"]
    run("ld64.lld-19", *flags, "-fatal_warnings", *objects, "-o", tmp_path / "kernels.dylib")
    assert sorted(run("llvm-nm-19", "-j", tmp_path / "kernels.dylib").split()) == [
        f"_{name}" for name in NAMES
    ]
    assert "qk_" not in run("llvm-nm-19", "-g", tmp_path / "kernels.dylib")
    assert_frames_match_code(tmp_path / "kernels.dylib")


@pytest.mark.slow
def test_coff_objects_link_with_their_unwind_data(tmp_path_factory, tmp_path):
    objects = objects_in(generated_library(tmp_path_factory, "coff"))
    run("lld-link-19", "/dll", "/noentry", "/wx", "/out:kernels.dll", *objects, cwd=tmp_path)
    tables = run("llvm-readobj-19", "--unwind", tmp_path / "kernels.dll").split("RuntimeFunction")
    code = run("llvm-objdump-19", "-d", "--no-show-raw-insn", "-M", "intel", *objects)
    prologues = re.findall(r"<qk_\w+>:\n(.*?)mov\s+rdi, rcx", code, re.S)
    assert len(prologues) == len(NAMES)
    for table, prologue in zip(tables[1:], prologues, strict=True):
        steps = re.findall(r"push\s+(\w+)|sub\s+rsp, (\w+)|\[rsp(?: \+ (\w+))?\], (\w+)", prologue)
        expected = [
            f"reg={pushed}" if pushed
            else f"size={int(size, 0)}" if size
            else f"reg={xmm}, offset={offset or '0x0'}"
            for pushed, size, offset, xmm in steps
        ]  # fmt: skip
        assert re.findall(r"0x\w+: \w+ (.*)", table.lower())[::-1] == expected


@pytest.mark.slow
def test_microsoft_abi_code_is_exact_and_keeps_its_registers(folder, tmp_path_factory, tmp_path):
    """The verifier runs the bytes of the COFF objects, through a caller that checks that ABI."""
    for file in objects_in(folder):
        file.unlink()
    (tmp_path / "names.h").write_text("".join(f"KERNEL({name})\n" for name in NAMES))
    caller = ROOT / "tests/c/microsoft_call.S"
    run(GCC, "-c", f"-I{tmp_path}", caller, "-o", folder / "x86_64-sse2/caller.o")
    for file in objects_in(generated_library(tmp_path_factory, "coff")):
        coff_to_elf(file, folder / f"x86_64-sse2/{file.stem}.o", prefix="microsoft_")
    assert verify(folder, "*_x86_64_*").count("passed") == len(OBJECT_TARGETS)

    # The caller does notice: here the kernel pops rdi into rdx.
    flip = folder / "x86_64-sse2/flip_x86_64_sse2.o"
    damaged, count = re.subn(rb"\x5f(\x5e\x5b?\xc3)", b"\x5a\\1", flip.read_bytes())
    flip.write_bytes(damaged)
    assert count == 1 and "SIGILL" in verify(folder, "flip_x86_64_sse2", fails=True)


def test_portable_kernels_are_defined_with_the_kernel_abi(tmp_path):
    """One that forgot QK_KERNEL_ABI would work everywhere but on Windows."""
    for file in sorted(SOURCES.src.glob("portable/*.c")):
        flags = ["-DQKERN_MICROSOFT_ABI", "-fsyntax-only", *SOURCES.include_flags()]
        run(GCC, *flags, "-include", "core/dispatch.h", "-include", "portable/table.inc", file)


def lowered(recipe, target="x86_64-sse2"):
    kernel = Kernel(
        role="example", target=find_target(target), args=OUTPUT, summary="", recipe=recipe
    )
    return lower(assemble(kernel))


def test_peachpy_catches_a_wrong_row_of_the_opcode_table(monkeypatch):
    monkeypatch.setattr(X86_64, "_opcodes", dict(X86_64._opcodes))
    X86_64.define("sse2", "wr", "pabsb")
    with pytest.raises(GeneratorError, match=r"pabsb xmm0, .* needs SSSE3"):
        lowered(lambda k: k.pabsb(k.vector("v"), k.args(OUTPUT).min))


def test_prefetches_indices_and_stack_slots_are_lowered(tmp_path):
    def recipe(k):
        base, slot = k.load("base", k.args(OUTPUT).careful), k.stack("slot", 64)
        k.prefetcht0(Mem(base, 512))
        k.store(slot.sized(2) + 18, base)
        k.load("entry", Mem(slot.base, 4, index=base, scale=4, size=4))

    digits = " ".join(map(hex, lowered(recipe).code))
    text = run("llvm-mc-19", "--disassemble", "--triple=x86_64", input=digits)
    for expected in ("prefetcht0\t512(%rax)", "movw\t%ax, 18(%rsp)", "movl\t4(%rsp,%rax,4), %eax"):
        assert expected in text


def test_without_peachpy_only_objects_are_unavailable(tmp_path):
    script = "import sys; sys.modules['peachpy'] = None; from qkern.cli import main; main()"
    command = [sys.executable, "-c", script, "generate", "-k", "flip_x86_64_sse2", "-o", tmp_path]
    done = attempt(*command, "--format", "elf")
    assert done.returncode == 1 and "apt install python3-peachpy" in done.stderr
    assert "Traceback" not in done.stderr and not list(tmp_path.iterdir())
    run(*command)


@pytest.mark.parametrize("form", ["macho", "coff"])
@pytest.mark.slow
def test_verify_says_that_it_takes_only_elf(form, tmp_path_factory):
    library = generated_library(tmp_path_factory, form)
    assert "--format elf" in qkern_command("verify", "--from", library, fails=True)
