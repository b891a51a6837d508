"""A few mutants, to keep the mutation run working. See docs/verification.md for the whole run."""

import pytest
from editing import spliced
from mutation.assembly import instructions
from mutation.damage import LISTED
from mutation.run import Bench
from toolbox import SOURCES, assembly_targets, run

from qkern._build.targets import TARGETS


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


@pytest.mark.slow
@pytest.mark.parametrize("target", assembly_targets())
def test_every_listed_damage_assembles(target, tmp_path):
    files = sorted((SOURCES.generated / target).glob("*.S"))
    places = [place for file in files for find in LISTED.values() for place in find(file).values()]
    lines = sorted({line for place in places for line in place})
    assert lines
    apart = (line.replace("last_bits", f"last_bits{n}") for n, line in enumerate(lines))
    (tmp_path / "all.S").write_text(spliced(files[0].read_text(), "\n".join(apart)))
    run(*TARGETS[target].compiler(), "-c", "all.S", cwd=tmp_path)
