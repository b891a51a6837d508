"""Builds the library and the guest on first use, in a cache that is keyed by content."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from ._abi import guest_headers
from ._errors import TargetError
from ._targets import HOST_ARCHITECTURE, TARGETS, Target
from ._toolchain import FLAGS, LIBRARY_NAME, CompileError, Sources, link_library, run

_KEEP_UNUSED_SECONDS = 14 * 24 * 3600
_GUEST_SOURCES = Sources.bundled().src / "guest"


def cache_folder() -> Path:
    if named := os.environ.get("QKERN_CACHE"):
        return Path(named).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "qkern"


def digest(parts: Iterable[str | Path]) -> str:
    """Of the strings, and of the files' contents."""
    total = hashlib.sha256()
    for part in parts:
        data = part.read_bytes() if isinstance(part, Path) else part.encode()
        total.update(hashlib.sha256(data).digest())
    return total.hexdigest()[:24]


def cached(name: str, key: Iterable[str | Path], make: Callable[[Path], object]) -> Path:
    """The file that `make` writes. It appears whole or not at all, so processes can race."""
    try:
        path = cache_folder() / f"{digest(key)}-{name}"
        if path.exists():
            with suppress(OSError):
                path.touch()
            return path
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            make(Path(folder, name))
            os.replace(Path(folder, name), path)
    except CompileError as error:
        raise TargetError(str(error)) from None
    except OSError as error:
        raise TargetError(f"cannot build {name}: {error}; QKERN_CACHE moves the cache") from None
    return path


def _prune() -> None:
    for path in cache_folder().glob("[0-9a-f]" * 24 + "-*"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _KEEP_UNUSED_SECONDS:
                path.unlink()


def compile_cached(
    compiler: Sequence[str], flags: Sequence[str], sources: Sources, files: Sequence[Path]
) -> list[Path]:
    """An object for each file, so that changing one kernel rebuilds one kernel."""
    program = Path(shutil.which(compiler[0]) or compiler[0])
    tools = digest([*compiler, str(program.stat().st_mtime_ns), *FLAGS, *flags])
    headers = digest([*sources.header_files(), _GUEST_SOURCES / "guest.h"])
    tables = sorted(sources.generated.glob("*/table.inc"))
    command = [*compiler, *FLAGS, *flags, *sources.include_flags(), f"-I{_GUEST_SOURCES}", "-c"]

    def compile_one(file: Path) -> Path:
        key: list[str | Path] = [tools, file]
        key += [] if file.suffix == ".S" else [headers]
        key += tables if file.name == "targets.c" else []
        return cached(f"{file.stem}.o", key, lambda output: run([*command, file, "-o", output]))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(compile_one, files))


def native_library() -> Path:
    packaged = Path(__file__).with_name(LIBRARY_NAME)
    if packaged.exists():
        return packaged
    sources, compiler = Sources.bundled(), TARGETS["portable"].compiler()
    files = sources.runtime_files() + sources.kernel_files(HOST_ARCHITECTURE)
    objects = compile_cached(compiler, [], sources, files)
    return cached(LIBRARY_NAME, map(str, objects), lambda out: link_library(compiler, objects, out))


def _function_table(sources: Sources) -> Path:
    """The C source through which the guest calls any function of the API by name."""
    lines = ['#include "guest.h"']
    functions = guest_headers(sources).functions
    for name, types in functions.items():
        call = f"{name}({', '.join(f'({ctype})a[{i}]' for i, ctype in enumerate(types))})"
        body = f"{call}; return 0;" if name.endswith("_destroy") else f"return {call};"
        lines.append(f"static intptr_t call_{name}(const uintptr_t *a) {{ {body} }}")
    rows = "".join(f'{{"{name}", call_{name}}}, ' for name in functions)
    lines.append(f"const qk_guest_function qk_guest_functions[] = {{{rows}{{NULL, NULL}}}};\n")
    text = "\n".join(lines)
    return cached("functions.c", [text], lambda output: output.write_text(text))


def guest_program(target: Target, sources: Sources) -> Path:
    """A static program with every target of this one's architecture, and the verifier's hooks."""
    compiler = target.compiler()
    own = sorted(_GUEST_SOURCES.glob("*.[cS]"))
    replaced = {file.name for file in own}
    files = [file for file in sources.runtime_files() if file.name not in replaced]
    files += [*sources.kernel_files(target.architecture), *own, _function_table(sources)]
    objects = compile_cached(compiler, ["-DQKERN_CHECKED", "-O2"], sources, files)

    def link(output: Path) -> None:
        run([*compiler, "-static", "-pthread", *objects, "-o", output])
        _prune()

    return cached("guest", map(str, objects), link)
