"""Builds the library and the guest on first use, in a cache that is keyed by content."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

from .._errors import TargetError
from .declarations import DeclarationError
from .guest_glue import function_table, stand_in
from .manifest import ManifestError, read_bases, read_kernels
from .targets import HOST_ARCHITECTURE, TARGETS, Target
from .toolchain import (
    GUEST_SOURCES,
    LIBRARY_NAME,
    PACKAGE,
    CompileError,
    Selection,
    Sources,
    compile_flags,
    link_library,
    run,
    select_kernels,
)

T = TypeVar("T")
_KEEP_UNUSED_SECONDS = 14 * 24 * 3600


def cache_folder() -> Path:
    if named := os.environ.get("QKERN_CACHE"):
        return Path(named).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "qkern")


def digest(parts: Iterable[str | Path]) -> str:
    """Of the strings, and of the files' contents."""
    total = hashlib.sha256()
    for part in parts:
        data = part.read_bytes() if isinstance(part, Path) else part.encode()
        total.update(hashlib.sha256(data).digest())
    return total.hexdigest()[:24]


def _seal_of(path: Path) -> Path:
    """Holds the file's digest. A full disk or a power cut can leave a file short, or with holes."""
    return path.with_name(f"{path.name}.seal")


def _is_intact(path: Path) -> bool:
    try:
        return _seal_of(path).read_bytes() == digest([path]).encode()
    except FileNotFoundError:
        return False


def cached(name: str, key: Iterable[str | Path], make: Callable[[Path], object]) -> Path:
    """The file that `make` writes. It appears whole or not at all, so processes can race."""
    try:
        path = cache_folder() / f"{digest(key)}-{name}"
        if _is_intact(path):
            with suppress(OSError):
                path.touch()
                _seal_of(path).touch()
            return path
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            make(made := Path(folder, name))
            _seal_of(made).write_text(digest([made]))
            if not _is_intact(path):  # Windows cannot replace what a quicker process has loaded
                os.replace(made, path)
                os.replace(_seal_of(made), _seal_of(path))
    except CompileError as error:
        raise TargetError(str(error)) from None
    except OSError as error:
        raise TargetError(f"cannot build {name}: {error}; QKERN_CACHE moves the cache") from None
    return path


@cache
def _prune(folder: Path) -> None:
    for path in folder.glob("[0-9a-f]" * 24 + "-*"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _KEEP_UNUSED_SECONDS:
                path.unlink()


def _identity(compiler: Sequence[str]) -> list[str]:
    program = Path(shutil.which(compiler[0]) or compiler[0])
    return [*compiler, str(program.stat().st_mtime_ns)]


def _object_builder(
    compiler: Sequence[str], flags: Sequence[str], sources: Sources, *more_headers: Path
) -> Callable[[Path], Path]:
    try:
        flags = [*compile_flags(compiler), *flags]
    except (CompileError, OSError) as error:
        raise TargetError(str(error)) from None
    tools = digest([*_identity(compiler), *flags])
    headers = digest([*sources.header_files(), *sorted(GUEST_SOURCES.glob("*.h")), *more_headers])
    tables = sorted(sources.generated.glob("*/*.inc"))
    command = [*compiler, *flags, *sources.include_flags(), f"-I{GUEST_SOURCES}", "-c"]
    command += [f"-I{header.parent}" for header in more_headers]

    def build(file: Path) -> Path:
        if file.suffix == ".o":
            return cached(file.name, [file], lambda output: shutil.copyfile(file, output))
        key: list[str | Path] = [tools, file]
        key += _included_beside(file) if file.suffix == ".S" else [headers]
        key += [str(file)] if "-g" in flags else []  # which the object then names
        key += tables if file.name == "targets.c" else []
        return cached(f"{file.stem}.o", key, lambda output: run([*command, file, "-o", output]))

    return build


def _included_beside(file: Path) -> list[Path]:
    """An edited kernel may include files of the user's own."""
    found = [file]
    for including in found:
        with suppress(OSError):
            for name in re.findall(rb'include[ \t]*"([^"\0]+)"', including.read_bytes()):
                path = (including.parent / os.fsdecode(name)).resolve()
                if path not in found and path.is_file():
                    found.append(path)
    return found[1:]


def _each(function: Callable[[T], Path], items: Iterable[T]) -> list[Path]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(function, items))


def compile_cached(
    compiler: Sequence[str], flags: Sequence[str], sources: Sources, files: Sequence[Path]
) -> list[Path]:
    """An object for each file, so that changing one kernel rebuilds one kernel."""
    return _each(_object_builder(compiler, flags, sources), files)


def _selection(compiler: Sequence[str], sources: Sources, architecture: str) -> Selection:
    def probe(output: Path) -> None:
        output.write_text(" ".join(select_kernels(compiler, sources, architecture).left_out))

    probes = sorted(sources.generated.glob(f"{architecture}-*/probe.inc"))
    key: list[str | Path] = [*_identity(compiler), *probes, str(read_bases(sources.generated))]
    left_out = cached("left-out", key, probe).read_text().split()
    files = sources.kernel_files(architecture)
    return Selection([file for file in files if file.parent.name not in left_out], left_out)


def require_support(target: Target) -> None:
    """Raises TargetError unless there is a compiler that knows the target's instructions."""
    compiler = target.compiler()
    if target.name in _selection(compiler, Sources.bundled(), target.architecture).left_out:
        raise TargetError(f"{compiler[0]} is too old to assemble the kernels of {target.name}")


def native_library() -> Path:
    packaged = PACKAGE / LIBRARY_NAME
    return packaged if packaged.exists() else shared_library(Sources.bundled())


def shared_library(sources: Sources) -> Path:
    compiler = TARGETS["portable"].compiler()
    selection = _selection(compiler, sources, HOST_ARCHITECTURE)
    files = sources.runtime_files() + selection.kernel_files
    objects = compile_cached(compiler, selection.flags, sources, files)

    def link(output: Path) -> None:
        link_library(compiler, objects, output)
        if selection.left_out:
            print(selection.notice, file=sys.stderr)

    return cached(LIBRARY_NAME, map(str, objects), link)


def _c_file(name: str, text: str) -> Path:
    return cached(name, [text], lambda output: output.write_text(text))


def _objects_for_singles(compiler: Sequence[str], flags: list[str], sources: Sources) -> list[Path]:
    if not (singles := sources.singles):
        return []
    headers = singles.folder / "qkern_kernels.h", singles.table
    files = singles.folder / "qkern_pack.c", GUEST_SOURCES / "singles/singles.c"
    if absent := [file for file in (*headers, *files) if not file.is_file()]:
        raise TargetError(f"{absent[0]} is missing")
    return _each(_object_builder(compiler, flags, sources, *headers), files)


def guest_program(target: Target, sources: Sources, with_lines: str = "") -> Path:
    """A static program with every target of this one's architecture, and the verifier's hooks.

    A kernel that is missing, or does not assemble or link, fails when it is called. The one
    that `with_lines` names gets line numbers for a debugger.
    """
    compiler = target.compiler()
    try:
        selection = _selection(compiler, sources, target.architecture)
        listed = read_kernels(sources.generated, f"{target.architecture}-*")
        functions = _c_file("functions.c", function_table(sources))
        kernel_files = {
            name: file
            for name, file in sources.kernel_files_by_name(target.architecture).items()
            if file.parent.name not in selection.left_out
        }
    except (DeclarationError, ManifestError) as error:
        raise TargetError(str(error)) from None
    flags = ["-DQKERN_CHECKED", "-O2", *selection.flags]
    build = _object_builder(compiler, flags, sources)
    own = sorted(GUEST_SOURCES.glob("*.[cS]"))
    replaced = {file.name for file in own}
    files = [file for file in sources.runtime_files() if file.name not in replaced]
    runtime = _each(build, [*files, *own, functions]) + _objects_for_singles(compiler, flags, sources)

    def failing(kernel: str, problem: str) -> Path:
        return build(_c_file("stand_in.c", stand_in(symbols[kernel], problem)))

    def build_kernel(kernel: str) -> Path:
        if kernel not in kernel_files or not kernel_files[kernel].is_file():
            return failing(kernel, "has no file")
        try:
            builder = _object_builder(compiler, ["-g"], sources) if kernel == with_lines else build
            return builder(kernel_files[kernel])
        except TargetError as error:
            return failing(kernel, f"does not assemble: {_complaint(str(error))}")

    symbols = {name: f"qk_{name}" for name in kernel_files}  # a user may have added some
    symbols |= {kernel.name: kernel.symbol for kernel in listed}
    kernels = dict(zip(symbols, _each(build_kernel, symbols), strict=True))

    def link(output: Path) -> None:
        command = [*compiler, "-static", "-pthread", "-Wl,--wrap=qk_cpu_features"]
        blamed: set[str] = set()
        while True:
            try:
                run([*command, *runtime, *kernels.values(), "-o", output])
                return _prune(cache_folder())
            except CompileError as error:
                named = re.findall(r"(?:-|\bqk_)(\w+)", str(error))
                culprit = next((n for n in named if n in kernels and n not in blamed), None)
                if not culprit:
                    raise
                blamed.add(culprit)
                kernels[culprit] = failing(culprit, f"does not link: {_complaint(str(error))}")

    return cached("guest", map(str, [*runtime, *kernels.values()]), link)


def _complaint(output: str) -> str:
    """The first line of a tool's output that says what is wrong."""
    lines = output.splitlines()
    return next((line for line in lines if re.search("rror|undefined|multiple", line)), lines[-1])
