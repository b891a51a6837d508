"""Damages kernels at random, and lists the damage that `qkern verify` does not notice.

    python -m tests.mutation.run --count 500

A mutant depends only on the seed, its number and the kernels, so `--first N --count 1` replays it.
"""

import random
import shutil
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import click

from qkern._build import compile_cached, guest_program
from qkern._errors import TargetError
from qkern._guest_glue import table_kernels
from qkern._runners import runner_for
from qkern._targets import TARGETS
from qkern._toolchain import Sources
from qkern._verify.runner import checks, run_check

from .damage import KINDS, damaged

HANG_SECONDS = 2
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
        self._sound = set()

    def trial(self, seed, number):
        """Every role is as likely as any other. Damage must assemble, and change the code."""
        rng = random.Random(f"{seed}/{number}")
        role = rng.choice(sorted(self.by_role))
        file = rng.choice(self.by_role[role])
        copy = self.sources.generated / file.parent.name / file.name
        original = self._object(copy)
        if file not in self._sound:
            assert not (failure := self._check(copy)), f"{file.name} fails undamaged: {failure}"
            self._sound.add(file)
        try:
            kind = rng.choice(sorted(KINDS))
            while True:
                mutant = Mutant(number, file, role, kind, *damaged(rng, file, kind))
                copy.write_text(mutant.text())
                if self._object(copy) not in (None, original):
                    break
            failure = self._check(copy)
            guest_program(TARGETS[file.parent.name], self.sources).unlink()  # spare the cache
            return replace(mutant, failure=failure)
        finally:
            shutil.copyfile(file, copy)

    def _object(self, file):
        compiler = TARGETS[file.parent.name].compiler()
        try:
            return compile_cached(compiler, [], self.sources, [file])[0].read_bytes()
        except TargetError:
            return None

    def _check(self, file):
        guest = runner_for(TARGETS[file.parent.name]).guest(self.sources)
        try:
            guest.timeout = HANG_SECONDS
            (check,) = [check for check in checks(guest) if check.name == file.stem]
            return run_check(guest, check, seed=0).failure
        finally:
            guest.close()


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
