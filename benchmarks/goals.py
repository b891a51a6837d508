"""The speed that qkern aims for, judged on whichever rows were measured."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from .hold import AVX2
from .results import OURS, Row
from .sections import TWO_THREADS
from .thread_counts import Times, gain

Rows = Mapping[str, Sequence[Row]]

_LAYER_SECTIONS = ("layers", "others", "trained")
_SECOND_THREAD_GAIN = 1.75
_NO_SLOWER = 0.97  # two timings of the same code differ by a few percent
_OPERATOR_GOALS = {
    "hardswish": 1.5,
    "sigmoid": 1.5,
    "add": 1.0,
    "max pool": 1.0,
    "max pool with indices": 1.5,
    "constant pad": 10.0,
    "quantize": 1.0,
}


@dataclass(frozen=True)
class Goal:
    name: str
    value: float
    limit: float
    at_most: bool
    met: bool


def goal(
    name: str,
    values: Iterable[float | None],
    limit: float,
    summary: Callable[[list[float]], float] = geometric_mean,
) -> Iterator[Goal]:
    """Nothing if nothing was measured. A goal for the largest value is an upper limit."""
    if known := [value for value in values if value is not None]:
        value, at_most = summary(known), summary is max
        yield Goal(name, value, limit, at_most, value <= limit if at_most else value >= limit)


def second_thread(name: str, times: Times) -> Iterator[Goal]:
    """For a large model. No more is asked than the best peer gains on this machine."""
    peers = [ratio for who in times.get(1, ()) if who != OURS and (ratio := gain(times, who))]
    limit = min(_SECOND_THREAD_GAIN, max(peers, default=_SECOND_THREAD_GAIN))
    return goal(f"{name}: gain from a second thread", [gain(times, OURS)], limit)


def none_slowed(models: Iterable[Times]) -> Iterator[Goal]:
    gains = [gain(times, OURS) for times in models]
    return goal("worst gain from a second thread", gains, _NO_SLOWER, min)


def goals(rows: Rows, target: str) -> Iterator[Goal]:
    return _avx2_goals(rows) if target == AVX2 else _lead(rows, 1.0)


def _lead(rows: Rows, limit: float) -> Iterator[Goal]:
    for section in _LAYER_SECTIONS:
        ratios = map(Row.speedup, rows.get(section, []))
        yield from goal(f"{section}: mean over the fastest peer", ratios, limit)


def _avx2_goals(rows: Rows) -> Iterator[Goal]:
    yield from _lead(rows, 1.1)
    for section in _LAYER_SECTIONS:
        exact = [row.speedup(exact_only=True) for row in rows.get(section, [])]
        yield from goal(f"{section}: mean over the fastest exact peer", exact, 1.3)
        yield from goal(f"{section}: worst over the fastest exact peer", exact, 0.9, min)

    real = map(Row.speedup, rows.get("real", []))
    yield from goal("real: mean over the fastest peer", real, 1.15)
    uniform = [*rows.get("layers", []), *rows.get("others", [])]
    pointwise = [row.speedup() for row in uniform if row.name.startswith(("1x1", "linear"))]
    yield from goal("uniform 1x1 and linear: mean over the fastest peer", pointwise, 1.0)

    dense = [row for row in rows.get("layers", []) if "depthwise" not in row.name]
    for peer, limit in (("ort-exact", 1.0), ("qnnpack", 3.0)):
        ratios = [row.ratio(peer) for row in dense]
        yield from goal(f"layers, less depthwise: mean over {peer}", ratios, limit)
    for section in ("zero-points", "worst-case"):
        ratios = [row.ratio("ort-exact") for row in rows.get(section, [])]
        yield from goal(f"{section}: mean over ort-exact", ratios, 1.0)
    for row in rows.get("operators", []):
        name = f"{row.name}: over PyTorch's fastest engine"
        yield from goal(name, [row.speedup()], _OPERATOR_GOALS[row.name])

    ratios = [
        row.ratio(peer) for row in rows.get("tiny", []) for peer in ("ort-exact", "ort-default")
    ]
    yield from goal("tiny: worst over ONNX Runtime", ratios, 1.0, min)
    gains = [row.ratio(OURS, OURS + TWO_THREADS) for row in rows.get("threads", [])]
    yield from goal("threads: worst gain from a second", gains, 1.8, min)
    notes = [row.notes for row in rows.get("scaling", [])]
    yield from goal("scaling: worst cost of ten times", [n["cost"] for n in notes], 11, max)
    shares = [n["scratch"] / n["scratch_limit"] for n in notes if n["scratch"] is not None]
    yield from goal("scaling: most scratch, over input + output + 4 MB", shares, 1, max)
