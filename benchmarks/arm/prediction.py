"""The cycles of a trace, by llvm-mca, and the functions and parts of kernels that they go to."""

from __future__ import annotations

import json
import re
import subprocess
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qkern._backends.backend import Array
from qkern._build.toolchain import LIBRARY_NAME
from qkern.codegen import catalog, emit, mca
from qkern.codegen.assemble import assemble
from qkern.codegen.ir import Instruction

from .emulation import Core, Trace, library

_FILLING = 300  # the first instructions of a window only fill the pipeline
_DECODING = {
    "aarch64": ("aarch64", "-mattr=+v8.6a,+i8mm,+dotprod,+fullfp16,+sve2,+bf16,+lse,+rcpc,+crc"),
    "aarch32": ("armv7a-linux-gnueabihf", "-mattr=+neon"),
}


class Place(NamedTuple):
    function: str  # outside qkern, the file that it is in
    part: str = ""  # of a generated kernel that has a main loop


@dataclass(frozen=True)
class Prediction:
    instructions: int
    cycles: float
    shares: dict[Place, float]  # of the cycles


def _llvm(tool: str, *options: str | Path, text: str) -> str:
    program = mca.find_tool().replace("llvm-mca", tool)
    done = subprocess.run([program, *options], input=text, capture_output=True, text=True)
    if done.returncode:
        raise OSError(f"{program} failed: {done.stderr[:1000]}")
    return done.stdout


def _disassemble(core: Core, words: Sequence[int]) -> dict[int, str]:
    triple, features = _DECODING[core.architecture]
    source = "\n".join(" ".join(map(hex, word.to_bytes(4, "little"))) for word in words)
    listing = _llvm("llvm-mc", "-disassemble", f"-triple={triple}", features, text=source)
    lines = (re.split("//|@", line)[0].strip() for line in listing.splitlines())
    # A call becomes a jump, since llvm-mca charges it 100 cycles.
    jumps = (re.sub(r"^bl([rx]?)\s", r"b\1 ", line) for line in lines if line[:1] not in ".")
    return dict(zip(words, jumps, strict=True))


def _costs(core: Core, windows: Sequence[Array]) -> Iterator[Array]:
    """For each instruction, how much later it finishes than all those before it."""
    triple, features = _DECODING[core.architecture]
    text = _disassemble(core, np.unique(np.concatenate(windows)).tolist())
    regions = ("\n".join(text[word] for word in window.tolist()) for window in windows)
    options = [f"-mtriple={triple}", f"-mcpu={core.name}", features, "-iterations=1", "-json"]
    options += ["-all-views=false", "-timeline", "-timeline-max-cycles=0"]
    options += ["-skip-unsupported-instructions=any"]
    source = "".join(f"# LLVM-MCA-BEGIN\n{region}\n# LLVM-MCA-END\n" for region in regions)
    report = json.loads(_llvm("llvm-mca", *options, text=source))
    for window, region in zip(windows, report["CodeRegions"], strict=True):
        ends = [entry["CycleExecuted"] for entry in region["TimelineView"]["TimelineInfo"]]
        # It skips the rare instruction that its model lacks, so spread the rest over the window.
        places = np.linspace(0, len(ends) - 1, len(window)).round().astype(int)
        yield np.diff(np.maximum.accumulate(ends)[places], prepend=0)


@cache
def _parts(kernel_name: str) -> dict[int, str]:
    """By the lines of its file."""
    kernel = next(kernel for kernel in catalog.all_kernels() if kernel.name == kernel_name)
    assembly, lines = assemble(kernel), enumerate(emit.kernel_source(kernel).splitlines(), 1)
    if not assembly.program.loop_work:
        return {}
    parts = {}
    for instruction in assembly.statements:
        if isinstance(instruction, Instruction):
            text = assembly.text(instruction)
            parts[next(n for n, line in lines if text in line)] = instruction.part.value
    return dict.fromkeys(range(1, max(parts) + 100), "set-up") | parts  # the frame is set-up


def _mappings(maps: str) -> list[tuple[int, int, str]]:
    """The start, the end and the file of each."""
    found = re.findall(r"^(\w+)-(\w+) .*/(.*)$", maps, re.MULTILINE)
    return [(int(start, 16), int(end, 16), name) for start, end, name in found]


def _places(core: Core, trace: Trace) -> tuple[dict[int, Place], list[int]]:
    """Of each address; and the addresses that are of qkern's own code."""
    mappings, addresses = _mappings(trace.maps), np.unique(trace.addresses).tolist()
    places = {
        address: Place(next((name for a, b, name in mappings if a <= address < b), "unknown"))
        for address in addresses
    }
    ours = [address for address in addresses if places[address].function.endswith(LIBRARY_NAME)]
    from_our_sources = []
    if ours:
        base = min(start for start, _, name in mappings if name.endswith(LIBRARY_NAME))
        options = ["--no-inlines", "--output-style=JSON", f"--obj={library(core.architecture)}"]
        found = _llvm("llvm-symbolizer", *options, text="\n".join(hex(a - base) for a in ours))
        for address, line in zip(ours, found.splitlines(), strict=True):
            symbol = json.loads(line)["Symbol"][0]
            file = Path(symbol["FileName"])
            if not file.is_file():  # libgcc's, or a stub of the linker's
                continue
            from_our_sources.append(address)
            if file.suffix == ".S":
                places[address] = Place(file.stem, _parts(file.stem).get(symbol["Line"], ""))
            else:
                places[address] = Place(symbol["FunctionName"] or LIBRARY_NAME)
    return places, from_our_sources


def predict(core: Core, trace: Trace) -> Prediction:
    """The count of instructions, times the mean cycles that the sampled ones take."""
    places, ours = _places(core, trace)
    modelled = np.ones(trace.addresses.shape, bool)
    if core.architecture == "aarch32":  # all else is Thumb, and is charged at qkern's own rate
        modelled = np.isin(trace.addresses, np.array(ours, np.uint64))
    rows = [row for row, mask in enumerate(modelled) if mask.sum() > 2 * _FILLING]
    if not rows:
        raise ValueError("the run is too short to predict")
    cycles: Counter[Place] = Counter()
    windows = [trace.bits[row][modelled[row]] for row in rows]
    for row, costs in zip(rows, _costs(core, windows), strict=True):
        addresses = trace.addresses[row][modelled[row]][_FILLING:].tolist()
        for address, cost in zip(addresses, costs[_FILLING:].tolist(), strict=True):
            cycles[places[address]] += cost
    total, counted = cycles.total(), sum(len(window) - _FILLING for window in windows)
    shares = {place: count / total for place, count in cycles.most_common()}
    return Prediction(trace.instructions, trace.instructions * total / counted, shares)
