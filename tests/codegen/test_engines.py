"""Which GEMM engine a tile and a layer get, and that each is exact where it is used."""

import numpy as np
import pytest
from toolbox import assembly_targets, qkern_command

import qkern
from qkern.codegen import catalog
from qkern.codegen.builder import Builder
from qkern.codegen.catalog.gemm import rows_for
from qkern.codegen.catalog.targets import TARGETS
from qkern.codegen.engines.mac import Tile
from qkern.codegen.errors import GeneratorError
from qkern.codegen.regalloc import allocate
from qkern.codegen.tune import Layer, row_for

NEON = ["aarch32-neon", "aarch64-neon"]
TOO_LARGE = {
    "aarch32-neon": [Tile(8, 8), Tile(6, 16)],
    "x86_64-sse2": [Tile(8, 8), Tile(6, 16)],
}


@pytest.mark.parametrize("name", assembly_targets())
def test_the_usual_tiles_fit_or_say_what_they_need(name):
    for tile in [Tile(4, 8), Tile(8, 8), Tile(5, 8), Tile(6, 16), Tile(1, 16)]:
        if tile in TOO_LARGE.get(name, []):
            with pytest.raises(GeneratorError, match=r"needs \d+ vector registers .* has 16"):
                rows_for(TARGETS[name], tile)
        else:
            rows = rows_for(TARGETS[name], tile)
            assert rows[0].tile == tile
            assert any(row.always_exact and row.tile == tile for row in rows)


@pytest.mark.parametrize("name", NEON)
def test_a_tile_for_pairs_alone_keeps_an_exact_fallback(name):
    rows = rows_for(TARGETS[name], Tile(2, 4))
    assert not rows[0].always_exact
    assert any(row.always_exact for row in rows)


def test_the_classic_neon_tiles_stay_in_the_catalog():
    names = {kernel.name for name in NEON for kernel in catalog.kernels(TARGETS[name])}
    assert {"gemm_4x8_aarch32_neon", "gemm_4x8_aarch64_neon", "gemm_8x8_aarch64_neon"} <= names


# Each reaches code that no tile of the catalog does.
@pytest.mark.parametrize(
    ("name", "tile", "kernel"),
    [
        ("aarch64-i8mm", "5x8", "gemm_5x8_*"),  # an odd row
        ("aarch64-dot", "3x4", "gemm_3x4_*"),  # an odd number of weight vectors
        ("x86_64-avx512vnni", "4x8", "gemm_4x8_*"),  # ymm, and copies of the sums
    ],
)
@pytest.mark.slow
def test_a_custom_tile_verifies(name, tile, kernel):
    assert "passed" in qkern_command("verify", "-t", name, "--tile", tile, "--only", kernel)


@pytest.mark.parametrize("name", NEON)
@pytest.mark.parametrize(
    ("depth", "places", "wraps"),
    [
        (64, [0, 2], True),
        (64, [61, 63], True),
        (75, [72, 74], True),  # in a short last step
        (64, [2, 4], False),
        (64, [0, 1, 6, 7, 8, 9], False),
        (75, [71, 73, 74], False),
        # A deep layer takes the engine whose step is 16.
        (4096, [0, 8], True),
        (4096, [55, 63], True),
        (4105, [4096, 4104], True),
        (4096, [8, 16], False),
        (4096, [0, 1, 2, 3, 4, 5, 6, 7], False),
        (4105, [4089, 4097, 4104], False),
    ],
)
def test_pairs_are_used_exactly_where_they_cannot_wrap(name, depth, places, wraps):
    weights = np.full((8, depth), -127, np.int8)
    weights[-1, places] = -128
    x = qkern.QTensor(np.full((6, depth), -128, np.int8), 1.0, 0)
    with qkern.target(name):
        layer = qkern.Linear(qkern.QTensor(weights, 1.0, 0))
    assert (("c16" if depth > 100 else "c2") not in layer.describe(x).kernel) == wraps
    assert np.array_equal(layer.accumulate(x), x.codes.astype(int) @ weights.T)


def _kernel_of(name, layer):
    weights = np.ones((layer.outputs, layer.inputs, *layer.window), np.int8)
    with qkern.target(name):
        conv = qkern.Conv2d(qkern.QTensor(weights, 1.0, 0), padding="same")
    return conv.describe((1, layer.inputs, layer.height, layer.width)).kernel


@pytest.mark.parametrize("name", NEON)
def test_a_shallow_layer_does_not_pay_for_a_deep_step(name):
    for layer in (Layer(1, 24, 9, 16), Layer(6, 6, 3, 16, (3, 3))):
        assert "c2_" in _kernel_of(name, layer)
    assert "c16" in _kernel_of(name, Layer(1, 24, 4096, 16))


@pytest.mark.parametrize("name", NEON)
def test_neon_has_winograds_algorithm(name):
    assert _kernel_of(name, Layer(16, 16, 32, 32, (3, 3))).startswith("panel_gemm_i16")


@pytest.mark.parametrize(("zero_point", "stays"), [(128, True), (1, True), (255, True), (0, False)])
def test_depthwise_weights_with_zero_points_keep_the_dot_product(zero_point, stays):
    rng = np.random.default_rng(zero_point)
    codes = rng.choice(np.uint8([0, 255, 77]), (20, 1, 3, 3))
    x = qkern.QTensor(rng.integers(0, 256, (1, 20, 6, 7), np.uint8), 0.1, 9)
    expected = qkern.Conv2d(qkern.QTensor(codes, 0.01, zero_point), groups=20)(x, 1.0, 128)
    with qkern.target("aarch64-dot"):
        layer = qkern.Conv2d(qkern.QTensor(codes, 0.01, zero_point), groups=20)
    assert layer.describe(x).kernel.endswith("_dot") == stays
    assert np.array_equal(layer(x, 1.0, 128).codes, expected.codes)


@pytest.mark.parametrize(
    "name", [n for n in TARGETS if len({r.tile.nr for r in TARGETS[n].gemm}) > 1] + NEON[1:]
)
def test_tune_expects_the_layout_that_the_runtime_chooses(name):
    sizes = [(9, 16), (40, 24), (33, 8), (64, 32), (64, 64), (100, 80), (200, 250), (64, 240)]
    layers = [Layer(1, 4, *size) for size in sizes]  # too few pixels for AVX2's fast paths
    layers += [Layer(2, 3, inputs, 20, (3, 2)) for inputs in (3, 8, 31, 32, 33)]
    rows = [row_for(TARGETS[name].gemm, layer) for layer in layers]
    assert len(set(rows)) > 1
    for layer, row in zip(layers, rows, strict=True):
        assert f"gemm_{row.tile}{row.engine.tag}_" in _kernel_of(name, layer), layer


def _avx512_lines(write):
    machine = TARGETS["x86_64-avx512vnni"].machine
    k = Builder(machine.isa, machine.features)
    values = [k.vector(f"v{i}").y for i in range(20)]
    for value in values:
        k.vpxor(value, value, value)
    write(k, values)
    for value in values:
        k.vpaddd(value, value, value)
    assignment = allocate(k.program, machine.isa.banks(machine.features))
    return [machine.isa.text(i, assignment, machine.features) for i in k.program.instructions]


def test_upper_registers_get_evex_mnemonics():
    lines = _avx512_lines(lambda k, values: None)
    assert lines[15].split()[:2] == ["vpxor", "ymm15,"]
    assert lines[16].split()[:2] == ["vpxord", "ymm16,"]


def test_instructions_without_an_evex_form_stay_in_the_lower_registers():
    lines = _avx512_lines(lambda k, values: k.vpcmpgtb(*values[-3:]))
    assert lines[20].split() == ["vpcmpgtb", "ymm0,", "ymm1,", "ymm2"]
    with pytest.raises(GeneratorError, match="vpcmpgtb cannot take zmm"):
        _avx512_lines(lambda k, values: k.vpcmpgtb(*(value.z for value in values[:3])))
