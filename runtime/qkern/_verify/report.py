"""The result of verifying a target, and its JUnit form."""

from __future__ import annotations

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from xml.etree import ElementTree

from .._backends.guest import GuestBackend
from .._backends.runners import runner_for
from .._build.cache import guest_program
from .._build.targets import Target
from .._build.toolchain import Sources
from .._errors import TargetError
from .case import Case, OperatorSuite, Rng
from .explain import Explainer
from .own_kernels import OwnSuite, own_cases
from .runner import Check, Outcome, checks, run_check
from .singles import packer_cases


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


@dataclass(frozen=True)
class Request:
    """What to verify, on any target."""

    sources: Sources
    seed: int = 0
    only: Callable[[str], bool] = lambda name: True
    case: int | None = None  # the number of the only one to run
    own: Mapping[str, OwnSuite] = field(default_factory=dict)  # by role

    def checks(self, guest: GuestBackend) -> list[Check]:
        """A single kernel's has the library's cases, if it is one of qkern's, and then its own."""
        found = {check.name: check for check in checks(guest)}
        singles = (
            {k.name: k for k in self.sources.singles.kernels()} if self.sources.singles else {}
        )
        for name, kernel in singles.items():
            if kernel.target != guest.name:
                continue
            if kernel.role in self.own:
                found[name] = Check(
                    name,
                    partial(own_cases, kernel=kernel, suite=self.own[kernel.role]),
                    is_kernel=True,
                )
            elif name in found:
                more = partial(packer_cases, kernel=kernel, folder=singles)
                found[name] = replace(found[name], cases=partial(_in_turn, found[name].cases, more))
        return [check for check in found.values() if self.only(check.name)]

    def without_references(self, target: str) -> list[str]:
        singles = self.sources.singles.kernels(target) if self.sources.singles else []
        return [
            k.name for k in singles if k.is_own and k.role not in self.own and self.only(k.name)
        ]


def _in_turn(first: OperatorSuite, second: OperatorSuite, rng: Rng) -> Iterator[Case]:
    yield from first(rng)
    yield from second(rng)


def verify_target(
    target: Target, request: Request, progress: Callable[[str], None] = lambda name: None
) -> Report:
    report = Report(target.name)
    try:
        runner = runner_for(target)
        report.how = runner.description
        with closing(runner.guest(request.sources)) as guest:
            for check in request.checks(guest):
                progress(f"{target.name}: {check.name}")
                outcome = _explained(guest, request, check)
                report.outcomes += [outcome] if outcome.cases or outcome.failure else []
    except TargetError as error:
        report.obstacle = str(error)
    if unchecked := request.without_references(target.name):
        report.obstacle = report.obstacle or (
            f"{unchecked[0]} is your own; name the file that has its reference with --with"
        )
    return report


def _explained(guest: GuestBackend, request: Request, check: Check) -> Outcome:
    outcome = run_check(guest, check, request.seed, request.case)
    if not outcome.case:
        return outcome
    ((number, case),) = check.numbered_cases(request.seed, outcome.case)
    return replace(outcome, details=Explainer(guest, request.sources).explain(check, case, number))


def verify_targets(
    targets: Sequence[Target], request: Request, progress: Callable[[str], None]
) -> list[Report]:
    """A process for each core. They find their guests built, so that nothing is compiled twice."""
    workers = min(len(targets), os.cpu_count() or 1) if sys.platform == "linux" else 1
    if workers == 1:
        return [verify_target(target, request, progress) for target in targets]
    for target in {target.architecture: target for target in targets}.values():
        progress(f"building for {target.architecture}")
        with suppress(TargetError):  # the target's own report will say so
            runner_for(target)
            guest_program(target, request.sources)
    futures: dict[str, Future[Report]] = {}
    with ProcessPoolExecutor(
        workers, multiprocessing.get_context("fork"), _start_worker, (request,)
    ) as pool:
        # None waits in the pool's queue, so that Ctrl-C stops them all.
        waiting = sorted(targets, key=lambda target: "vnni" in target.name)  # the slowest first
        while (running := [name for name in futures if not futures[name].done()]) or waiting:
            if waiting and len(running) < workers:
                target = waiting.pop()
                futures[target.name] = pool.submit(_verify_in_worker, target)
            else:
                done = len(futures) - len(running)
                progress(f"{done} of {len(targets)} done; verifying {', '.join(running)}")
                wait([futures[name] for name in running], return_when=FIRST_COMPLETED)
    return [futures[target.name].result() for target in targets]


_inherited: list[Request] = []  # a user's functions cannot be pickled, so a worker forks with them


def _verify_in_worker(target: Target) -> Report:
    return verify_target(target, _inherited[0])


def _start_worker(request: Request) -> None:
    _inherited.append(request)

    def watch() -> None:
        """A worker would otherwise outlive a parent that was killed, and keep its guest running."""
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def junit(reports: Sequence[Report], replay: Callable[[str, Outcome], str]) -> bytes:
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
                message = "\n".join([outcome.failure, *outcome.details])
                failure = ElementTree.SubElement(case, "failure", message=message)
                failure.text = replay(report.target, outcome)
        if report.obstacle:
            case = ElementTree.SubElement(suite, "testcase", classname=report.target, name="run")
            ElementTree.SubElement(case, "error", message=report.obstacle)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
