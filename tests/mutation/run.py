"""Damages kernels at random, and lists the damage that `qkern verify` does not notice.

    python -m tests.mutation.run --count 500
    python -m tests.mutation.run --every rounding --only '*_aarch64_neon'

A mutant depends only on the seed, its number and the kernels, so `--first N --count 1` replays it.
"""

import random
import shutil
import tempfile
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import click

from qkern._backends.runners import runner_for
from qkern._build.cache import compile_cached, guest_program
from qkern._build.manifest import read_kernels
from qkern._build.targets import TARGETS
from qkern._build.toolchain import Sources
from qkern._errors import TargetError
from qkern._verify.runner import UNREACHED, checks, run_check

from .damage import KINDS, LISTED, applies, damaged

HANG_SECONDS = 1
WANTED = 0.97
MOST_DRAWS = 100
BUNDLED = Sources.bundled()
ROLES = {kernel.name: kernel.role for kernel in read_kernels(BUNDLED.generated, "*-*")}


@dataclass(frozen=True)
class Mutant:
    number: int
    file: Path
    kind: str
    line: int
    new: str
    failure: str = ""  # empty if it survived

    @property
    def role(self):
        return ROLES[self.file.stem]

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
        self.files = sorted(BUNDLED.generated.glob(f"*/{pattern}.S"))
        self._undamaged = {}  # a guest for each target
        self._sound_cases = Counter()  # how many each undamaged kernel is known to get through

    def trial(self, seed, number):
        """Every kind is as likely as any other, and so is every role that it applies to."""
        rng = random.Random(f"{seed}/{number}")
        kind = rng.choice([k for k in KINDS if any(applies(file, k) for file in self.files)])
        files = [file for file in self.files if applies(file, kind)]
        role = rng.choice(sorted({ROLES[file.stem] for file in files}))
        file = rng.choice([file for file in files if ROLES[file.stem] == role])
        for _ in range(MOST_DRAWS):
            if mutant := self.tried(Mutant(number, file, kind, *damaged(rng, file, kind))):
                return mutant
        raise AssertionError(f"no {kind} damage to {file.name} assembles")

    def every(self, kind):
        """The least damage of a listed kind, at each of its places."""
        places = ((file, *place) for file in self.files for place in LISTED[kind](file).items())
        for number, (file, line, (new, *_)) in enumerate(places):
            mutant = self.tried(Mutant(number, file, kind, line, new))
            assert mutant, f"{file.name}: {new} does not assemble"
            yield mutant

    def tried(self, mutant):
        """With its failure; or None, unless the damage assembles and changes the code."""
        copy = self.sources.generated / mutant.file.parent.name / mutant.file.name
        original = self._object(copy)
        try:
            copy.write_text(mutant.text())
            if self._object(copy) in (None, original):
                return None
            return replace(mutant, failure=self._failure(mutant.file))
        finally:
            shutil.copyfile(mutant.file, copy)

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
            guest.timeout = HANG_SECONDS
            self._undamaged[name] = guest, {check.name: check for check in checks(guest)}
        undamaged, check = self._undamaged[name][0], self._undamaged[name][1][file.stem]
        program = guest_program(runner.target, self.sources)
        with closing(runner.start(program)) as guest:
            guest.timeout = HANG_SECONDS
            outcome = run_check(guest, check, seed=0)
        program.unlink()  # spare the cache
        # It counts only if the undamaged kernel gets as far.
        if outcome.failure and outcome.cases > self._sound_cases[file]:
            control = replace(check, cases=lambda rng: islice(check.cases(rng), outcome.cases))
            problem = run_check(undamaged, control, seed=0).failure
            assert problem in ("", UNREACHED) and problem != outcome.failure, (file.name, problem)
            self._sound_cases[file] = outcome.cases
        return outcome.failure


@click.command(help=__doc__)
@click.option("--count", type=click.IntRange(1), default=500, show_default=True)
@click.option("--first", type=click.IntRange(0), default=0, help="The first mutant's number.")
@click.option("--seed", type=int, default=0)
@click.option("--only", metavar="PATTERN", default="*", help="Only matching kernels.")
@click.option("--every", type=click.Choice(list(LISTED)), help="All of one kind, not a sample.")
def main(count, first, seed, only, every):
    mutants = []
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), only)
        if not bench.files:
            raise click.UsageError(f"no kernel matches {only!r}")
        sample = (bench.trial(seed, number) for number in range(first, first + count))
        for mutant in bench.every(every) if every else sample:
            mutants.append(mutant)
            if not mutant.failure:
                click.echo(f"survived {mutant}")
    if not (count := len(mutants)):
        raise click.UsageError(f"no kernel that matches {only!r} is open to {every}")
    for group in (lambda m: m.file.parent.name, lambda m: m.role, lambda m: m.kind):
        caught = Counter(group(mutant) for mutant in mutants if mutant.failure)
        totals = sorted(Counter(map(group, mutants)).items())
        click.echo(", ".join(f"{name} {caught[name]}/{total}" for name, total in totals))
    click.echo(f"caught {caught.total()} of {count} ({caught.total() / count:.1%})")
    raise SystemExit(caught.total() < WANTED * count)


if __name__ == "__main__":
    main()
