"""A race between contenders, and what it leaves to report."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import numpy as np

from qkern._backends.backend import Array
from qkern.cli._timing import Timed, interleave

OURS = "qkern"
# Libraries round a scale or a tie differently, which moves a few codes by one step. A sum that
# saturated moves some by more, or many by one.
_ROUNDING_SHARE = 0.002


@dataclass(frozen=True)
class Contender:
    timed: Timed
    expected: Array
    codes: Callable[[Any], Array] = np.asarray  # from what its call returns
    rounds_freely: bool = False  # then any number of codes may be one step off
    notes: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Result:
    seconds: float  # of the fastest call
    median_ratio: float  # its time over the first contender's, round by round
    exact: bool
    differing: float  # the share of its codes that are not the reference's
    wrong: float  # the share that are more than one step away


@dataclass
class Row:
    name: str
    results: dict[str, Result]
    rounds: int
    macs: int = 0
    notes: dict[str, Any] = field(default_factory=dict)

    def speedup(self, exact_only: bool = False) -> float | None:
        """Ours over the fastest peer's speed."""
        peers = [result for name, result in self.results.items() if name != OURS]
        times = [peer.seconds for peer in peers if peer.exact or not exact_only]
        return min(times) / self.results[OURS].seconds if times else None

    def ratio(self, slow: str, fast: str = OURS) -> float | None:
        if slow not in self.results or fast not in self.results:
            return None
        return self.results[slow].seconds / self.results[fast].seconds


def race(name: str, contenders: Mapping[str, Contender], seconds: float, macs: int = 0) -> Row:
    """Check each contender's output, and then time them in turns."""
    verdicts = [_check(contender) for contender in contenders.values()]
    rounds = interleave([contender.timed for contender in contenders.values()], seconds)
    results = {
        who: Result(min(times), median(np.divide(times, rounds[0]).tolist()), *verdict)
        for who, times, verdict in zip(contenders, rounds, verdicts, strict=True)
    }
    return Row(name, results, len(rounds[0]), macs, dict(next(iter(contenders.values())).notes))


def _check(contender: Contender) -> tuple[bool, float, float]:
    contender.timed.prepare()
    codes = contender.codes(contender.timed.call())
    if codes.shape != contender.expected.shape:
        raise ValueError(f"a contender gave {codes.shape}, not {contender.expected.shape}")
    steps = np.abs(codes.astype(np.int64) - contender.expected)
    differing, wrong = float((steps > 0).mean()), float((steps > 1).mean())
    exact = not wrong and (contender.rounds_freely or differing <= _ROUNDING_SHARE)
    return exact, differing, wrong
