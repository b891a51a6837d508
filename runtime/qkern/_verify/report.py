"""The result of verifying a target, and its JUnit form."""

from __future__ import annotations

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from xml.etree import ElementTree

from .._backends.runners import runner_for
from .._build.cache import guest_program
from .._build.targets import Target
from .._build.toolchain import Sources
from .._errors import TargetError
from .runner import Outcome, checks, run_check


@dataclass
class Report:
    target: str
    how: str = ""
    outcomes: list[Outcome] = field(default_factory=list)
    obstacle: str = ""  # why it could not be run

    @property
    def failures(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.failure]

    @property
    def verdict(self) -> str:
        return "FAILED" if self.failures else "NOT VERIFIED" if self.obstacle else "passed"


def verify_target(
    target: Target,
    sources: Sources,
    seed: int = 0,
    only: Callable[[str], bool] = lambda name: True,
    progress: Callable[[str], None] = lambda name: None,
) -> Report:
    report = Report(target.name)
    try:
        runner = runner_for(target)
        report.how = runner.description
        guest = runner.guest(sources)
        try:
            for check in checks(guest):
                if only(check.name):
                    progress(f"{target.name}: {check.name}")
                    report.outcomes.append(run_check(guest, check, seed))
        finally:
            guest.close()
    except TargetError as error:
        report.obstacle = str(error)
    return report


def verify_targets(
    targets: Sequence[Target],
    sources: Sources,
    seed: int,
    pattern: str,
    progress: Callable[[str], None],
) -> list[Report]:
    """A process for each core. They find their guests built, so that nothing is compiled twice."""
    only = partial(_matches, pattern)
    workers = min(len(targets), os.cpu_count() or 1) if sys.platform == "linux" else 1
    if workers == 1:
        return [verify_target(target, sources, seed, only, progress) for target in targets]
    for target in {target.architecture: target for target in targets}.values():
        progress(f"building for {target.architecture}")
        with suppress(TargetError):  # the target's own report will say so
            runner_for(target)
            guest_program(target, sources)
    futures: dict[str, Future[Report]] = {}
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _follow_parent) as pool:
        # None waits in the pool's queue, so that Ctrl-C stops them all.
        waiting = sorted(targets, key=lambda target: "vnni" in target.name)  # the slowest first
        while (running := [name for name in futures if not futures[name].done()]) or waiting:
            if waiting and len(running) < workers:
                target = waiting.pop()
                futures[target.name] = pool.submit(verify_target, target, sources, seed, only)
            else:
                done = len(futures) - len(running)
                progress(f"{done} of {len(targets)} done; verifying {', '.join(running)}")
                wait([futures[name] for name in running], return_when=FIRST_COMPLETED)
    return [futures[target.name].result() for target in targets]


def _follow_parent() -> None:
    """A worker would otherwise outlive a parent that was killed, and keep its guest running."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _matches(pattern: str, name: str) -> bool:
    return fnmatchcase(name.lower(), pattern.lower())


def junit(reports: Sequence[Report], replay: Callable[[str, str], str]) -> bytes:
    """A target that could not be run is an error, never a skip."""
    root = ElementTree.Element("testsuites", name="qkern verify")
    for report in reports:
        errors = int(bool(report.obstacle))
        counts = {"tests": len(report.outcomes) + errors, "failures": len(report.failures)}
        suite = ElementTree.SubElement(root, "testsuite", name=report.target, errors=str(errors))
        suite.attrib |= {name: str(count) for name, count in counts.items()}
        for outcome in report.outcomes:
            names = {"classname": report.target, "name": outcome.name}
            case = ElementTree.SubElement(suite, "testcase", names, time=f"{outcome.seconds:.3f}")
            if outcome.failure:
                failure = ElementTree.SubElement(case, "failure", message=outcome.failure)
                failure.text = replay(report.target, outcome.name)
        if report.obstacle:
            case = ElementTree.SubElement(suite, "testcase", classname=report.target, name="run")
            ElementTree.SubElement(case, "error", message=report.obstacle)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
