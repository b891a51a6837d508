"""Asks llvm-mca how many cycles a run of instructions takes, when it is repeated."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from .assemble import Assembly
from .errors import GeneratorError
from .ir import Instruction
from .isa.base import Isa

_PREFERRED = "llvm-mca-19"  # the documented figures are this version's
_SATURATED = 0.85  # of the cycles: a resource this busy is what limits the loop


class UnsuitableCpuError(GeneratorError):
    """llvm-mca does not know the core, or the core lacks an instruction."""


class UnknownCpuError(UnsuitableCpuError):
    """llvm-mca has no model of the core."""


@dataclass(frozen=True)
class Timing:
    cycles: float  # for one repetition
    limit: str  # the busiest execution unit, "dispatch" or "latency"


def find_tool() -> str:
    """LLVM_MCA if it is set; otherwise version 19, or the newest on the PATH."""
    if named := os.environ.get("LLVM_MCA"):
        if not shutil.which(named):
            raise GeneratorError(f"LLVM_MCA is {named!r}, which is not a program")
        return named
    names = {file.name for folder in os.get_exec_path() for file in Path(folder).glob("llvm-mca-*")}
    versions = [int(name[9:]) for name in names if re.fullmatch(r"llvm-mca-\d+", name)]
    for name in (_PREFERRED, *(f"llvm-mca-{n}" for n in sorted(versions)[::-1]), "llvm-mca"):
        if shutil.which(name):
            return name
    raise GeneratorError(
        "llvm-mca is not on the PATH; on Debian or Ubuntu: apt install llvm-19 "
        "(or name the program in LLVM_MCA)"
    )


def known_cpus(isa: Isa) -> list[str]:
    command = [find_tool(), f"-mtriple={isa.llvm_triple}", "-mcpu=help"]
    done = subprocess.run(command, input="", capture_output=True, text=True, check=False)
    return re.findall(r"Select the (\S+) processor", done.stdout + done.stderr)


def source_of(assembly: Assembly, instructions: Iterable[Instruction]) -> str:
    """The instructions as llvm-mca reads them: it runs straight past branches."""
    text = "\n".join(assembly.text(instruction) for instruction in instructions)
    return re.sub(r"L\((\w+)\)", r".L\1", text)


def simulate(isa: Isa, cpu: str, sources: Sequence[str], repetitions: int = 200) -> list[Timing]:
    """One timing for each source."""
    return _simulate(find_tool(), isa, cpu, tuple(sources), repetitions) if sources else []


@cache
def _simulate(
    tool: str, isa: Isa, cpu: str, sources: tuple[str, ...], repetitions: int
) -> list[Timing]:
    lines = list(isa.syntax)
    for source in sources:
        lines += ["# LLVM-MCA-BEGIN", source, "# LLVM-MCA-END"]
    options = [f"-mtriple={isa.llvm_triple}", f"-mcpu={cpu}", f"-iterations={repetitions}"]
    done = subprocess.run(
        [tool, *options, "-json", "-instruction-info=false"],
        input="\n".join(lines) + "\n",
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if re.search("not a recognized processor|unable to find instruction-level", done.stderr):
        raise UnknownCpuError(f"{tool} knows no {isa.name} core named {cpu!r}")
    # It skips a line that it cannot assemble, and may still exit with 0.
    if error := re.search(r"error: (.*)", done.stderr):
        raise UnsuitableCpuError(f"{tool} cannot model this on {cpu}: {error[1]}")
    try:
        report = json.loads(done.stdout)
        units = report["TargetInfo"]["Resources"]
        return [_timing(region, units) for region in report["CodeRegions"]]
    except (ValueError, KeyError, TypeError):
        reason = done.stderr.strip().partition("\n")[0] or "version 13 or later is needed"
        raise GeneratorError(f"{tool} gave no usable report: {reason}") from None


def _timing(region: dict[str, Any], units: list[str]) -> Timing:
    summary = region["SummaryView"]
    repetitions = summary["Iterations"]
    cycles, totals = summary["TotalCycles"] / repetitions, summary["Instructions"] // repetitions
    busy = {
        re.sub(r"\.[^!-~]*$|\.\d+$", "", units[entry["ResourceIndex"]]): entry["ResourceUsage"]
        for entry in region["ResourcePressureView"]["ResourcePressureInfo"]
        if entry["InstructionIndex"] == totals  # the row after the last instruction
    }
    busy["dispatch"] = summary["TotaluOps"] / repetitions / summary["DispatchWidth"]
    busiest = max(busy, key=lambda unit: busy[unit])
    return Timing(cycles, busiest if busy[busiest] >= _SATURATED * cycles else "latency")
