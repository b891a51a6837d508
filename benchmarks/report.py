"""The results as Markdown tables and as a chart."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

from .goals import Goal
from .results import OURS, Result, Row
from .sections import TWO_THREADS

LEGEND = (
    "Figures are of the fastest call. * marks a contender whose output was not exact. "
    "`x exact` and `x any` are qkern's speed over the fastest exact peer's, and over any peer's."
)
_IN_MICROSECONDS = ("operators", "tiny", "scaling")


def markdown(lines: Sequence[dict[str, str]]) -> str:
    """Aligned, so that it reads well on a terminal too."""
    headings = list(dict.fromkeys(key for line in lines for key in line))
    columns: list[list[str]] = []
    for heading in headings:
        cells = [heading, *(line.get(heading, "") for line in lines)]
        width = max(3, *map(len, cells))
        numeric = all(not cell or cell[0].isdigit() for cell in cells[1:]) and bool(columns)
        cells = [cell.rjust(width) if numeric else cell.ljust(width) for cell in cells]
        columns.append([cells[0], "-" * (width - 1) + ":-"[not numeric], *cells[1:]])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True))


def section_table(section: str, rows: Sequence[Row], peak: float | None) -> str:
    lines = [_line(section, row, peak) for row in rows]
    if len(rows) > 1 and "x any" in lines[0] and section not in _IN_MICROSECONDS:
        lines.append({"GMAC/s": "geometric mean"})
        for heading, exact_only in (("x exact", True), ("x any", False)):
            if ratios := [ratio for row in rows if (ratio := row.speedup(exact_only))]:
                lines[-1][heading] = f"{geometric_mean(ratios):.2f}"
    return markdown(lines)


def _line(section: str, row: Row, peak: float | None) -> dict[str, str]:
    as_time = section in _IN_MICROSECONDS

    def figure(result: Result) -> str:
        value = result.seconds * 1e6 if as_time else row.macs / result.seconds / 1e9
        return f"{value:.1f}" + "*" * (not result.exact)

    line = {"us" if as_time else "GMAC/s": row.name}
    line |= {name: figure(result) for name, result in row.results.items()}
    if section == "scaling":
        line["cost of 10x"] = f"{row.notes['cost']:.1f}"
        for heading, key in (("scratch, MB", "scratch"), ("limit, MB", "scratch_limit")):
            line[heading] = "" if row.notes[key] is None else f"{row.notes[key] / 2**20:.2f}"
        return line
    if section == "threads":
        ratios = {f"{name} gain": row.ratio(name, name + TWO_THREADS) for name in row.results}
    else:
        ratios = {"x exact": row.speedup(exact_only=True), "x any": row.speedup()}
    line |= {heading: f"{ratio:.2f}" for heading, ratio in ratios.items() if ratio}
    if peak and not as_time:
        line["of peak"] = f"{row.macs / row.results[OURS].seconds / 1e9 / peak:.0%}"
    return line | row.notes


def goal_table(goals: Sequence[Goal]) -> str:
    return markdown(
        [
            {
                "goal": goal.name,
                "wanted": f"at {'most' if goal.at_most else 'least'} {goal.limit:.3g}",
                "measured": f"{goal.value:.2f}",
                "met": "yes" if goal.met else "NO",
            }
            for goal in goals
        ]
    )


def chart(rows: Sequence[Row], title: str, path: Path) -> None:
    """A bar for qkern on each layer, with a mark for each peer: hollow if it was inexact."""
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    def speed(row: Row, name: str) -> float:
        return row.macs / row.results[name].seconds / 1e9

    figure = Figure(figsize=(9, 1.8 + 0.32 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([r.name for r in rows], [speed(r, OURS) for r in rows], 0.7, color="#a9cdf0")
    handles = {OURS: bars}
    peers = dict.fromkeys(name for row in rows for name in row.results if name != OURS)
    for number, (peer, marker) in enumerate(zip(peers, "osD^vP", strict=False), 1):
        style = {"marker": marker, "color": f"C{number}", "linestyle": ""}
        handles[peer] = Line2D([], [], **style)
        for place, row in enumerate(rows):
            if peer in row.results:
                fill = "full" if row.results[peer].exact else "none"
                axes.plot(speed(row, peer), place, fillstyle=fill, **style)
    axes.set(title=title, ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlabel("GMAC/s on one thread. A hollow mark gave wrong results.")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="x", alpha=0.3)
    axes.set_axisbelow(True)
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=7, frameon=False)
    figure.savefig(path, dpi=120)
