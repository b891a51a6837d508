"""Runs the suites on one target, always in a guest process, so that a crash is only a failure."""

from __future__ import annotations

import itertools
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from .._context import using
from .._errors import TargetError
from .._guest import GuestBackend
from . import suites
from .case import Case, KernelInfo, Rng, first_difference

_TIMEOUT_SECONDS = 10
_UNPINNED = 0xFFFF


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
    index = _UNPINNED if check.kernel_index is None else check.kernel_index
    guest.call().run("qk_pin_kernel", guest.target, index)
    with using(guest):
        for case in check.cases(np.random.default_rng([seed, zlib.crc32(check.name.encode())])):
            count += 1
            if problem := _run_case(guest, case):
                failure = f"{case.description}: {problem}"
                break
    if not failure and (not count or (is_kernel and not guest.process().status()["pinned_calls"])):
        failure = "no case reached it"
    return Outcome(check.name, is_kernel, count, time.perf_counter() - start, failure)


def _run_case(guest: GuestBackend, case: Case) -> str:
    for touch_front_guard in (False, True):
        guest.touch_front_guard = touch_front_guard
        try:
            if problem := first_difference(case.run(), case.expected):
                return problem
        except (TargetError, ValueError, MemoryError) as error:
            return str(error)
    return ""
