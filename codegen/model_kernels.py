"""The kernels and the dispatch tables of a compiled folder, which has only what its models use."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from . import emit
from .assemble import assemble
from .catalog.kernel import Kernel
from .catalog.targets import TARGETS, Target, with_bases


class Use(NamedTuple):
    """What models use when they run on a target. The kernels may be those of its bases."""

    rows: Collection[str]  # the kernels that planning looks at
    kernels: Collection[str]  # those of them that need their code
    algorithms: Sequence[str]


class _Table(NamedTuple):
    users: dict[Kernel, list[Target]]  # the targets that use each of its kernels
    algorithms: Sequence[str]


class ModelKernels:
    def __init__(self, uses: Mapping[str, Use], kernels: Mapping[str, list[Kernel]]) -> None:
        """`uses` has each target that a CPU may be given, best first. Other bases only lend.
        `kernels` has all that there is to choose from, for each of both kinds."""
        self.targets, self._uses = with_bases([TARGETS[name] for name in uses]), uses
        self._tables = {}
        for target in self.targets:
            users = {
                kernel: [TARGETS[user] for user, use in uses.items() if kernel.name in use.rows]
                for kernel in kernels[target.name]
            }
            used = {kernel: found for kernel, found in users.items() if found}
            self._tables[target.name] = _Table(
                used, uses[target.name].algorithms if target.name in uses else ()
            )
        self._assemblies = {k: assemble(k) for k in self._code(uses) if k.recipe}
        # Folders that share a program must differ in this name, unless their tables are the same.
        digest = hashlib.sha256(self._source("", with_kernels=True).encode()).hexdigest()[:8]
        self.symbol = f"qk_targets_{digest}"

    def _source(self, symbol: str, with_kernels: bool) -> str:
        tables = self._tables if with_kernels else {}
        return emit.render(
            "model_targets.c",
            targets=self.targets,
            tables=tables,
            choices=self._uses,
            with_code={kernel.name for kernel in self._code(self._uses)},
            symbol=symbol,
        )

    def files(self) -> emit.Files:
        files = {
            "src/model_targets.c": self._source(self.symbol, with_kernels=True),
            "src/targets.c": self._source("qk_targets", with_kernels=False),
        }
        for target in self.targets:
            assemblies = [a for kernel, a in self._assemblies.items() if kernel.target is target]
            files |= emit.kernel_files(assemblies)
            if target.machine:
                files[f"{target.name}/probe.inc"] = emit.probe(target, assemblies)
        return files

    def names_in_c(self, users: Collection[str]) -> set[str]:
        """What the tables need of the runtime, if a build has these targets."""
        kernels = {k.symbol for k in self._code(users) if not k.recipe}
        return kernels | {
            f"qk_{n}_algorithm" for user in users for n in self._uses[user].algorithms
        }

    def row_count(self, users: Collection[str]) -> int:
        return len({name for user in users for name in self._uses[user].rows})

    def instructions(self, users: Collection[str]) -> int:
        assemblies = (self._assemblies[kernel] for kernel in self._code(users) if kernel.recipe)
        return sum(len(assembly.program.instructions) for assembly in assemblies)

    def _code(self, users: Collection[str]) -> list[Kernel]:
        names = {name for user in users for name in self._uses[user].kernels}
        return [k for table in self._tables.values() for k in table.users if k.name in names]
