"""A few mutants, to keep the mutation run working. See docs/verification.md for the whole run."""

from mutation.assembly import instructions
from mutation.run import Bench
from toolbox import SOURCES


def test_most_mutants_are_caught_and_each_can_be_replayed(tmp_path):
    bench = Bench(tmp_path, "*_neon")
    mutants = [bench.trial(0, number) for number in range(8)]
    assert sum(bool(mutant.failure) for mutant in mutants) >= 6, list(map(str, mutants))
    assert not [mutant for mutant in mutants if "does not assemble" in mutant.failure]
    assert str(bench.trial(0, 3)) == str(mutants[3])


def test_every_instruction_can_be_damaged():
    for file in SOURCES.generated.glob("*/*.S"):
        lines = file.read_text().splitlines()
        code = {n for n, line in enumerate(lines) if line.startswith("    ")}
        skipped = {lines[n].split()[0] for n in code - set(instructions(file.read_text()))}
        assert {word for word in skipped if word[0] not in "./CSL"} <= {"hint"}, file.name
