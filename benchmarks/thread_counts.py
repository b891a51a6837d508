"""Contenders with different numbers of threads, timed in turns in one process."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import qkern
from qkern.cli._timing import Timed, interleave, on_one_cpu

Calls = Mapping[int, Mapping[str, Callable[[], object]]]  # by threads, and by whose
Times = dict[int, dict[str, float]]  # the same

_THREADS = Path("/proc/self/task")
_USUAL_SPIN_SECONDS = 0.1  # no pool that is timed here spins for longer
_PATIENCE_SECONDS = 10


def fastest(calls: Calls, seconds: float, cpu: int | None = None) -> Times:
    """The seconds of each one's fastest call. Those with one thread all run on one CPU."""
    everywhere = _affinity()
    with on_one_cpu(cpu):
        one = _affinity()

        def prepare(threads: int, call: Callable[[], object]) -> None:
            if max(calls) > 1:
                wait_for_idle_threads()
            if everywhere:  # a pool that starts its threads now gives them this thread's CPUs
                os.sched_setaffinity(0, one if threads == 1 else everywhere)
            qkern.set_num_threads(threads)
            call()  # to wake its threads and fill the caches

        turns = {
            (threads, who): Timed(call, partial(prepare, threads, call))
            for threads, group in calls.items()
            for who, call in group.items()
        }
        rounds = dict(zip(turns, interleave([*turns.values()], seconds), strict=True))
    return {n: {who: min(rounds[n, who]) for who in group} for n, group in calls.items()}


def gain(times: Times, who: str, threads: int = 2) -> float | None:
    """How many times as fast it is with these threads as with one."""
    one, many = (times.get(count, {}).get(who) for count in (1, threads))
    return one / many if one and many else None


def wait_for_idle_threads() -> None:
    """A pool's threads spin for a while after their work, on CPUs that the next contender needs."""
    if not _THREADS.exists():
        time.sleep(_USUAL_SPIN_SECONDS)
        return
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while _another_thread_runs():
        if time.monotonic() > deadline:
            raise OSError("an idle thread keeps spinning, so no time would be fair")
        time.sleep(1e-3)


def _another_thread_runs() -> bool:
    for thread in _THREADS.iterdir():
        with suppress(OSError):  # it has ended
            state = (thread / "stat").read_text().rpartition(")")[2].split()[0]
            if state == "R" and int(thread.name) != threading.get_native_id():
                return True
    return False


def _affinity() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()
