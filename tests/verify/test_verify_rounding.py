"""The verifier catches a kernel that rounds ties wrongly, at any one place."""

import numpy as np
import pytest
from mutation.assembly import instructions
from mutation.rounding import swapped_roundings
from mutation.run import BUNDLED, ROLES, Bench, Mutant

from qkern._verify.ties import KINDS_OF_TIE, layer_ties, random_ties

ROUNDING = """
    add mul avgpool round_sums quantize quantize_each quantize_dividing quantize_away gemm igemm
    dwconv dwconv_3x3 dwconv_5x5 dwconv_3x3s1 dwconv_3x3s2 panel_out winograd2_out
    winograd4_out measured_gemm
""".split()
TO_EVEN = [role for role in ROUNDING if role != "quantize_away"]
ONLY_ON_X86 = ROUNDING[-6:]
TFLITE = [f"{role}_tflite" for role in ROUNDING if not role.startswith("quantize")]
BLENDS = ["blend_down", "blend_down_wide", "blend_floats"]


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return Bench(tmp_path_factory.mktemp("rounding"))


def test_every_kernel_of_these_roles_rounds_and_no_other():
    for file in BUNDLED.generated.glob("*/*.S"):
        rounds = ROLES[file.stem] in ROUNDING + TFLITE + BLENDS or file.match("softmax_aarch*")
        assert bool(swapped_roundings(file)) == rounds, file.name


@pytest.mark.parametrize(
    ("target", "role"),
    [
        *(("aarch64-neon", role) for role in TO_EVEN if role not in ONLY_ON_X86),
        *(("x86_64-avx2", role) for role in ["add", *ONLY_ON_X86]),
        *(("x86_64-avx2", role) for role in BLENDS),
        ("aarch64-neon", "softmax"),
        ("aarch32-neon", "igemm"),
        ("x86_64-sse2", "gemm"),
        *(("aarch64-neon", f"{role}_tflite") for role in ["gemm", "add", "avgpool"]),
        *(("x86_64-avx2", f"{role}_tflite") for role in ["mul", "dwconv_3x3s2", "panel_out"]),
    ],
)
def test_ties_rounded_away_from_zero_are_caught(bench, target, role):
    """As by `fcvtas` for `fcvtns`, at the first and last places in the role's longest kernel."""
    files = [f for f in bench.files if (f.parent.name, ROLES[f.stem]) == (target, role)]
    file = max(files, key=lambda file: file.stat().st_size)
    swaps = swapped_roundings(file)
    for line in (min(swaps), max(swaps)):
        mutant = bench.tried(Mutant(0, file, "rounding", line, swaps[line][0]))
        assert "expected" in mutant.failure, str(mutant)


def test_dividing_is_told_from_multiplying_by_the_inverse(bench):
    file = next(f for f in bench.files if f.stem == "quantize_dividing_aarch64_neon")
    found = instructions(file.read_text())
    line = max(number for number, (mnemonic, _) in found.items() if mnemonic == "fdiv")
    value, _, scale = found[line][1].split(", ")
    inverse = f"fmov v31.4s, #1.0; fdiv v31.4s, v31.4s, {scale}; fmul {value}, {value}, v31.4s"
    mutant = bench.tried(Mutant(0, file, "rounding", line, inverse))
    assert "expected" in mutant.failure, str(mutant)


def test_ties_rounded_to_even_are_caught_where_they_must_go_away_from_zero(bench):
    file = next(f for f in bench.files if f.stem == "quantize_away_aarch64_neon")
    found = instructions(file.read_text())
    line = max(number for number, (mnemonic, _) in found.items() if mnemonic == "orr")
    mutant = bench.tried(Mutant(0, file, "rounding", line, "nop"))
    assert "expected" in mutant.failure, str(mutant)


def test_every_place_meets_every_kind_of_tie():
    for place in random_ties(np.random.default_rng(0), 80).reshape(KINDS_OF_TIE, 80).T:
        assert sorted(place % 2 * np.sign(place)) == [-1.5, -0.5, 0.5, 1.5]


def test_a_layers_ties_are_met_with_and_without_offsets_at_both_parities():
    *cases, clamped = layer_ties(np.random.default_rng(0), 8, (2, 3), (2, 1, 1))
    assert ["beyond int32" in case.description for case in cases] == [False, False, True, True]
    # A tie goes to an even number of steps, so each code has its zero point's parity.
    assert [np.unique(case.expected % 2).tolist() for case in cases] == [[0], [1], [0], [1]]
    assert np.ptp(clamped.expected.astype(int).reshape(KINDS_OF_TIE, -1), axis=0).min() == 40
