"""Finds the kernels that a user names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from ..codegen import catalog
from ..codegen.catalog.kernel import Kernel
from ..codegen.catalog.targets import TARGETS, Target, with_bases
from ..codegen.engines.rounding import FixedPointRounding
from ..codegen.errors import GeneratorError
from ..codegen.options import Options
from ..codegen.own_kernels import OwnKernel

Partners = dict[Kernel, list[Kernel]]  # each kernel, with those that it works with


def every_kernel(target: Target, options: Options, own: Sequence[OwnKernel]) -> list[Kernel]:
    return options.kernels(target) + [k for item in own for k in item.kernels(target, options)]


def candidates(
    name: str, target: Target, options: Options, own: Sequence[OwnKernel]
) -> list[Kernel]:
    """The target's kernels; or, if the name holds a tile that they lack, those of that tile."""
    kernels = every_kernel(target, options, own)
    if catalog.plain_name(name) in {kernel.name for kernel in kernels}:
        return kernels
    roles = {kernel.role for kernel in kernels if kernel.algorithm == "gemm" and kernel.tile}
    tile = catalog.tile_named(name, target, roles)
    return every_kernel(target, replace(options, tiles=(tile,)), own) if tile else kernels


def find_kernel(name: str, unroll: int | None, own: Sequence[OwnKernel]) -> Kernel:
    options = Options(unroll=unroll)
    return catalog.find_kernel(
        name, [k for t in TARGETS.values() for k in candidates(name, t, options, own)]
    )


def choose_kernels(
    wishes: Sequence[str], options: Mapping[str, Options], tflite: bool, own: Sequence[OwnKernel]
) -> Partners:
    """Each wish is a kernel's name, a pattern of names, or a role such as `gemm`. With `tflite`,
    each kernel that has a twin with TFLite's rounding gives way to it."""
    chosen: dict[str, Kernel] = {}
    for wish in wishes:
        found = [
            k for name in options for k in _matches(wish, TARGETS[name], options[name], tflite, own)
        ]
        if not found:
            if not any(_matches(wish, other, Options(), tflite, own) for other in TARGETS.values()):
                find_kernel(wish, None, own)  # suggests others
            raise GeneratorError(
                f"{wish} is not a kernel of {', '.join(options)} with these options"
            )
        chosen |= {kernel.name: kernel for kernel in found}
    return _with_partners(chosen, tflite)


def _matches(
    wish: str, target: Target, options: Options, tflite: bool, own: Sequence[OwnKernel]
) -> list[Kernel]:
    """The target's own kernels, or failing that those of its nearest base."""
    wanted = catalog.plain_name(wish)
    for source in (item for item in with_bases([target]) if item.machine):
        tiles = options.tiles if source is target else ()
        kernels = candidates(wanted, source, replace(options, tiles=tiles), own)
        found = [k for k in kernels if k.role == wanted or fnmatchcase(k.name, wanted)]
        if tiles and all(tiles) and wanted not in {kernel.name for kernel in found}:
            # Not the one-row tiles that come with them.
            heights = {tile.mr for tile in tiles if tile}
            found = [k for k in found if k.algorithm != "gemm" or not k.tile or k.mr in heights]
        if found:
            return _with_one_rounding(found, kernels, tflite)
    return []


def _with_one_rounding(found: list[Kernel], kernels: list[Kernel], tflite: bool) -> list[Kernel]:
    """A pattern that matches both twins gets the one that was asked for."""
    suffix = FixedPointRounding.suffix
    twins = {
        (k.role.removesuffix(suffix), k.variant): k for k in kernels if "fixed_point" in k.traits
    }
    if tflite:
        return [twins.get((k.role, k.variant), k) for k in found]
    unwanted = [twins.get((k.role, k.variant)) for k in found]
    return [k for k in found if k not in unwanted]


def _with_partners(chosen: Mapping[str, Kernel], tflite: bool) -> Partners:
    """A kernel that cannot work alone brings the others, and those bring theirs."""
    known, waiting, partners = dict(chosen), list(chosen.values()), Partners()
    for kernel in waiting:
        partners[kernel] = []
        rivals = catalog.kernels(kernel.target) if kernel.partners else []
        for role in kernel.partners:
            suited = [k for k in rivals if k.role == role]
            first = next((k for k in suited if k.layout == kernel.layout), suited[0])
            (partner,) = _with_one_rounding([first], rivals, tflite)
            if known.setdefault(partner.name, partner) is partner and partner not in waiting:
                waiting.append(partner)
            partners[kernel].append(known[partner.name])
    return partners
