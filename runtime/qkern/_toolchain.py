"""Compiles the runtime and the kernels. Building the wheel loads this file alone: stdlib only."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

LIBRARY_NAME = "libqkern.so"
# Fused multiply-adds would change results.
FLAGS = ("-std=c11", "-O3", "-ffp-contract=off", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra")


class CompileError(Exception):
    pass


@dataclass(frozen=True)
class Sources:
    """Where the parts of the library are. `qkern generate -o` puts all three in one folder."""

    generated: Path
    include: Path
    src: Path

    @classmethod
    def in_folder(cls, folder: Path) -> Sources:
        return cls(folder, folder / "include", folder / "src")

    @classmethod
    def bundled(cls) -> Sources:
        package = Path(__file__).resolve().parent
        if (package / "generated").is_dir():
            return cls(package / "generated", package / "include", package / "src")
        runtime = package.parent  # a checkout
        return cls(runtime.parent / "generated", runtime / "include", runtime / "src")

    def runtime_files(self) -> list[Path]:
        c_files = [*self.src.glob("*.c"), *self.src.glob("portable/*.c")]
        return [self.generated / "targets.c", *sorted(c_files)]

    def kernel_files(self, architecture: str) -> list[Path]:
        return sorted(self.generated.glob(f"{architecture}-*/*.S"))

    def header_files(self) -> list[Path]:
        headers = [*self.include.glob("*.h"), *self.src.glob("**/*.h"), *self.generated.glob("*.h")]
        return sorted(headers)

    def include_flags(self) -> list[str]:
        return [f"-I{folder}" for folder in (self.generated, self.include, self.src)]


def architecture_of(machine: str, pointer_size: int) -> str:
    """qkern's name for a `platform.machine()`."""
    machine = machine.lower()
    if machine.startswith(("arm", "aarch")):
        return "aarch64" if pointer_size == 8 else "aarch32"
    return "x86_64" if machine in ("x86_64", "amd64") and pointer_size == 8 else "other"


def host_compiler() -> list[str]:
    named = shlex.split(os.environ.get("CC", ""))
    for command in [named] if named else [["cc"], ["gcc"], ["clang"]]:
        if shutil.which(command[0]):
            return command
    wanted = f"the compiler {named[0]} (from CC)" if named else "a C compiler"
    raise CompileError(f"{wanted} was not found; on Debian or Ubuntu: apt install gcc")


def run(command: Sequence[str | Path]) -> None:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        lines = (done.stderr or done.stdout).strip().splitlines()
        raise CompileError("\n".join([f"{command[0]} failed:", *lines[:12]]))


def run_all(commands: Sequence[Sequence[str | Path]]) -> None:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(run, commands))


def compile_objects(command: Sequence[str], files: Sequence[Path], folder: Path) -> list[Path]:
    objects = [folder / f"{number}-{file.stem}.o" for number, file in enumerate(files)]
    run_all([[*command, "-c", f, "-o", o] for f, o in zip(files, objects, strict=True)])
    return objects


def link_library(compiler: Sequence[str], objects: Sequence[Path], output: Path) -> None:
    run([*compiler, "-shared", "-pthread", *objects, "-o", output])
