"""Compiles the runtime and the kernels. The wheel's build uses it without the rest of qkern."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from .manifest import Description, describe_singles, read_bases

_ON_WINDOWS = os.name == "nt"
LIBRARY_NAME = "qkern.dll" if _ON_WINDOWS else "libqkern.so"

# Fused multiply-adds would change results, and so would s390x's excess precision in strict C.
_FLAGS = ("-std=gnu11", "-O3", "-fno-fast-math", "-ffp-contract=off", "-Wall", "-Wextra")

PACKAGE = Path(__file__).resolve().parent.parent
_IS_INSTALLED = (PACKAGE / "generated").is_dir()
_RUNTIME = PACKAGE if _IS_INSTALLED else PACKAGE.parent  # in a checkout, runtime/
GUEST_SOURCES = _RUNTIME / "guest"


class CompileError(Exception):
    pass


@dataclass(frozen=True)
class Singles:
    """A folder of single kernels, to be verified with a library. Its files replace the library's."""

    folder: Path
    table: Path  # singles.inc, which lists them for the guest

    def kernels(self, architecture: str = "") -> list[Description]:
        return [k for k in describe_singles(self.folder) if k.target.startswith(architecture)]


@dataclass(frozen=True)
class Sources:
    """Where the parts of the library are. `qkern generate -o` puts all three in one folder."""

    generated: Path
    include: Path
    src: Path
    singles: Singles | None = None

    @classmethod
    def in_folder(cls, folder: Path) -> Sources:
        return cls(folder, folder / "include", folder / "src")

    @classmethod
    def with_kernels_of(cls, folder: Path) -> Sources:
        """A folder's tables and kernels, with qkern's own runtime."""
        return replace(cls.bundled(), generated=folder)

    @classmethod
    def bundled(cls) -> Sources:
        generated = (PACKAGE if _IS_INSTALLED else _RUNTIME.parent) / "generated"
        return cls(generated, _RUNTIME / "include", _RUNTIME / "src")

    def runtime_files(self) -> list[Path]:
        return [self.generated / "targets.c", *sorted(self.src.glob("**/*.c"))]

    def kernel_files(self, architecture: str) -> list[Path]:
        """Assembly, and the objects that `generate --format elf` writes in its place."""
        return sorted(self.generated.glob(f"{architecture}-*/*.[So]"))

    def kernel_files_by_name(self, architecture: str) -> dict[str, Path]:
        """Assembly comes before an object. A single kernel's file may be missing."""
        files = {file.stem: file for file in reversed(self.kernel_files(architecture))}
        singles = self.singles.kernels(architecture) if self.singles else []
        return files | {kernel.name: kernel.file for kernel in singles if kernel.file}

    def interface_headers(self) -> list[Path]:
        """What Python may call: the public API, and the private one if this library has it."""
        private = [self.src / name for name in ("core/steps.h", "graph/program.h", "graph/survey.h")]
        return [*sorted(self.include.glob("*.h")), *filter(Path.exists, private)]

    def header_files(self) -> list[Path]:
        headers = [*self.include.glob("*.h"), *self.src.glob("**/*.h"), *self.generated.glob("*.h")]
        return sorted(headers)

    def include_flags(self) -> list[str]:
        return [f"-I{folder}" for folder in (self.generated, self.include, self.src, self.src / "core")]


def architecture_of(machine: str, pointer_size: int) -> str:
    """qkern's name for a `platform.machine()`."""
    machine = machine.lower()
    if machine.startswith(("arm", "aarch")):
        return "aarch64" if pointer_size == 8 else "aarch32"
    return "x86_64" if machine in ("x86_64", "amd64") and pointer_size == 8 else "other"


def _command_in(text: str) -> list[str]:
    if shutil.which(text):  # a bare path, which may hold spaces
        return [text]
    return shlex.split(text.replace("\\", "\\\\") if _ON_WINDOWS else text)


def host_compiler() -> list[str]:
    named = _command_in(os.environ.get("CC", ""))
    for command in [named] if named else [["cc"], ["gcc"], ["clang"]]:
        if shutil.which(command[0]):
            return command
    wanted = f"the compiler {named[0]} (from CC)" if named else "a C compiler"
    raise CompileError(f"{wanted} was not found; on Debian or Ubuntu: apt install gcc")


def run(command: Sequence[str | Path]) -> str:
    done = subprocess.run(command, input="", capture_output=True, text=True, errors="replace")
    if done.returncode:
        lines = (done.stderr or done.stdout).strip().splitlines()
        raise CompileError("\n".join([f"{command[0]} failed:", *lines[:12]]))
    return done.stdout


@cache
def _macros(*compiler: str) -> set[str]:
    """What a compiler defines by itself, which tells the system and the CPU that it builds for."""
    return set(re.findall(r"^#define (\w+)", run([*compiler, "-dM", "-E", "-x", "c", "-"]), re.M))


def compile_flags(compiler: Sequence[str]) -> list[str]:
    macros = _macros(*compiler)
    exports = ["-DQKERN_BUILD_DLL"] if "_WIN32" in macros else ["-fPIC", "-fvisibility=hidden"]
    without_x87 = ["-msse2", "-mfpmath=sse"] if "__i386__" in macros else []
    return [*_FLAGS, *exports, *without_x87, "-DQKERN_FOR_PYTHON"]  # exports the private API


def run_all(commands: Sequence[Sequence[str | Path]]) -> None:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(run, commands))


@dataclass(frozen=True)
class Selection:
    """The kernels of one architecture that a compiler can build."""

    kernel_files: list[Path]
    left_out: list[str]  # targets

    @property
    def flags(self) -> list[str]:
        """For targets.c."""
        return [f"-DQKERN_WITHOUT_{name.upper().replace('-', '_')}" for name in self.left_out]

    @property
    def notice(self) -> str:
        return f"qkern: leaving out {', '.join(self.left_out)}: the compiler is too old"


def select_kernels(compiler: Sequence[str], sources: Sources, architecture: str) -> Selection:
    """Leaves out each target whose probe does not assemble, and the targets based on it."""
    probes = sorted(sources.generated.glob(f"{architecture}-*/probe.inc"))
    bases = read_bases(sources.generated)
    with tempfile.TemporaryDirectory() as scratch:

        @cache
        def assembles(target: str) -> bool:
            base = bases.get(target)
            if base and base != "portable" and not assembles(base):
                return False
            probe = sources.generated / target / "probe.inc"
            try:
                run([*compiler, "-x", "assembler-with-cpp", "-c", probe, "-o", f"{scratch}/p.o"])
            except CompileError:
                return False
            return True

        left_out = [probe.parent.name for probe in probes if not assembles(probe.parent.name)]
    files = sources.kernel_files(architecture)
    return Selection([file for file in files if file.parent.name not in left_out], left_out)


def compile_objects(command: Sequence[str], files: Sequence[Path], folder: Path) -> list[Path]:
    objects = [folder / f"{number}-{file.stem}.o" for number, file in enumerate(files)]
    run_all([[*command, "-c", f, "-o", o] for f, o in zip(files, objects, strict=True)])
    return objects


def link_library(compiler: Sequence[str], objects: Sequence[Path], output: Path) -> None:
    macros = _macros(*compiler)
    threads = [] if "_WIN32" in macros else ["-pthread"]
    no_other_dll = ["-static"] if "__MINGW32__" in macros else []  # such as libgcc's
    run([*compiler, "-shared", *threads, *no_other_dll, *objects, "-o", output])


def build_library(compiler: Sequence[str], architecture: str, output: Path) -> Selection:
    """In one go, with no cache."""
    sources = Sources.bundled()
    selection = select_kernels(compiler, sources, architecture)
    command = [*compiler, *compile_flags(compiler), *selection.flags, *sources.include_flags()]
    files = sources.runtime_files() + selection.kernel_files
    with tempfile.TemporaryDirectory() as folder:  # Windows linkers leave more files beside it
        objects = compile_objects(command, files, Path(folder))
        link_library(compiler, objects, Path(folder, output.name))
        shutil.copy(Path(folder, output.name), output)
    return selection
