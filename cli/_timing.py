"""Timing on a machine whose speed drifts: take turns, and keep each contender's fastest call."""

from __future__ import annotations

import gc
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter

_TURN_SECONDS = 2e-3  # long enough to warm the caches again, and short beside any drift
_FEWEST_ROUNDS = 2


@dataclass(frozen=True)
class Timed:
    call: Callable[[], object]
    prepare: Callable[[], object] = lambda: None  # before each turn, off the clock


def interleave(contenders: Sequence[Timed], seconds: float) -> list[list[float]]:
    """For each contender, the time of its fastest call in each round."""
    rounds: list[list[float]] = [[] for _ in contenders]
    turns = list(zip(contenders, rounds, strict=True))
    deadline = perf_counter() + seconds
    gc.disable()
    try:
        while len(rounds[0]) < _FEWEST_ROUNDS or perf_counter() < deadline:
            for contender, times in turns:
                times.append(_take_turn(contender))
            turns.append(turns.pop(0))
    finally:
        gc.enable()
    return rounds


def _take_turn(contender: Timed) -> float:
    contender.prepare()
    call, fastest = contender.call, math.inf
    now = perf_counter()
    end = now + _TURN_SECONDS
    while now < end:
        start = perf_counter()
        call()
        now = perf_counter()
        fastest = min(fastest, now - start)
    return fastest


@contextmanager
def on_one_cpu(cpu: int | None = None) -> Iterator[None]:
    """Keep this thread on one CPU, where the system allows it: CPUs can differ in speed."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    allowed = os.sched_getaffinity(0)
    if cpu is not None and cpu not in allowed:
        raise ValueError(f"cpu is {cpu}; it must be one of {sorted(allowed)}")
    os.sched_setaffinity(0, {max(allowed) if cpu is None else cpu})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)
