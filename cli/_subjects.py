"""What `qkern verify` builds: qkern's own kernels, a library's folder, or one of single kernels."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import click

from .._build import manifest
from .._build.manifest import Description
from .._build.toolchain import Singles, Sources
from ..codegen import catalog, emit
from ..codegen.assemble import assemble
from ..codegen.catalog.targets import TARGETS
from ..codegen.engines.mac import Tile
from ..codegen.options import Options
from ..codegen.own_kernels import OwnKernel
from ._choosing import every_kernel
from ._excerpt import excerpt_files, singles_table
from ._library import (
    OWN_FOLDER,
    Files,
    holds_single_kernels,
    kernel_files,
    scratch_folder,
    targets_in,
    with_default_bases,
)
from ._own import own_kernels

_FOREIGN_OBJECTS = (b"\xcf\xfa\xed\xfe", b"\x64\x86")  # how Mach-O and COFF files begin


class Subject(NamedTuple):
    sources: Sources
    targets: list[str]
    kernels: set[str] | None = None  # if only these are to be checked


@contextmanager
def built_in(options: Mapping[str, Options], own: Sequence[OwnKernel]) -> Iterator[Subject]:
    with ExitStack() as stack:
        sources = Sources.bundled()
        if any(chosen != Options() for chosen in options.values()):
            files = kernel_files(with_default_bases(options))
            sources = Sources.with_kernels_of(stack.enter_context(scratch_folder(files)))
        if kernels := own_kernels(own, options):
            folder = stack.enter_context(scratch_folder(excerpt_files(kernels, Options(), {})))
            sources = stack.enter_context(_with_singles(sources, folder))
        yield Subject(sources, list(options))


@contextmanager
def in_folder(source: Path, wanted: list[str], own: Sequence[OwnKernel]) -> Iterator[Subject]:
    if not holds_single_kernels(source) and not (source / "targets.c").is_file():
        raise click.ClickException(f"{source} was not written by `qkern generate -o`")
    for file in sorted([*source.glob("x86_64-*/*.o"), *source.glob("x86_64-*/*.obj")]):
        is_wanted = not wanted or file.parent.name in wanted
        if is_wanted and file.read_bytes().startswith(_FOREIGN_OBJECTS):
            raise click.ClickException(
                f"{file} cannot be linked on Linux; generate with --format elf to verify objects"
            )
    opening = _single_kernels if holds_single_kernels(source) else _library
    with opening(source, own) as subject:
        if absent := [name for name in wanted if name not in subject.targets]:
            raise click.ClickException(f"{source} has no {absent[0]} folder")
        yield subject._replace(targets=wanted or subject.targets)


@contextmanager
def _library(source: Path, own: Sequence[OwnKernel]) -> Iterator[Subject]:
    if "portable" not in (present := targets_in(source)):
        raise click.ClickException(f"{source} has no portable folder")
    folder = source.resolve()
    sources = (
        Sources.in_folder(folder) if (folder / "src").is_dir() else Sources.with_kernels_of(folder)
    )
    if not holds_single_kernels(folder / OWN_FOLDER):
        if own:
            raise click.ClickException(f"{source} has no {own[0].role}; generate it with --with")
        yield Subject(sources, present)
        return
    kernels = _described(folder / OWN_FOLDER, own)
    with _with_singles(
        sources, folder / OWN_FOLDER, [k for k in kernels if k.target in present]
    ) as both:
        yield Subject(both, present)


@contextmanager
def _single_kernels(source: Path, own: Sequence[OwnKernel]) -> Iterator[Subject]:
    """They take their places in a library, whose operators reach them."""
    kernels = _described(source, own)
    present = [
        name
        for name in TARGETS
        if any(k.target == name for k in kernels) and (source / name).is_dir()
    ]
    if not present:
        raise click.ClickException(f"{source} has no {kernels[0].target} folder")
    kernels = [kernel for kernel in kernels if kernel.target in present]
    for file in sorted(set(source.glob("*/*.[So]")) - {kernel.file for kernel in kernels}):
        click.echo(f"{file} is not in the manifest, so it is not checked", err=True)
    options = {
        name: _options_for([k for k in kernels if k.target == name and not k.is_own])
        for name in present
    }
    with (
        scratch_folder(_library_around(with_default_bases(options))) as library,
        _with_singles(Sources.with_kernels_of(library), source.resolve(), kernels) as sources,
    ):
        yield Subject(sources, present, {kernel.name for kernel in kernels})


def _options_for(kernels: list[Description]) -> Options:
    """Tiles that give these kernels. The lowest come first: only a leading one has every role."""
    tiles = {Tile(k.mr, k.nr) for k in kernels if k.packer in ("gemm", "igemm")}
    return Options((*sorted(tiles, key=lambda tile: (tile.mr, tile.nr)), None))


def _library_around(options: Mapping[str, Options]) -> Files:
    """Those of its kernels that qkern has already are not generated again."""
    files, bundled = Files(emit.shared_files()), Sources.bundled().generated
    for name, chosen in options.items():
        kernels = chosen.kernels(TARGETS[name])
        ready = {f"{name}/{file.name}": file for file in (bundled / name).iterdir()}
        files |= {path: file.read_bytes() for path, file in ready.items()}
        files |= emit.table_files(TARGETS[name], kernels, chosen)
        files |= emit.kernel_files(
            assemble(k) for k in kernels if k.recipe and f"{name}/{k.name}.S" not in ready
        )
    return files


def _described(folder: Path, own: Sequence[OwnKernel]) -> list[Description]:
    """The folder's kernels, which must take what today's kernels of those names do."""
    if manifest.is_from_first_release(folder):
        raise click.ClickException(f"{folder} has no manifest; generate it again, with --kernel")
    kernels, roles = manifest.describe_singles(folder), {item.role for item in own}
    for name in dict.fromkeys(kernel.target for kernel in kernels):
        theirs = [k for k in kernels if k.target == name and (not k.is_own or k.role in roles)]
        today = {
            k.name: k
            for k in every_kernel(catalog.targets.find_target(name), _options_for(theirs), ())
        }
        structs = {item.role: item.args for item in own}
        for kernel in theirs:
            row = today.get(kernel.name)
            struct = structs[kernel.role] if kernel.is_own else row and row.args
            fields = struct and {f.name: (f.ctype, f.count) for f in struct.fields}
            is_same = fields and list(fields.items()) == list(kernel.fields.items())
            if not is_same or (
                row and (list(row.traits), row.packer) != (kernel.traits, kernel.packer)
            ):
                raise click.ClickException(
                    f"{kernel.name} has changed its arguments since {folder} was written; "
                    "generate it again"
                )
    return kernels


@contextmanager
def _with_singles(
    sources: Sources, folder: Path, kernels: list[Description] | None = None
) -> Iterator[Sources]:
    table = singles_table(manifest.describe_singles(folder) if kernels is None else kernels)
    with scratch_folder({"singles.inc": table}) as scratch:
        yield replace(sources, singles=Singles(folder, scratch / "singles.inc"))
