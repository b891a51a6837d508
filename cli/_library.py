"""The files of a standalone library: the generator's output, with the runtime beside it."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import click

from .._build import manifest
from .._build.toolchain import Sources
from ..codegen import emit, folder
from ..codegen.catalog.targets import TARGETS, with_bases
from ..codegen.options import Options

Files = dict[str, str | bytes]
OWN_FOLDER = "custom"  # in a library, the user's own kernels


def targets_in(library: Path) -> list[str]:
    return [name for name in TARGETS if (library / name / "table.inc").is_file()]


def recorded_options(library: Path, target: str) -> Options:
    """What the target's folder was generated with."""
    if manifest.is_from_first_release(library / target):
        return Options()
    with manifest.opened(library / target) as found:
        return Options.from_json(found["options"])


def with_default_bases(options: Mapping[str, Options]) -> dict[str, Options]:
    lineage = with_bases([TARGETS[name] for name in options])
    return {target.name: options.get(target.name, Options()) for target in lineage}


def kernel_files(options: Mapping[str, Options]) -> Files:
    """The folders of these targets, and the files beside them."""
    files: Files = dict(emit.shared_files())
    for name, chosen in options.items():
        files |= emit.target_files(TARGETS[name], chosen.kernels(TARGETS[name]), chosen)
    return files


@contextmanager
def scratch_folder(files: Mapping[str, str | bytes]) -> Iterator[Path]:
    """They get no stamps, so a kernel's lines are numbered as `qkern show` prints them."""
    with tempfile.TemporaryDirectory() as scratch:
        for path, content in files.items():
            Path(scratch, path).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, path).write_bytes(
                content.encode() if isinstance(content, str) else content
            )
        yield Path(scratch)


def runtime_files() -> emit.Files:
    sources = Sources.bundled()
    files = emit.build_files()
    files |= {
        f"include/{f.name}": f.read_text("utf-8") for f in sorted(sources.include.glob("*.h"))
    }
    return files | {place_in_folder(path): text for path, text in runtime_sources().items()}


def runtime_sources() -> emit.Files:
    """The private C files, by their paths under runtime/src."""
    src = Sources.bundled().src
    files = sorted(src.glob("**/*.[ch]"))
    return {file.relative_to(src).as_posix(): file.read_text("utf-8") for file in files}


def place_in_folder(path: str) -> str:
    """Users' own build files name src/*.c and src/portable/*.c, so only headers keep rooms."""
    is_moved = path.endswith(".c") and not path.startswith("portable/")
    return f"src/{path.rpartition('/')[2] if is_moved else path}"


def holds_models(output: Path) -> bool:
    return (output / "src/model_targets.c").exists()


def holds_single_kernels(output: Path) -> bool:
    return (output / "qkern_kernels.h").is_file()


def write_folder(output: Path, files: folder.Files, scope: list[str]) -> None:
    """And say what changed."""
    changes = folder.write(output, files, scope)
    for backup in changes.backups:
        click.echo(f"kept your edits in {output / backup}")
    written = len(changes.missing) + len(changes.stale)
    click.echo(
        f"{output}: {written} written, {len(files) - written} unchanged, "
        f"{len(changes.orphaned)} removed"
    )


def folders_of(files: Iterable[str]) -> list[str]:
    return sorted({path.partition("/")[0] for path in files if "/" in path})
