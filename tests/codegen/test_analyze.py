"""`qkern analyze` and `qkern tune`. llvm-mca is deterministic, so its figures can be asserted."""

import json
import shlex

import pytest
from toolbox import qkern_command

from qkern._backends.native import best_target
from qkern.codegen import catalog, mca
from qkern.codegen.analyze import predict
from qkern.codegen.catalog.gemm import rows_for
from qkern.codegen.catalog.targets import TARGETS
from qkern.codegen.cores import core_for
from qkern.codegen.engines.mac import Tile
from qkern.codegen.tune import Layer, fitting_tiles, predict_cycles


def default_loops(name, cpu):
    assert mca.find_tool() == "llvm-mca-19"
    kernels = catalog.kernels(TARGETS[name])
    defaults = [next(k for k in kernels if k.role == role) for role in ("gemm", "igemm")]
    loops = predict(defaults, core_for(TARGETS[name], cpu))
    assert len(loops) == 2
    return loops


@pytest.mark.parametrize(
    ("name", "cpu", "least", "ceiling"),
    [
        ("aarch32-neon", "cortex-a57", 7.5, 8),
        ("aarch64-neon", "neoverse-n1", 7.8, 8),
        ("aarch64-dot", "neoverse-n1", 31, 32),
        ("aarch64-dot", "neoverse-v2", 62, 64),
        ("aarch64-i8mm", "neoverse-n2", 58, 64),
        ("aarch64-i8mm", "neoverse-v2", 115, 128),
        ("x86_64-avxvnni", "alderlake", 0.9 * 64, 64),
        ("x86_64-avxvnni", "znver5", 0.9 * 64, 64),
        ("x86_64-avx512vnni", "icelake-server", 0.9 * 128, 128),
        ("x86_64-avx512vnni", "znver4", 0.9 * 32, 32),
    ],
)
def test_default_gemm_loops_are_near_the_ceiling(name, cpu, least, ceiling):
    for loop in default_loops(name, cpu):
        assert loop.ceiling == ceiling
        assert least <= loop.macs_per_cycle <= ceiling
        assert not loop.indicative


def analyze(*words):
    return json.loads(qkern_command("analyze", *words, "--json"))


def test_3x3_depthwise_takes_few_cycles_an_output():
    loops = analyze("-t", "aarch64-dot", "--cpu", "neoverse-n1", "--only", "dwconv_3x3_*")
    assert loops
    assert all(9 / loop["macs_per_cycle"] <= 2.3 for loop in loops)


def test_a_loop_is_analysed_with_its_loads_and_its_branch():
    (loop,) = analyze("-t", "aarch64-dot", "--tile", "4x8", "--unroll", 2, "--only", "gemm_4x8_*")
    multiplies, row_loads, weight_loads, prefetches, scalar = 64, 8, 8, 4, 4
    assert loop["instructions"] == multiplies + row_loads + weight_loads + prefetches + scalar
    assert loop["macs"] == 16 * multiplies
    assert 14 < loop["vector_registers"] <= 24  # it loads ahead, in registers that it need not save
    assert loop["limit"].startswith("N1UnitV")


def test_a_core_alone_selects_the_targets_that_it_runs():
    loops = analyze("--cpu", "Neoverse-N1", "--only", "gemm_1x*")
    assert {loop["target"] for loop in loops} == {"aarch64-dot", "aarch64-neon"}


def test_an_untrusted_model_is_labelled():
    words = ["analyze", "-t", "aarch64-neon", "--only", "gemm_4x8_*", "--cpu"]
    assert "indicative" in qkern_command(*words, "cortex-a53")
    assert "indicative" not in qkern_command(*words, "cortex-a72")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("analyze -t portable", "written in C"),
        ("analyze -t aarch64-neon --cpu pentium9", "knows no aarch64 core named 'pentium9'"),
        ("analyze --cpu pentium9", "no target can be analysed on pentium9"),
        ("analyze -t aarch64-neon --cpu help", "is not the name of a core"),
        ("analyze -t aarch64-dot --cpu cortex-a53", "requires: dotprod"),
        ("analyze -t x86_64-avxvnni --cpu znver3", "znver3 does not run x86_64-avxvnni"),
        ("analyze -t aarch64-dot --only nothing", "no kernel with an inner loop matches"),
        ("analyze -t aarch64-dot --cpu Graviton2", "'graviton2'; try --cpu neoverse-n1"),
        ("analyze -t aarch64-neon --cpu raspberry-pi-4", "try --cpu cortex-a72"),
        ("analyze -t aarch64-dot --cpu raspberry-pi-4", "try --cpu neoverse-n1"),  # which has dot
        ("analyze -t aarch64-i8mm --cpu neoverse-vv2", "try --cpu neoverse-v2"),
        ("analyze -t aarch32-neon --cpu cortex-a7", "try --cpu cortex-a57"),  # a53 has no model
        ("analyze -t x86_64-avx2 --cpu zen4", "try --cpu znver4"),
        ("tune -t aarch64-dot --shape x=1x8", "there is no model"),
        ("tune -t portable", "no tile to tune"),
        ("tune -t aarch64-dot --layer 0x4x4", "'0x4x4' is not a layer"),
        ("tune -t aarch64-dot --tile 8x16", "vector registers and the target has 32"),
    ],
)
def test_bad_requests_are_explained(words, message):
    assert message in qkern_command(*words.split(), fails=True)


def test_a_missing_llvm_mca_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "apt install llvm-19" in qkern_command("analyze", fails=True)


@pytest.mark.slow
def test_the_search_covers_the_tiles_that_fit():
    tiles = set(fitting_tiles(TARGETS["aarch32-neon"]))
    assert {Tile(2, 4), Tile(4, 8), Tile(1, 16)} <= tiles
    assert not {Tile(8, 8), Tile(4, 16)} & tiles


def test_the_cost_of_a_layer_counts_its_epilogue_and_tails():
    target = TARGETS["aarch64-dot"]
    core, rows = core_for(target), rows_for(target, Tile(6, 16))

    def rate(*shape):
        return Layer(1, *shape).macs / predict_cycles(target, rows, Layer(1, *shape), core)

    assert 31 < rate(6, 4096, 16) < 32
    assert rate(6, 16, 16) < 16  # mostly epilogue
    assert rate(6, 4096, 17) < 17.1  # a second tile for one column
    assert rate(4, 4096, 16) < 21.4  # two rows idle
    assert rate(6, 47, 16) < rate(6, 48, 16)


@pytest.mark.slow
def test_tune_prints_the_command_that_makes_its_winner(tmp_path):
    words = ["tune", "-t", "aarch64-dot", "--cpu", "neoverse-n1", "--layer", "40x256x8"]
    result = json.loads(qkern_command(*words, "--tile", "2x32", "--tile", "4x8", "--json"))
    winner = result["trials"][0]
    assert (result["method"], result["verification"]) == ("llvm-mca", "passed")
    assert winner["tile"] == "4x8"
    assert {trial["unroll"] for trial in result["trials"]} == {1, 2, 4}

    qkern_command(*shlex.split(result["command"])[1:], "-o", tmp_path)
    source = (tmp_path / "aarch64-dot/gemm_4x8_aarch64_dot.S").read_text()
    loop = source.partition("L(depth):")[2].partition("L(depth)\n")[0]
    assert loop.count("sdot") == 32 * winner["unroll"]


@pytest.mark.slow
def test_tune_times_a_native_target():
    words = ["tune", "-t", best_target(), "--layer", "4x4x8x8:3x3", "--tile", "1x8", "--json"]
    result = json.loads(qkern_command(*words))
    assert (result["method"], result["verification"]) == ("timing", "passed")
    assert len(result["trials"]) == 3
    assert all(trial["total"] > 0 for trial in result["trials"])
