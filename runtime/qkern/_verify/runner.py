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
    kernel_index: int | None = None


@dataclass(frozen=True)
class Outcome:
    name: str
    is_kernel: bool
    cases: int
    seconds: float
    failure: str  # empty if it passed
    interruptions: int = 0  # timer signals that arrived inside the kernel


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
        found.append(Check(kernel.name, partial(_of_kernel, suite, kernel), index))
    return found + [Check(name, suite) for name, suite in operator_suites.items()]


def _of_kernel(
    suite: Callable[[Rng, KernelInfo], Iterator[Case]], kernel: KernelInfo, rng: Rng
) -> Iterator[Case]:
    return suite(rng, kernel)


def run_check(guest: GuestBackend, check: Check, seed: int) -> Outcome:
    """The cases depend only on the seed and the name, so any one check can be replayed alone."""
    start, count, failure = time.perf_counter(), 0, ""
    guest.threads, guest.timeout = 1, guest.timeout or _TIMEOUT_SECONDS
    is_kernel = check.kernel_index is not None
    reaching = interruptions = 0  # cases that called the kernel, and signals inside it
    _pin(guest, check)
    with using(guest):
        for case in check.cases(np.random.default_rng([seed, zlib.crc32(check.name.encode())])):
            count += 1
            try:
                calls = guest.process().status()["pinned_calls"]
                problem = _once(guest, case) if case.is_large else _against_both_guards(guest, case)
                if not problem and guest.process().status()["pinned_calls"] > calls:
                    is_due = reaching % _INTERRUPT_EVERY == 0 or not interruptions
                    if is_due and not case.is_large:
                        problem = _under_the_timer(guest, check, case)
                        interruptions = guest.process().status()["interruptions"]
                    reaching += 1
            except TargetError as error:  # freeing what the case had made
                problem = str(error)
            if problem:
                failure = f"{case.description}: {problem}"
                guest.close()  # its memory may be damaged, so the next check gets a new one
                break
    if not failure and not (reaching if is_kernel else count):
        failure = UNREACHED
    seconds = time.perf_counter() - start
    return Outcome(check.name, is_kernel, count, seconds, failure, interruptions)


def _pin(guest: GuestBackend, check: Check) -> None:
    call = guest.call()  # a restart changes guest.target
    index = _UNPINNED if check.kernel_index is None else check.kernel_index
    call.run("qk_pin_kernel", guest.target, index)


def _once(guest: GuestBackend, case: Case) -> str:
    timeout = guest.timeout or _TIMEOUT_SECONDS
    guest.touch_front_guard, guest.timeout = False, timeout * _PATIENCE_WITH_LARGE_CASES
    problem = _attempt(case)
    guest.timeout = timeout
    return problem


def _against_both_guards(guest: GuestBackend, case: Case) -> str:
    for touch_front_guard in (False, True):
        guest.touch_front_guard = touch_front_guard
        if problem := _attempt(case):
            return problem
    return ""


def _under_the_timer(guest: GuestBackend, check: Check, case: Case) -> str:
    def looped(repeats: int, signals: bool) -> str:
        generation = guest.generation
        guest.call().run("qk_interrupt_kernel", _INTERRUPTED_CALLS, repeats, signals)
        problem = _attempt(case)
        guest.call().run("qk_interrupt_kernel", 0, 0, 0)
        if guest.generation != generation:
            _pin(guest, check)
        return problem

    problem = looped(_REPEATS, True)
    if problem and looped(_REPEATS, False):  # it adds to its output, so a call cannot be repeated
        problem = looped(1, True)
    if not problem or "misaligned" in problem:
        return problem
    return f"it keeps data below the stack pointer: under a timer signal, {problem}"


def _attempt(case: Case) -> str:
    try:
        return first_difference(case.run(), case.expected)
    except (TargetError, ValueError, MemoryError) as error:
        return str(error)
