"""The C example on other CPUs and systems, built by Make and by CMake with warnings as errors."""

import re
import shlex
import shutil
import sys
from dataclasses import dataclass
from functools import partial
from uuid import uuid4

import pytest
import wine
from toolbox import (
    EXAMPLE,
    ROOT,
    assembly_targets,
    attempt,
    copy_for_clang,
    example_output,
    exercise_sources,
    made_once,
    make,
    run,
)

from qkern._backends.native import best_target


@dataclass(frozen=True)
class Platform:
    compiler: str  # with its flags
    system: str = "Linux"  # as CMake names it
    emulator: str = ""
    link_flags: tuple = ("-static",)
    target: str = "portable"


def cortex_m(cpu, flags=""):
    """The board has a Cortex-M4, which runs an M0's code too. QEMU answers newlib's calls."""
    board = "qemu-system-arm -M mps2-an386 -display none -nic none -semihosting -kernel"
    start = [ROOT / "tests/c/cortex_m_start.c", "-Wl,--section-start=.vectors=0"]
    compiler = f"arm-none-eabi-gcc -mthumb -mcpu={cpu} {flags}"
    return Platform(compiler, "Generic", board, ("--specs=rdimon.specs", *start))


def macos(cpu):
    return Platform(f"{sys.executable} -m ziglang cc -target {cpu}-macos", "Darwin", link_flags=())


def windows(compiler):
    return Platform(compiler, "Windows", link_flags=(), target=best_target())


PLATFORMS = {
    "i686": Platform("i686-linux-gnu-gcc", emulator="qemu-i386"),
    "s390x": Platform("s390x-linux-gnu-gcc", emulator="qemu-s390x"),
    "riscv64": Platform("riscv64-linux-gnu-gcc", emulator="qemu-riscv64"),
    "musl": Platform("musl-gcc", target=best_target()),
    "mingw": windows(wine.COMPILERS["mingw"]),
    "windows-clang": windows(wine.COMPILERS["clang"]),
    "cortex-m0": cortex_m("cortex-m0"),
    "cortex-m4f": cortex_m("cortex-m4", "-mfloat-abi=hard"),
    "macos-arm64": macos("aarch64"),
    "macos-x86_64": macos("x86_64"),
}


def quietly(*command, **options):
    done = attempt(*command, **options)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr


def link(folder, platform, *sources):
    """Against the library that Make built. The name suits Windows, and others do not mind."""
    flags = ["-Wall", "-Wextra", "-Werror", "-Iinclude", *platform.link_flags]
    program = folder / f"{uuid4().hex}.exe"
    quietly(*platform.compiler.split(), *flags, *sources, "libqkern.a", "-o", program, cwd=folder)
    return program


@pytest.fixture
def built(tmp_path_factory):
    def build(name, folder):
        copy_for_clang(tmp_path_factory, folder)
        options = [f"CC={PLATFORMS[name].compiler}", "AR=llvm-ar-19", "CFLAGS=-Werror"]
        assert make(folder, *options) == ""

    return lambda name: made_once(tmp_path_factory, name, partial(build, name))


@pytest.fixture
def execute(tmp_path_factory):
    def execute(platform, *command):
        if platform.system == "Windows":
            return wine.attempt(tmp_path_factory, *command)
        return attempt(*platform.emulator.split(), *command, input="")

    return execute


def check(done, platform):
    assert done.returncode == 0 and done.stderr.endswith(f"target: {platform.target}\n"), done
    assert done.stdout == example_output()


@pytest.mark.parametrize("name", [name for name in PLATFORMS if "macos" not in name])
def test_built_by_make(name, built, execute):
    platform = PLATFORMS[name]
    check(execute(platform, link(built(name), platform, EXAMPLE)), platform)


@pytest.mark.parametrize("name", ["i686", "s390x", "musl", "mingw", "windows-clang", "cortex-m0"])
def test_built_by_cmake(name, execute, tmp_path_factory, tmp_path):
    """A project's own -ffast-math must not reach the library's sources."""
    platform = PLATFORMS[name]
    compiler, *flags = platform.compiler.split()
    settings = {
        "QKERN_DIR": copy_for_clang(tmp_path_factory, tmp_path / "library"),
        "CMAKE_SYSTEM_NAME": platform.system,
        "CMAKE_BUILD_TYPE": "MinSizeRel",
        "CMAKE_C_COMPILER": compiler,
        "CMAKE_C_FLAGS": " ".join([*flags, "-Werror -ffast-math"]),
        "CMAKE_EXE_LINKER_FLAGS": shlex.join(map(str, platform.link_flags)),
    }
    options = [f"-D{setting}={value}" for setting, value in settings.items()]
    quietly("cmake", "-S", EXAMPLE.parent, "-B", tmp_path, *options)
    make(tmp_path)
    (program,) = tmp_path.glob("conv_block*")
    check(execute(platform, program), platform)


@pytest.mark.parametrize(("name", "architecture"), [("arm64", "aarch64"), ("x86_64", "x86_64")])
def test_it_links_for_macos(name, architecture, built):
    program = link(built(f"macos-{name}"), PLATFORMS[f"macos-{name}"], EXAMPLE)
    symbols = run("llvm-nm-19", program)
    assert "_sysctlbyname" in symbols and "_pthread_create" in symbols
    assert all(name.replace("-", "_") in symbols for name in assembly_targets(architecture))


@pytest.mark.parametrize("name", ["i686", "s390x", "mingw", "cortex-m4f", "macos-arm64"])
def test_the_check_program_plays_the_same_tape(name, built, execute, tmp_path):
    """Only the portable target of this folder has a tape."""
    platform, folder = PLATFORMS[name], shutil.copytree(built(name), tmp_path / "copy")
    keeping_vectors = ["-Wl,--no-gc-sections"] * (platform.system == "Generic")
    linking = f"LDLIBS={shlex.join(map(str, [*platform.link_flags, *keeping_vectors]))}"
    assert make(folder, f"CC={platform.compiler}", "CFLAGS=-Werror", linking, "qkern_check") == ""
    (program,) = folder.glob("qkern_check*")
    if platform.system == "Darwin":
        assert "_fork" in run("llvm-nm-19", program)
        return
    words = ["--no-timing", "--only", "?*portable"]
    done = execute(
        platform, program, *(["-append", " ".join(words)] if "cortex" in name else words)
    )
    assert done.returncode == 0, done
    assert re.search(r"portable +\d\d kernels +\d{4} cases +passed", done.stdout + done.stderr)


@pytest.mark.parametrize("name", ["i686", "s390x", "musl"])
def test_random_calls_give_the_same_bytes_on_threads(name, built, execute):
    platform = PLATFORMS[name]
    done = execute(platform, link(built(name), platform, *exercise_sources()), "threads", 0, 1)
    assert done.returncode == 0 and "conv: " in done.stdout, done.stderr


UPWARD = """
#include <fenv.h>
#include <stdlib.h>
__attribute__((constructor)) static void round_upward(void) { fesetround(FE_UPWARD); }
__attribute__((destructor)) static void check(void) { if (fegetround() != FE_UPWARD) abort(); }
"""


@pytest.mark.parametrize("name", ["i686", "riscv64", "mingw"])
def test_the_callers_rounding_changes_nothing(name, built, execute, tmp_path):
    (source := tmp_path / "upward.c").write_text(UPWARD)
    platform = PLATFORMS[name]
    check(execute(platform, link(built(name), platform, EXAMPLE, source, "-lm")), platform)


def test_an_unknown_cpu_refuses_a_mode_that_it_cannot_leave(built, execute, tmp_path):
    (source := tmp_path / "upward.c").write_text(UPWARD)
    folder, platform = shutil.copytree(built("riscv64"), tmp_path / "copy"), PLATFORMS["riscv64"]
    unknown = [EXAMPLE, "-U__riscv_flen", "-I.", "-Isrc", "src/float_mode.c"]
    check(execute(platform, link(folder, platform, *unknown)), platform)
    refused = execute(platform, link(folder, platform, *unknown, source, "-lm"))
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "rounded to nearest" in refused.stderr


@pytest.mark.parametrize(
    ("name", "flag", "advice"),
    [
        ("i686", "-O2", "-msse2 -mfpmath=sse"),
        ("s390x", "-std=c11", "-std=gnu11"),
    ],
)
def test_another_build_system_is_told_the_flag_that_it_lacks(name, flag, advice, built):
    command = [
        PLATFORMS[name].compiler,
        "-fsyntax-only",
        "-I.",
        "-Iinclude",
        "-Isrc",
        "src/tensor.c",
    ]
    done = attempt(*command, flag, cwd=built(name))
    assert done.returncode and advice in done.stderr
    run(*command, flag, *advice.split(), cwd=built(name))
