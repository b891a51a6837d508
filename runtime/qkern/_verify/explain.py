"""Runs a failed case again, watched more closely, to say where its kernel went wrong."""

from __future__ import annotations

import bisect
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._backends.backend import Array
from .._backends.guest import GuestBackend, GuestCall
from .._backends.guest_process import PAGE
from .._build.abi import record, record_of
from .._build.manifest import Description, describe_library
from .._build.targets import TARGETS
from .._build.toolchain import Sources
from .._ops.context import using
from .case import Case, as_tuple, wrong_elements
from .runner import Check, attempt, placements, prepare
from .source_lines import instruction_at

_WIDEST_GAP = 2048  # an overrun is measured up to this
_ALLOCATION_UNIT = 64


class _Region(NamedTuple):
    """Some of the guest's memory that lies between guard pages."""

    kind: str  # "buffer" for the caller's, "allocation" or "stack"
    start: int
    size: int
    unit: int  # it can be moved by this much
    number: tuple[int, int] = (0, 0)  # of a buffer's call, and of it in that call

    def holds(self, address: int) -> bool:
        return self.start <= address < self.start + max(self.size, 1)

    def distance(self, address: int) -> int:
        return max(self.start - address, address + 1 - self.start - self.size, 0)


class _KernelCall(NamedTuple):
    kernel: Description
    arguments: dict[str, Any]


@dataclass
class _Run:
    problem: str
    at_front: bool
    status: dict[str, Any]
    regions: list[_Region]  # the newest first
    kernel_calls: list[_KernelCall]
    wrong_address: int | None  # of the first wrong element
    wrong_size: int


class Explainer:
    def __init__(self, guest: GuestBackend, sources: Sources) -> None:
        self._guest, self._sources, self._target = guest, sources, TARGETS[guest.name]
        folders = [name for name in TARGETS if (sources.generated / name).is_dir()]
        kernels = [k for name in folders for k in describe_library(sources.generated, name)]
        kernels += sources.singles.kernels() if sources.singles else []
        self._kernels = {kernel.name: kernel for kernel in kernels}

    def explain(self, check: Check, case: Case, number: int) -> tuple[str, ...]:
        """Nothing, if the case fails only under the timer."""
        self._subject = check, case, number
        failed = []
        for at_front in placements(case):
            if (run := self._run(at_front)).problem:
                failed.append(run)
            # A stray write crashes with the buffer against its other guard, which tells the line.
            if run.problem and not run.problem.endswith("a buffer"):
                break
        if not failed:
            return ()
        run = next((run for run in failed if run.status["crashed"]), failed[0])
        return tuple(self._crash(run) if run.status["crashed"] else self._mismatch(run, check))

    def _run(self, at_front: bool, moved: _Region | None = None, gap: int = 0) -> _Run:
        """In a new guest, with a gap between the `moved` region and its guard."""
        (check, case, number), guest, results = self._subject, self._guest, []

        def keeping_the_result() -> Array | tuple[Array, ...]:
            results.append(case.run())
            return results[0]

        guest.close()
        prepare(guest, check)
        process, calls = guest.process(), list[GuestCall]()
        guest.history = calls
        if moved and moved.kind == "buffer":
            guest.buffer_gaps = {moved.number: gap}
        else:
            guest.allocation_gap = gap
        try:
            with using(guest):
                problem = attempt(guest, replace(case, run=keeping_the_result), number, at_front)
        finally:
            guest.history, guest.buffer_gaps, guest.allocation_gap = None, {}, 0
            guest.close()

        regions, kernel_calls = [], []
        for name, data in process.log(guest.word):
            if name in ("allocation", "stack"):
                block = record("qk_logged_block", guest.word).unpack(data)
                regions.append(_Region(name, block["start"], block["size"], _ALLOCATION_UNIT))
            elif kernel := self._kernels.get(name):
                arguments = record_of(kernel.arguments, guest.word).unpack(data)
                kernel_calls.append(_KernelCall(kernel, arguments))
        regions += [
            _Region("buffer", process.base + b.place.start, b.data.size, b.element_size, (i, j))
            for i, call in enumerate(calls)
            for j, b in enumerate(call.buffers)
            if call is calls[-1] or results
        ]
        wrong = _first_wrong(results[0], case.expected, calls) if results else (None, 0)
        return _Run(problem, at_front, process.status(), regions[::-1], kernel_calls, *wrong)

    def _crash(self, run: _Run) -> Iterator[str]:
        name, address = run.status["kernel"], run.status["crash_address"]
        file = self._sources.kernel_files_by_name(self._target.architecture).get(name)
        if file and (
            place := instruction_at(self._target, self._sources, file, run.status["crash_offset"])
        ):
            yield f"at {place}"
        call = run.kernel_calls[-1] if run.kernel_calls and name in self._kernels else None
        if "SIGSEGV" in run.problem and run.status["jumped_away"]:
            yield "it jumped or returned to an address that holds no code"
        elif "SIGSEGV" in run.problem:
            nearest = min(run.regions, key=lambda region: region.distance(address), default=None)
            if nearest and 0 < nearest.distance(address) <= 2 * PAGE:
                side = "start" if address < nearest.start else "end"
                amount = self._overrun(run, nearest)
                yield f"it overran the {side} of {_named(nearest, call)} by {amount}"
            else:
                yield f"it touched the address {address:#x}, which is near no buffer"
        if call:
            yield _arguments(call, run)

    def _overrun(self, run: _Run, region: _Region) -> str:
        """A fault tells only of a first byte. So the guard is moved away until the fault stops."""
        at_front = run.status["crash_address"] < region.start
        least = region.distance(run.status["crash_address"])

        def has_room(gap: int) -> bool:
            status = self._run(at_front, region, gap).status
            return not status["crashed"] or status["crash_offset"] != run.status["crash_offset"]

        gaps = range(least + -least % region.unit, _WIDEST_GAP + 1, region.unit)
        if at_front != run.at_front or not gaps or not has_room(gaps[-1]):
            return f"{max(least, _WIDEST_GAP * (at_front == run.at_front)):,} bytes or more"
        gap = gaps[bisect.bisect_left(gaps, True, hi=len(gaps) - 1, key=has_room)]
        if region.kind == "buffer":
            return f"{gap:,} byte{'s' * (gap > 1)}"
        return f"{max(least, gap - region.unit + 1):,} to {gap:,} bytes"

    def _mismatch(self, run: _Run, check: Check) -> Iterator[str]:
        calls = run.kernel_calls
        if found := _writer(run):
            index, place = found
            calls, writer = calls[: index + 1], calls[index]
            yield f"{writer.kernel.name} wrote it {_within_tile(writer.kernel, place)}"
            yield _arguments(writer, run)
        # The kernel under test may have worked for that one, or have broken a rule.
        suspects = [call for call in calls if call.kernel.name == check.name or not check.is_kernel]
        if run.status["kernel"]:
            suspects = calls
        if suspects and not (found and suspects[-1] is calls[-1]):
            yield _arguments(suspects[-1], run)


def _first_wrong(
    actual: Array | tuple[Array, ...], expected: Array | tuple[Array, ...], calls: list[GuestCall]
) -> tuple[int | None, int]:
    """Its address in the guest, if the result is a view of a call's buffer, and its size."""
    for got, wanted in zip(as_tuple(actual), as_tuple(expected), strict=True):
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            break
        for index in np.argwhere(wrong_elements(got, wanted))[:1]:
            address = got.ctypes.data + int(np.dot(index, got.strides))
            for call, buffer in ((c, b) for c in calls for b in c.buffers if b.writes):
                if 0 <= (offset := address - buffer.data.ctypes.data) < buffer.data.size:
                    return call.process.base + buffer.place.start + offset, got.itemsize
            return None, 0
    return None, 0


def _writer(run: _Run) -> tuple[int, list[int]] | None:
    """The call that wrote the wrong element, and that element's indices among the call's results.

    Calls cut the results into a grid, so it is the one whose corner is nearest, column first.
    """
    if (address := run.wrong_address) is None:
        return None
    buffer, found = next(region for region in run.regions if region.holds(address)), {}
    for number, (kernel, arguments) in enumerate(run.kernel_calls):
        if kernel.result and buffer.start <= arguments[kernel.result[0]] <= address:
            rest, place = address - arguments[kernel.result[0]], []
            for stride in [*(arguments[name] for name in kernel.result[1:]), run.wrong_size]:
                index, rest = divmod(rest, stride) if stride > 0 else (0, rest)
                place.append(index)
            found[number] = place
    return min(found.items(), key=lambda item: (item[1][::-1], -item[0]), default=None)


def _within_tile(kernel: Description, place: list[int]) -> str:
    *_, row, column = 0, *place
    if kernel.mr:
        within = f"row {row % kernel.mr}, column {column % kernel.nr}"
        return f"in {within} of a {kernel.mr}x{kernel.nr} tile, at {place} of that call"
    lane = f"in lane {column % kernel.kr} of {kernel.kr}, " if kernel.kr else ""
    return f"{lane}at {place} of that call"


def _named(region: _Region, call: _KernelCall | None) -> str:
    if region.kind == "stack":
        return "the stack, which ends with its argument struct,"
    fields = call.kernel.fields.items() if call else ()
    names = [
        f"`{n}`"
        for n, (ctype, _) in fields
        if call and "*" in ctype and region.holds(call.arguments[n])
    ]
    what = "a buffer of the operator's" if region.kind == "buffer" else "packed data or scratch"
    return f"{' and '.join(names) or what} ({region.size:,} bytes)"


def _arguments(call: _KernelCall, run: _Run) -> str:
    """Addresses differ from run to run, so a pointer is shown as [its offset/its buffer's size]."""

    def shown(value: Any, ctype: str) -> str:
        if isinstance(value, list):
            return (
                "{"
                + ", ".join(shown(item, ctype) for item in value[:4])
                + ", ..." * (len(value) > 4)
                + "}"
            )
        if "*" not in ctype:
            return (
                f"{value:#x}"
                if ctype == "uint32_t"
                else f"{value:.9g}"
                if ctype == "float"
                else str(value)
            )
        region = next((region for region in run.regions if region.holds(value)), None)
        return f"[{value - region.start}/{region.size}]" if region else "[?]" if value else "NULL"

    fields = call.kernel.fields.items()
    text = ", ".join(f"{name}={shown(call.arguments[name], ctype)}" for name, (ctype, _) in fields)
    return f"arguments of {call.kernel.name}: {text}"
