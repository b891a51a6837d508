"""Fills the templates, and returns `{path: text}`. Nothing here touches the disk."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import jinja2

from . import catalog, gemm_cost, manifest
from .assemble import Assembly, assemble
from .catalog.kernel import ALGORITHMS, TRAITS, Kernel
from .catalog.targets import TARGETS, Target, with_bases
from .errors import GeneratorError
from .objects import FORMATS, Format
from .options import Options
from .spec import CHANNEL_ARRAYS, FIXED_POINT_ARRAYS, OUTPUT, WIDEST_VECTOR

Files = dict[str, str]

_LONGEST_NAME = 47  # what a qk_kernel holds


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).resolve().parent.parent / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals["architecture_tests"] = {
        t.machine.isa.name: t.machine.isa.preprocessor_test for t in TARGETS.values() if t.machine
    }
    environment.globals["channel_arrays"] = CHANNEL_ARRAYS
    environment.globals["fixed_point_arrays"] = FIXED_POINT_ARRAYS
    return environment


def render(template: str, **values: object) -> str:
    return _environment().get_template(f"{template}.jinja").render(values)


def kernel_source(kernel: Kernel) -> str:
    return render("kernel.S", kernel=kernel, assembly=assemble(kernel))


def kernel_files(assemblies: Iterable[Assembly]) -> Files:
    """Each in its target's folder."""
    return {
        f"{a.kernel.target.name}/{a.kernel.name}.S": render("kernel.S", kernel=a.kernel, assembly=a)
        for a in assemblies
    }


def object_files(kernels: Iterable[Kernel], form: Format) -> dict[str, bytes]:
    return {form.path(kernel): form.encode(kernel) for kernel in kernels}


def target_files(target: Target, kernels: list[Kernel], options: Options) -> dict[str, str | bytes]:
    """A target's folder: its kernels, its dispatch table and its manifest."""
    generated, form = [kernel for kernel in kernels if kernel.recipe], FORMATS.get(options.format)
    assemblies = [] if form else [assemble(kernel) for kernel in generated]
    files: dict[str, str | bytes] = {
        **(object_files(generated, form) if form else kernel_files(assemblies)),
        **table_files(target, kernels, options),
    }
    if target.machine:
        files[f"{target.name}/probe.inc"] = probe(target, assemblies)
    return files


def algorithms_of(kernels: list[Kernel]) -> list[str]:
    """Those of the target that has these kernels, best first."""
    served = {kernel.algorithm for kernel in kernels}
    return [name for name, borrowed in ALGORITHMS.items() if borrowed or name in served]


def table_files(target: Target, kernels: list[Kernel], options: Options) -> Files:
    """The dispatch table and the manifest."""
    if too_long := [kernel.name for kernel in kernels if len(kernel.name) > _LONGEST_NAME]:
        raise GeneratorError(f"the name {too_long[0]} is over {_LONGEST_NAME} characters")
    form = FORMATS.get(options.format)
    files = {
        f"{target.name}/{name}": render(
            name,
            target=target,
            kernels=kernels,
            algorithms=algorithms_of(kernels),
            microsoft_abi=bool(form and form.microsoft_abi and target.machine),
        )
        for name in ("table.inc", "rows.inc")
    }
    files[f"{target.name}/{manifest.NAME}"] = manifest.of_target(target, kernels, options)
    return files


def probe(target: Target, assemblies: list[Assembly]) -> str:
    """What an assembler must know."""
    samples: dict[str, str] = {}
    for assembly in assemblies:
        for instruction in assembly.program.instructions:
            if instruction.opcode.feature != "base" and instruction.mnemonic not in samples:
                samples[instruction.mnemonic] = assembly.text(instruction)
    return render("probe.inc", target=target, samples=sorted(samples.values()))


def shared_files() -> Files:
    """The files beside the targets' folders. They are the same whichever targets are there."""
    kernels = catalog.all_kernels()
    roles = sorted({kernel.role for kernel in kernels})
    machines = [target.machine for target in TARGETS.values() if target.machine]
    header = render(
        "kernels.h",
        structs=dict.fromkeys([OUTPUT, *(kernel.args for kernel in kernels)]),
        roles=roles,
        features=sorted({feature for machine in machines for feature in machine.features}),
        traits=TRAITS,
        algorithms=ALGORITHMS,
        gemm_cost=gemm_cost,
        widest_vector=WIDEST_VECTOR,
    )
    return {
        "kernels.h": header,
        "targets.c": render("targets.c", targets=list(TARGETS.values()), roles=roles),
        "rows.h": render("rows.h", targets=list(TARGETS.values())),
        manifest.NAME: manifest.of_library(TARGETS.values(), kernels),
    }


def build_files(models: Sequence[str] = ()) -> Files:
    """The Makefile and CMakeLists.txt, which build whichever targets' folders are beside them.

    With the names of `models`, they are for a compiled folder.
    """
    targets = list(TARGETS.values())
    bases = {
        target.name: [b.name for b in with_bases([target]) if b.machine and b is not target]
        for target in targets
    }
    names = ("Makefile", "CMakeLists.txt")
    return {name: render(name, targets=targets, bases=bases, models=models) for name in names}
