"""Runs the suites on one target, always in a guest process, so that a crash is only a failure."""

from __future__ import annotations

import itertools
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from .._backends.guest import GuestBackend
from .._errors import TargetError
from .._ops.context import using
from . import suites
from .case import Case, KernelInfo, Rng, first_difference

UNREACHED = "no case reached it"
_TIMEOUT_SECONDS = 10
_PATIENCE_WITH_LARGE_CASES = 12  # times as long; one can take half a million VNNI traps
_UNPINNED = 0xFFFF
# Some cases run once more, with the kernel's first calls repeated until a signal lands in each.
_INTERRUPT_EVERY = 5
_INTERRUPTED_CALLS = 4
_REPEATS = 20000


@dataclass(frozen=True)
class Check:
    """A kernel or an operator, with its cases."""

    name: str
    cases: Callable[[Rng], Iterator[Case]]
    kernel_index: int | None = None  # in its target's dispatch table
    is_kernel: bool = False

    def numbered_cases(self, seed: int, only: int | None = None) -> Iterator[tuple[int, Case]]:
        """They depend only on the seed and the name, so any one can be replayed alone."""
        cases = enumerate(
            self.cases(np.random.default_rng([seed, zlib.crc32(self.name.encode())])), 1
        )
        return cases if only is None else itertools.islice(cases, only - 1, only)


@dataclass(frozen=True)
class Outcome:
    name: str
    is_kernel: bool
    cases: int
    seconds: float
    failure: str  # empty if it passed
    interruptions: int = 0  # timer signals that arrived inside the kernel
    case: int = 0  # the number of the one that failed
    details: tuple[str, ...] = ()  # lines that explain it


def checks(guest: GuestBackend) -> list[Check]:
    """One for each kernel in the guest's own dispatch table, and one for each operator."""
    kernel_suites, operator_suites = suites.load()
    found = []
    for index in itertools.count():
        try:
            info = guest.call().fetch("qk_kernel_info", "qk_describe_kernel", guest.target, index)
        except ValueError:
            break
        kernel = KernelInfo(**info)
        suite = kernel_suites.get(kernel.role, lambda rng, kernel: iter(()))
        found.append(Check(kernel.name, partial(_of_kernel, suite, kernel), index, True))
    return found + [Check(name, suite) for name, suite in operator_suites.items()]


def _of_kernel(
    suite: Callable[[Rng, KernelInfo], Iterator[Case]], kernel: KernelInfo, rng: Rng
) -> Iterator[Case]:
    return suite(rng, kernel)


def run_check(guest: GuestBackend, check: Check, seed: int, only: int | None = None) -> Outcome:
    """`only` is the number of one case."""
    start, count, failure, failed = time.perf_counter(), 0, "", 0
    reaching = interruptions = 0  # cases that called the kernel, and signals inside it
    prepare(guest, check)
    with using(guest):
        for number, case in check.numbered_cases(seed, only):
            count += 1
            try:
                calls = guest.process().status()["pinned_calls"]
                attempts = (attempt(guest, case, number, front) for front in placements(case))
                problem = next(filter(None, attempts), "")
                if not problem and guest.process().status()["pinned_calls"] > calls:
                    is_due = reaching % _INTERRUPT_EVERY == 0 or not interruptions
                    if is_due and not case.is_large:
                        problem = _under_the_timer(guest, check, case)
                        interruptions = guest.process().status()["interruptions"]
                    reaching += 1
            except TargetError as error:  # freeing what the case had made
                problem = str(error)
            if problem:
                failure, failed = f"{case.description}: {problem}", number
                guest.close()  # its memory may be damaged, so the next check gets a new one
                break
    if not failure and only is None and not (reaching if check.is_kernel else count):
        failure = UNREACHED
    seconds = time.perf_counter() - start
    return Outcome(check.name, check.is_kernel, count, seconds, failure, interruptions, failed)


def prepare(guest: GuestBackend, check: Check) -> None:
    guest.threads, guest.timeout = 1, guest.timeout or _TIMEOUT_SECONDS
    call = guest.call()  # a restart changes guest.target
    index = _UNPINNED if check.kernel_index is None else check.kernel_index
    call.run("qk_pin_kernel", guest.target, index)


def placements(case: Case) -> list[bool]:
    """Whether its buffers touch their front guards, in each of its runs."""
    return [False] if case.is_large else [False, True]


def attempt(guest: GuestBackend, case: Case, number: int, touch_front_guard: bool) -> str:
    """What went wrong, if anything."""
    timeout = guest.timeout or _TIMEOUT_SECONDS
    guest.touch_front_guard, guest.poison = touch_front_guard, 2 * number + touch_front_guard
    guest.timeout = timeout * (_PATIENCE_WITH_LARGE_CASES if case.is_large else 1)
    problem = _problem_of(case)
    guest.timeout = timeout
    return problem


def _under_the_timer(guest: GuestBackend, check: Check, case: Case) -> str:
    def looped(repeats: int, signals: bool) -> str:
        generation = guest.generation
        guest.call().run("qk_interrupt_kernel", _INTERRUPTED_CALLS, repeats, signals)
        problem = _problem_of(case)
        guest.call().run("qk_interrupt_kernel", 0, 0, 0)
        if guest.generation != generation:
            prepare(guest, check)
        return problem

    problem = looped(_REPEATS, True)
    if problem and looped(_REPEATS, False):  # it adds to its output, so a call cannot be repeated
        problem = looped(1, True)
    if not problem or "misaligned" in problem:
        return problem
    return f"it keeps data below the stack pointer: under a timer signal, {problem}"


def _problem_of(case: Case) -> str:
    try:
        return first_difference(case.run(), case.expected)
    except (TargetError, ValueError, MemoryError) as error:
        return str(error)
