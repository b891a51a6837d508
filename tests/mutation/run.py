"""Damages kernels at random, and lists the damage that `qkern verify` does not notice.

    python -m tests.mutation.run --count 500

A mutant depends only on the seed, its number and the kernels, so `--first N --count 1` replays it.
"""

import random
import shutil
import tempfile
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import click

from qkern._build import compile_cached, guest_program
from qkern._errors import TargetError
from qkern._guest_glue import table_kernels
from qkern._runners import runner_for
from qkern._targets import TARGETS
from qkern._toolchain import Sources
from qkern._verify.runner import UNREACHED, checks, run_check

from .damage import KINDS, damaged

HANG_SECONDS = 1
WANTED = 0.95
BUNDLED = Sources.bundled()


@dataclass(frozen=True)
class Mutant:
    number: int
    file: Path
    role: str
    kind: str
    line: int
    new: str
    failure: str = ""  # empty if it survived

    def text(self):
        lines = self.file.read_text().splitlines()
        lines[self.line] = f"    {self.new}"
        return "\n".join(lines) + "\n"

    def __str__(self):
        old = " ".join(self.file.read_text().splitlines()[self.line].split())
        return f"{self.number}: {self.file.name}:{self.line + 1}: {old} => {self.new or 'dropped'}"


class Bench:
    """A copy of generated/ in which one kernel at a time is damaged."""

    def __init__(self, folder, pattern="*"):
        self.sources = Sources(folder / "generated", BUNDLED.include, BUNDLED.src)
        shutil.copytree(BUNDLED.generated, self.sources.generated)
        roles = table_kernels(BUNDLED, "*-*")
        self.by_role = defaultdict(list)
        for file in sorted(BUNDLED.generated.glob(f"*/{pattern}.S")):
            self.by_role[roles[file.stem].removeprefix("QK_").lower()].append(file)
        self._undamaged = {}  # a guest for each target

    def trial(self, seed, number):
        """Every role is as likely as any other. Damage must assemble, and change the code."""
        rng = random.Random(f"{seed}/{number}")
        role = rng.choice(sorted(self.by_role))
        file = rng.choice(self.by_role[role])
        copy = self.sources.generated / file.parent.name / file.name
        original = self._object(copy)
        try:
            kind = rng.choice(sorted(KINDS))
            while True:
                mutant = Mutant(number, file, role, kind, *damaged(rng, file, kind))
                copy.write_text(mutant.text())
                if self._object(copy) not in (None, original):
                    break
            return replace(mutant, failure=self._failure(file))
        finally:
            shutil.copyfile(file, copy)

    def _object(self, file):
        compiler = TARGETS[file.parent.name].compiler()
        try:
            return compile_cached(compiler, [], self.sources, [file])[0].read_bytes()
        except TargetError:
            return None

    def _failure(self, file):
        name = file.parent.name
        runner = runner_for(TARGETS[name])
        if name not in self._undamaged:
            guest = runner.guest(BUNDLED)
            self._undamaged[name] = guest, {check.name: check for check in checks(guest)}
        undamaged, check = self._undamaged[name][0], self._undamaged[name][1][file.stem]
        program = guest_program(runner.target, self.sources)
        with closing(runner.start(program)) as guest:
            guest.timeout = HANG_SECONDS
            outcome = run_check(guest, check, seed=0)
        program.unlink()  # spare the cache
        if outcome.failure:  # it counts only if the undamaged kernel gets as far
            control = replace(check, cases=lambda rng: islice(check.cases(rng), outcome.cases))
            problem = run_check(undamaged, control, seed=0).failure
            assert problem in ("", UNREACHED) and problem != outcome.failure, (file.name, problem)
        return outcome.failure


@click.command(help=__doc__)
@click.option("--count", type=click.IntRange(1), default=500, show_default=True)
@click.option("--first", type=click.IntRange(0), default=0, help="The first mutant's number.")
@click.option("--seed", type=int, default=0)
@click.option("--only", metavar="PATTERN", default="*", help="Only matching kernels.")
def main(count, first, seed, only):
    mutants = []
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), only)
        if not bench.by_role:
            raise click.UsageError(f"no kernel matches {only!r}")
        for number in range(first, first + count):
            mutants.append(mutant := bench.trial(seed, number))
            if not mutant.failure:
                click.echo(f"survived {mutant}")
    for group in (lambda m: m.file.parent.name, lambda m: m.role, lambda m: m.kind):
        caught = Counter(group(mutant) for mutant in mutants if mutant.failure)
        totals = sorted(Counter(map(group, mutants)).items())
        click.echo(", ".join(f"{name} {caught[name]}/{total}" for name, total in totals))
    click.echo(f"caught {caught.total()} of {count} ({caught.total() / count:.1%})")
    raise SystemExit(caught.total() < WANTED * count)


if __name__ == "__main__":
    main()
