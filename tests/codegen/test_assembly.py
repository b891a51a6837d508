"""Every kernel assembles for every platform, with the marks that shipped assembly needs."""

import re

import pytest
from toolbox import SOURCES, TRIPLES, assembly_targets, gcc, joined, run

from qkern._build.targets import TARGETS
from qkern.codegen import emit
from qkern.codegen.assemble import assemble
from qkern.codegen.catalog.kernel import Kernel
from qkern.codegen.catalog.targets import find_target
from qkern.codegen.engines.aarch64.isa import AARCH64
from qkern.codegen.errors import GeneratorError
from qkern.codegen.ir import Instruction, Mem, Opcode
from qkern.codegen.isa.frames import FrameNeeds
from qkern.codegen.spec import OUTPUT

CLANG_TRIPLES = {
    "x86_64": [
        "x86_64-linux-android21",
        "x86_64-apple-macos11",
        "x86_64-pc-windows-msvc",
        "x86_64-w64-windows-gnu",
    ],
    "aarch64": ["aarch64-linux-android21", "arm64-apple-ios13", "aarch64-pc-windows-msvc"],
    "aarch32": ["armv7a-linux-androideabi21", "arm-linux-gnueabihf"],
}
PLATFORMS = [
    (target, platform)
    for target in assembly_targets()
    for platform in ["gnu-as", *CLANG_TRIPLES[TARGETS[target].architecture]]
]


def kernel_files(target):
    return sorted((SOURCES.generated / target).glob("*.S"))


def assemble_together(target, platform, folder, *flags):
    (folder / "all.S").write_text(joined(kernel_files(target)))
    if platform == "gnu-as":
        compiler = [gcc(TARGETS[target].architecture)]
    else:
        compiler = ["clang-19", f"--target={platform}"]
    run(*compiler, *flags, "-Wa,--fatal-warnings", "-Werror", "-c", "all.S", cwd=folder)
    return folder / "all.o"


@pytest.mark.parametrize(("target", "platform"), PLATFORMS)
def test_kernels_assemble_as_hidden_functions_with_unwind_data(target, platform, tmp_path):
    built = assemble_together(target, platform, tmp_path)
    names = sorted(f"qk_{file.stem}" for file in kernel_files(target))
    assert names
    if "apple" in platform:
        symbols = run("llvm-nm-19", "-mg", built)
        assert sorted(re.findall(r"private external _(\w+)", symbols)) == names
        unwind = run("llvm-objdump-19", "--unwind-info", "--dwarf=frames", built)
        assert len(names) in (unwind.count("compact encoding"), unwind.count(" FDE "))
    elif "windows" in platform:
        assert sorted(run("llvm-nm-19", "-gj", built).split()) == names
        assert run("llvm-readobj-19", "--unwind", built).count("RuntimeFunction {") == len(names)
    else:
        listing = run("llvm-readelf-19", "-sS", built)
        assert sorted(re.findall(r"[1-9]\d* FUNC +GLOBAL HIDDEN +\d+ (\w+)", listing)) == names
        assert re.search(r"\.note\.GNU-stack +PROGBITS( +0+| +\w+){3} 00 +0 ", listing)
        entry = "FunctionAddress:" if target.startswith("aarch32") else " FDE "
        assert run("llvm-readobj-19", "--unwind", built).count(entry) == len(names)
    # Position independence: the code refers to nothing outside itself.
    assert not re.search(r"\[(\.text|__text)\]", run("llvm-objdump-19", "-r", built))


@pytest.mark.parametrize(
    ("architecture", "flags", "landing_pad"),
    [("aarch64", [], r"(bti\s+c|hint\s+#34)"), ("x86_64", ["-fcf-protection"], "endbr64")],
)
def test_every_kernel_starts_with_a_landing_pad(architecture, flags, landing_pad, tmp_path):
    for target in assembly_targets(architecture):
        assemble_together(target, "gnu-as", tmp_path, *flags)
        code = run("llvm-objdump-19", "-d", "--no-show-raw-insn", tmp_path / "all.o")
        assert len(re.findall(rf"<qk_\w+>:\n.*{landing_pad}", code)) == len(kernel_files(target))
        assert not re.search(r"\b[xw](18|29|30)\b", code)


@pytest.mark.parametrize("kernel_architecture", TRIPLES)
@pytest.mark.parametrize(
    ("architecture", "flags", "marks"),
    [("aarch64", [], "BTI, PAC"), ("x86_64", ["-fcf-protection"], "IBT, SHSTK")],
)
def test_even_an_empty_object_has_the_notes(
    kernel_architecture, architecture, flags, marks, tmp_path
):
    file = kernel_files(assembly_targets(kernel_architecture)[0])[0]
    run(gcc(architecture), *flags, "-c", file, "-o", tmp_path / "one.o")
    listing = run("llvm-readelf-19", "-nS", tmp_path / "one.o")
    assert marks in listing and ".note.GNU-stack" in listing


@pytest.mark.parametrize(
    "triple",
    [
        "x86_64-linux-gnux32",
        "aarch64_be-linux-gnu",
        "arm64_32-apple-watchos",
        "thumbv7em-none-eabi",
    ],
)
def test_platforms_that_the_kernels_do_not_suit_get_none(triple, tmp_path):
    for architecture in TRIPLES:
        file = kernel_files(assembly_targets(architecture)[0])[0]
        assert "qk_" not in run("clang-19", f"--target={triple}", "-E", "-P", file)


@pytest.mark.parametrize("triple", ["x86_64-pc-windows-msvc", "x86_64-w64-windows-gnu"])
@pytest.mark.parametrize(("flags", "register"), [([], "edi"), (["-DQKERN_MICROSOFT_ABI"], "ecx")])
def test_windows_calls_kernels_by_their_own_convention(triple, flags, register):
    caller = '#include "kernels.h"\nQK_KERNEL_ABI void kernel(int);\nvoid f(void) { kernel(77); }'
    options = [f"--target={triple}", "-ffreestanding", f"-I{SOURCES.generated}", *flags]
    assert f"$77, %{register}" in run("clang-19", *options, "-S", "-xc", "-", "-o-", input=caller)


def test_windows_on_arm_saves_only_neighbours_in_pairs():
    frame = AARCH64.frame(FrameNeeds([19, 21, 22], [8, 15], 0, frozenset()))
    assert re.findall(r"seh_(save_\w+ \w+)", "\n".join(frame.prologue)) == [
        "save_reg_x x19",
        "save_regp_x x21",
        "save_freg_x d8",
        "save_freg_x d15",
    ]


def kernel_of(recipe, target):
    return Kernel(
        role="example",
        target=find_target(target),
        args=OUTPUT,
        summary="An example.",
        recipe=recipe,
    )


def store_at(offset):
    return lambda k: k.store(k.stack("slot", 16).sized(4) + offset, k.load("one", 1))


def raw(mnemonic):
    return lambda k: k.program.statements.append(Instruction(mnemonic, (), Opcode("", "base")))


@pytest.mark.parametrize("target", ["x86_64-sse2", "aarch64-neon", "aarch32-neon"])
@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (store_at(-4), "below the stack pointer"),
        (store_at(13), "past its stack slots"),
        (lambda k: k.advance(k.stack("slot", 16).base, 16), "moves the stack pointer"),
        (lambda k: k.stack("slot", 4096), "frame would pass"),
        (lambda k: k.mov(k.general("platform"), "x18"), "names a register"),
        (lambda k: k.mov(k.general("table"), "[rip + table]"), "names a register or an address"),
        (raw("ret"), "without its epilogue"),
        (raw("ldmxcsr"), "control bits"),
        (raw("adrp"), "relocation"),
    ],
)
def test_the_generator_refuses(recipe, message, target):
    with pytest.raises(GeneratorError, match=f"example_.*{message}"):
        assemble(kernel_of(recipe, target))


def test_a_wide_store_must_fit_its_slot():
    def recipe(size):
        def store(k):
            zero = k.vector("zero")
            k.vpxor(zero, zero, zero)
            k.vmovdqu(Mem(k.stack("slot", size).base), zero)

        return kernel_of(store, "x86_64-avx2")

    assert "vzeroupper" in emit.kernel_source(recipe(32))
    with pytest.raises(GeneratorError, match="past its stack slots"):
        assemble(recipe(16))
