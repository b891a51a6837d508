"""The folder that `qkern generate -o` writes builds into a small, hardened library, anywhere."""

import os
import re
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from toolbox import (
    EXAMPLE,
    SOURCES,
    TRIPLES,
    assembly_targets,
    attempt,
    built_library,
    coff_to_elf,
    copy_for_clang,
    emulator,
    example_output,
    exercise_sources,
    gcc,
    generated_library,
    launcher,
    make,
    run,
)

from qkern._build.targets import HOST_ARCHITECTURE
from qkern._build.wheel import load_toolchain
from qkern.codegen import catalog


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return partial(built_library, tmp_path_factory)


@pytest.fixture
def expected():
    return example_output()


def slow_if_foreign(architecture, *more):
    """Each architecture takes a whole build."""
    marks = [] if architecture == HOST_ARCHITECTURE else [pytest.mark.slow]
    return pytest.param(architecture, *more, marks=marks)


def link_example(folder, architecture, output):
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", "-pedantic", f"-I{folder}/include"]
    run(gcc(architecture), *flags, EXAMPLE, folder / "libqkern.a", "-pthread", "-o", output)
    return output


def target_and_output(*command):
    done = attempt(*command)
    assert done.returncode == 0, done.stderr
    return re.search(r"target: (\S+)", done.stderr)[1], done.stdout


@pytest.mark.parametrize(
    ("architecture", "targets_by_cpu"),
    [
        slow_if_foreign("x86_64", {"qemu64": "x86_64-sse2", "Haswell": "x86_64-avx2"}),
        slow_if_foreign(
            "aarch64",
            {"cortex-a53": "aarch64-neon", "cortex-a76": "aarch64-dot", "max": "aarch64-i8mm"},
        ),
        slow_if_foreign("aarch32", {"cortex-a7": "aarch32-neon", "cortex-r5f": "portable"}),
    ],
)
def test_the_example_prints_the_same_bytes(architecture, targets_by_cpu, built, expected, tmp_path):
    program = link_example(built(architecture), architecture, tmp_path / "example")
    assert run(*launcher(architecture), program) == expected
    for cpu, target in targets_by_cpu.items():
        assert target_and_output(*emulator(architecture, cpu), program) == (target, expected)


@pytest.mark.parametrize("architecture", [*map(slow_if_foreign, TRIPLES)])
def test_the_shared_library_exports_only_the_api(architecture, built, tmp_path):
    folder = built(architecture)
    # Default flags: the objects alone must keep the stack and the code as they should be.
    archive = ["-Wl,--whole-archive", folder / "libqkern.a", "-Wl,--no-whole-archive"]
    run(gcc(architecture), "-shared", *archive, "-pthread", "-o", tmp_path / "default.so")
    header = "".join(file.read_text() for file in folder.glob("include/*.h"))
    api = sorted(re.findall(r"^QKERN_API [^(]*?(\w+)\(", header, re.M))
    for library in (folder / "libqkern.so", tmp_path / "default.so"):
        assert sorted(run("llvm-nm-19", "-Dj", "--defined-only", library).split()) == api
        listing = run("llvm-readelf-19", "-ld", library)
        assert re.search(r"GNU_STACK.* RW ", listing) and "TEXTREL" not in listing
        needed = set(re.findall(r"NEEDED.*\[(?!ld-)([a-z_]+)", listing))
        assert "libc" in needed and needed <= {"libc", "libpthread", "libgcc_s"}
    names = run("llvm-nm-19", "-gjA", "--defined-only", folder / "libqkern.a").splitlines()
    assert [name for name in names if not re.search(r" (qkern_|qk_|__|DW\.)", name)] == []


def test_every_x86_object_is_marked_for_cet(built, tmp_path):
    flags = ["-shared", "-z", "text", "-z", "cet-report=error", "--fatal-warnings"]
    archive = built("x86_64") / "libqkern.a"
    run("ld.lld-19", *flags, "--whole-archive", archive, "-o", tmp_path / "cet.so")
    assert "IBT, SHSTK" in run("llvm-readelf-19", "-n", tmp_path / "cet.so")


@pytest.mark.slow
def test_kernels_run_with_bti_enforced(built, tmp_path):
    folder, compiler = built("aarch64"), gcc("aarch64")
    program, library = tmp_path / "exercise", tmp_path / "libqkern.so"
    shutil.copy(folder / "libqkern.so", library)
    run(compiler, *exercise_sources(), library, "-Wl,-rpath,$ORIGIN", "-o", program)
    report = run(*emulator("aarch64"), program, "fuzz", 1, 12)
    assert all(f"target {name}\n" in report for name in assembly_targets("aarch64"))

    # It is enforced: the same library dies once its kernels' landing pads are nops.
    code = bytearray(library.read_bytes())
    kernels = re.findall(r"^(\w+) t qk_\w+_aarch64_\w+$", run("llvm-nm-19", library), re.M)
    for address in (int(kernel, 16) for kernel in kernels):
        assert code[address : address + 4] == bytes.fromhex("5f2403d5")
        code[address : address + 4] = bytes.fromhex("1f2003d5")
    library.write_bytes(code)
    command = [*emulator("aarch64"), program, "fuzz", 1, 12]
    assert attempt(*command, cwd=tmp_path).returncode == -signal.SIGILL


@pytest.mark.slow
def test_wild_arguments_are_survived_with_32_bit_sizes(built, tmp_path):
    program, archive = tmp_path / "exercise", built("aarch32") / "libqkern.a"
    run(gcc("aarch32"), "-O1", *exercise_sources(), archive, "-o", program)
    assert "target aarch32-neon" in run(*emulator("aarch32", "cortex-a7"), program, "fuzz", 1, 31)


def linked_with(function, architecture, built, tmp_path, *options):
    """The kernels' roles in a program that needs one function, and the bytes that it gains."""
    folder, sizes = built(architecture), []
    (tmp_path / "main.c").write_text("int main(void) { return 0; }")
    flags = ["-Os", "-fdata-sections", "-Wl,--gc-sections", "-I.", "-Iinclude", "-Isrc", *options]
    flags += [tmp_path / "main.c", "targets.c", "libqkern.a", "-pthread", "-o", tmp_path / "main"]
    for needed in [], [f"-Wl,-u,{function}"]:
        run(gcc(architecture), *needed, *flags, "-s", cwd=folder)
        sizes.append(sum(map(int, run("llvm-size-19", tmp_path / "main").split()[6:8])))
    run(gcc(architecture), *needed, *flags, cwd=folder)
    symbols = set(run("llvm-nm-19", "-j", tmp_path / "main").split())
    return {k.role for k in catalog.all_kernels() if k.symbol in symbols}, sizes[1] - sizes[0]


@pytest.mark.parametrize("architecture", [*map(slow_if_foreign, TRIPLES)])
def test_a_program_pays_only_for_the_operators_that_it_links(architecture, built, tmp_path):
    roles, size = linked_with("qkern_lookup", architecture, built, tmp_path)
    assert roles == {"lookup"} and size < 20_000
    roles, size = linked_with("qkern_max_pool", architecture, built, tmp_path)
    assert "maxpool" in roles and not roles & {"gemm", "add", "quantize"} and size < 40_000
    roles, size = linked_with("qkern_conv_run", architecture, built, tmp_path)
    assert {"gemm", "dwconv"} <= roles and not roles & {"maxpool", "mul", "quantize"}
    if architecture != "aarch32":
        lean = linked_with("qkern_conv_run", architecture, built, tmp_path, "-DQKERN_NO_FALLBACK")
        assert lean[1] < 0.9 * size


@pytest.mark.parametrize(("cpu", "target"), [("max", "aarch64-i8mm"), ("cortex-a76", "portable")])
@pytest.mark.slow
def test_without_fallback_only_the_best_target_is_chosen(cpu, target, built, expected, tmp_path):
    folder, program = built("aarch64"), tmp_path / "example"
    flags = ["-DQKERN_NO_FALLBACK", "-pthread", "-I.", "-Iinclude", "-Isrc"]
    run(gcc("aarch64"), *flags, EXAMPLE, "targets.c", "libqkern.a", "-o", program, cwd=folder)
    assert target_and_output(*emulator("aarch64", cpu), program) == (target, expected)


def test_the_header_serves_cpp(built, tmp_path):
    folder = built(HOST_ARCHITECTURE)
    (tmp_path / "main.cpp").write_text(
        '#include "qkern.h"\n#include <cstdio>\n'
        "int main() { qkern_tensor x{}, y{}; qkern_transpose(nullptr, &x, &y);"
        " std::puts(qkern_last_error()); }\n"
    )
    flags = ["-std=c++11", "-Wall", "-Wextra", "-pedantic", "-Werror", f"-I{folder}/include"]
    run("g++", *flags, "main.cpp", folder / "libqkern.a", "-pthread", "-o", "main", cwd=tmp_path)
    assert "scale" in run(tmp_path / "main")


def old_compiler(folder, compiler, unknown):
    """A compiler whose assembler rejects one instruction."""
    script = folder / "old-cc"
    script.write_text(f'#!/bin/sh\nexec {compiler} "-D{unknown}=no_such_instruction" "$@"\n')
    script.chmod(0o755)
    return script


def cmake(source, folder, *options):
    """Builds without optimisation, which is most of the cost. Returns what configuring said."""
    done = attempt("cmake", "-S", source, "-B", folder, "-DCMAKE_BUILD_TYPE=None", *options)
    assert done.returncode == 0, done.stdout + done.stderr
    make(folder)
    return " ".join((done.stdout + done.stderr).split())


@pytest.mark.slow
def test_cmake_cross_builds_with_an_old_clang(tmp_path_factory, expected, tmp_path):
    said = cmake(
        EXAMPLE.parent,
        tmp_path / "a build",
        f"-DQKERN_DIR={copy_for_clang(tmp_path_factory, tmp_path / 'a library')}",
        f"-DCMAKE_C_COMPILER={old_compiler(tmp_path, 'clang-19', 'sdot')}",
        "-DCMAKE_C_COMPILER_TARGET=aarch64-linux-gnu",
        "-DCMAKE_SYSTEM_NAME=Linux",
        "-DCMAKE_C_FLAGS=-Werror",
    )
    assert "leaving out aarch64-dot: the compiler is too old" in said
    assert "leaving out aarch64-i8mm" in said and said.count("leaving out") == 2
    program = tmp_path / "a build/conv_block"
    assert target_and_output(*emulator("aarch64"), program) == ("aarch64-neon", expected)


@pytest.mark.slow
def test_cmake_links_coff_objects_with_gcc_and_no_threads(tmp_path_factory, expected, tmp_path):
    folder = shutil.copytree(generated_library(tmp_path_factory, "coff"), tmp_path / "library")
    for file in folder.glob("*/*.obj"):
        coff_to_elf(file, file)
    options = ["-DBUILD_SHARED_LIBS=ON", "-DQKERN_THREADS=OFF", f"-DQKERN_DIR={folder}"]
    said = cmake(EXAMPLE.parent, tmp_path, f"-DCMAKE_C_COMPILER={gcc('x86_64')}", *options)
    assert "leaving out" not in said
    assert "pthread" not in run("llvm-nm-19", "-D", tmp_path / "qkern/libqkern.so")
    command = [*emulator("x86_64", "Haswell"), tmp_path / "conv_block"]
    assert target_and_output(*command) == ("x86_64-avx2", expected)

    plan = make(folder, f"CC={gcc('x86_64')}", "--dry-run")
    assert "-DQKERN_MICROSOFT_ABI" in plan and "x86_64-avx2/flip_x86_64_avx2.obj" in plan


def test_make_leaves_out_what_the_compiler_is_too_old_for(tmp_path_factory, tmp_path):
    folder = shutil.copytree(generated_library(tmp_path_factory), tmp_path / "a library")
    old, table = old_compiler(tmp_path, gcc("x86_64"), "vpmaddubsw"), "build/targets.c.o"
    said = make(folder, f"CC={old}", table)
    assert re.fullmatch(r"qkern: leaving out (.*): the compiler is too old\n", said)
    assert set(re.findall(r"x86_64-\w+", said)) == {*assembly_targets("x86_64")} - {"x86_64-sse2"}
    wanted = run("llvm-nm-19", "-u", folder / table)
    assert "_sse2" in wanted and "_avx" not in wanted
    assert set(re.findall(r"-c (\S+)/\w+\.S", make(folder, f"CC={old}", "-n"))) == {"x86_64-sse2"}

    # Nothing is rebuilt until the compiler or a flag changes.
    before = (folder / table).stat().st_mtime_ns
    make(folder, f"CC={old}", table)
    assert (folder / table).stat().st_mtime_ns == before
    assert make(folder, f"CC={gcc('x86_64')}", "WITHOUT=x86_64-avxvnni", table) == ""
    wanted = run("llvm-nm-19", "-u", folder / table)
    assert "_avx512vnni" in wanted and "_avxvnni" not in wanted


def test_python_builds_leave_out_what_the_compiler_is_too_old_for(tmp_path):
    """The wheel and the first use share this choice. The wheel loads it without qkern."""
    tools = load_toolchain()
    compiler = [str(old_compiler(tmp_path, gcc("aarch64"), "sdot"))]
    selection = tools.select_kernels(compiler, SOURCES, "aarch64")
    assert selection.flags == ["-DQKERN_WITHOUT_AARCH64_DOT", "-DQKERN_WITHOUT_AARCH64_I8MM"]
    assert {file.parent.name for file in selection.kernel_files} == {"aarch64-neon"}
    assert tools.select_kernels([gcc("aarch64")], SOURCES, "aarch64").left_out == []


@pytest.mark.slow
def test_two_processes_fill_an_empty_cache_with_an_old_compiler(tmp_path):
    unknown = {"x86_64": "vpdpbusd", "aarch64": "smmla"}[HOST_ARCHITECTURE]
    compiler = old_compiler(tmp_path, "gcc", unknown)
    compiler.write_text(compiler.read_text().replace('"$@"', '"$@" -O0'))
    environment = os.environ | {"CC": str(compiler), "QKERN_CACHE": str(tmp_path / "a cache")}
    script = "import qkern; print(qkern.quantize([0.5, 1.5, 2.5], 1.0, 3).codes)"
    with ThreadPoolExecutor(2) as pool:
        both = list(
            pool.map(lambda _: attempt(sys.executable, "-c", script, env=environment), "ab")
        )
    assert [done.stdout for done in both] == ["[3 5 5]\n"] * 2, both
    assert any("the compiler is too old" in done.stderr for done in both)
    assert len(list(tmp_path.glob("a cache/*libqkern.so"))) == 1
    assert not list(tmp_path.glob("a cache/tmp*"))
