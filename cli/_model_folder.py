"""The files of a compiled folder: models from the runtime, and their kernels from the generator."""

from __future__ import annotations

import hashlib
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from .._build.c_links import Links
from .._build.toolchain import GUEST_SOURCES, Sources
from .._graph.compiled import literals
from .._graph.compiled.fixed import FixedModel
from .._graph.compiled.recording import Recording, record_run
from .._graph.compiled.survey import Table, survey
from .._graph.compiled.writer import ModelSource, write_model
from ..codegen import emit
from ..codegen.catalog.kernel import TRAITS, Kernel
from ..codegen.catalog.targets import TARGETS, Target
from ..codegen.model_kernels import ModelKernels, Use
from ..codegen.options import Options
from ._library import place_in_folder, runtime_sources
from ._model_header import headers

_ENTRIES = ("qk_instance_create", "qk_instance_run", "qk_instance_destroy")
# By the size of a pointer, the bytes that gcc -Os makes of a word of C, an instruction of a kernel,
# a row of a table, a step and a layer. The first is an average; the last three count relocations.
_SIZES = {4: (2.7, 4, 105, 230, 250), 8: (3.5, 4, 150, 290, 530)}


class Compiled(NamedTuple):
    model: FixedModel
    source: ModelSource
    recording: Recording

    @classmethod
    def of(cls, model: FixedModel) -> Compiled:
        return cls(model, write_model(model), record_run(model))


class ModelFolder:
    def __init__(
        self, models: Mapping[str, Compiled], targets: Sequence[str], options: Mapping[str, Options]
    ) -> None:
        """`options` are for any of the targets and their bases."""
        self.models, self._runtime = models, runtime_sources()
        kernels = {name: options.get(name, Options()).kernels(t) for name, t in TARGETS.items()}
        self._links = Links(self._runtime)
        schedules = [compiled.model.schedule for compiled in models.values()]
        self.needs = {
            target.name: survey(schedules, tables_of(target, kernels))
            for target in TARGETS.values()
            if target.name in targets or not target.machine  # plain C serves any other CPU
        }
        self._kernels = ModelKernels(
            {
                name: Use(needs.rows, needs.kernels, needs.algorithms)
                for name, needs in self.needs.items()
            },
            kernels,
        )

    def files(self) -> emit.Files:
        files = emit.build_files(list(self.models)) | self._kernels.files() | self._runtime_files()
        files |= headers({name: compiled.model for name, compiled in self.models.items()})
        for name, (model, source, _) in self.models.items():
            files[f"models/{name}_model.c"] = emit.render(
                "model.c", name=name, model=model, source=source, targets=self._kernels.symbol
            )
        checked = [_checked(n, *item) for n, item in enumerate(self.models.items(), 1)]
        files["src/check_tools.h"] = (GUEST_SOURCES / "board/check_tools.h").read_text("utf-8")
        return files | {"qkern_check.c": emit.render("qkern_check.c", models=checked)}

    def _names_in_c(self, targets: Collection[str]) -> set[str]:
        names = self._kernels.names_in_c(targets)
        return names.union(_ENTRIES, *(item.source.functions for item in self.models.values()))

    def _runtime_files(self) -> emit.Files:
        core = [path for path in self._runtime if path.startswith("core/") and path.endswith(".c")]
        needed = self._links.files(self._names_in_c(self.needs), also=core)
        files = {place_in_folder(path): self._runtime[path] for path in sorted(needed)}
        files["qkern.h"] = (Sources.bundled().include / "qkern.h").read_text("utf-8")
        header = emit.shared_files()["kernels.h"]
        whole = "".join([files["qkern.h"], header, *self._runtime.values()])
        version = hashlib.sha256(whole.encode()).hexdigest()[:8]
        return files | {
            "src/kernels.h": emit.render("model_kernels.h", version=version, rest=header)
        }

    def code_size(self, name: str) -> int:
        """An estimate, in bytes, for a program with all of the models, for this target alone."""
        target, sources = TARGETS[name], [item.source for item in self.models.values()]
        users = {name, _lineage(target)[-1].name}
        words = sum(len(item.words) for item in self._links.definitions(self._names_in_c(users)))
        counts = [
            words,
            self._kernels.instructions(users),
            self._kernels.row_count(users),
            sum(len(source.steps) for source in sources),
            sum(len(source.layers) for source in sources),
        ]
        sizes = _SIZES[target.machine.isa.word if target.machine else 8]
        return round(sum(map(operator.mul, counts, sizes)))


def _lineage(target: Target) -> list[Target]:
    return [target, *(_lineage(TARGETS[target.base]) if target.base else [])]


def tables_of(target: Target, kernels: Mapping[str, list[Kernel]]) -> list[Table]:
    """Its own and its bases', for planning on a CPU that may not run them."""
    return [_table(item, kernels[item.name]) for item in _lineage(target)]


def _table(target: Target, kernels: list[Kernel]) -> Table:
    winograd = target.winograd
    rates = (winograd.rate, winograd.direct_rate) if winograd else (0, 0)
    return Table([_described(kernel) for kernel in kernels], emit.algorithms_of(kernels), *rates)


def _described(kernel: Kernel) -> dict[str, Any]:
    return {
        "name": kernel.name,
        "algorithm": kernel.algorithm,
        "role": f"QK_{kernel.role.upper()}",
        "mr": kernel.mr,
        "nr": kernel.nr,
        "kr": kernel.kr,
        "traits": sum(1 << bit for bit, trait in enumerate(TRAITS) if trait in kernel.traits),
    }


def _checked(number: int, name: str, compiled: Compiled) -> dict[str, Any]:
    choices = []
    for index, values in enumerate(compiled.recording.choices):
        array = f"input_{number}_{index}"
        choices.append(
            values is not None and {"name": array, "definition": literals.array(array, values)}
        )
    return {"name": name, "recording": compiled.recording, "choices": choices}
