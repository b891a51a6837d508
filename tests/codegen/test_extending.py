"""Adding to the generator takes what docs/architecture.md says it takes, and nothing else."""

import shutil
import sys
from dataclasses import replace

import pytest
from toolbox import copy_checkout, gcc, run

from qkern.codegen import catalog, emit
from qkern.codegen.assemble import assemble
from qkern.codegen.catalog.targets import TARGETS
from qkern.codegen.engines.mac import flat
from qkern.codegen.engines.rounding import FloatRounding, Rounding, by_column
from qkern.codegen.engines.target import Winograd
from qkern.codegen.engines.vector import Op
from qkern.codegen.errors import GeneratorError

# sudot is real, so QEMU runs it, and no kernel of ours uses it.
TOY_ENGINES = """
from ...ir import Mem
from ..mac import MacEngine, flat
from ..panel import GROUP, PanelEngine
from .isa import AARCH64
from .mac import stream_weights

AARCH64.define("toy", "xre", "sudot")


class ToyMac(MacEngine):
    summary = "Multiplies signed weights by unsigned codes."
    kr, step, nr_multiple = 4, 4, 4

    def accumulate(self, k, acc, a, w, depth):
        for _ in range(depth // 4):
            rows = [self.vectors.load(k, "codes", Mem(row, post=4), 4) for row in a]
            for column, weights in enumerate(stream_weights(k, w, len(acc[0]))):
                for codes, sums in zip(rows, acc):
                    k.sudot(sums[column].s4, weights, codes.b4[0])


class ToyWords(PanelEngine):
    summary = "Multiplies 16-bit operands."
    step, macs_in_dword, has_short_steps = 2, 2, False

    def prefetch(self, k, source):
        return

    def start(self, k, sums, keep):
        self.acc = [[self.vectors.zero(k, "acc") for _ in row] for row in self.places(sums)]

    def multiply(self, k, panel, stream, sums, lines):
        for line in range(lines):
            pixels = self.load_line(k, Mem(panel, self.line * line))
            for c in range(GROUP):
                w = self.vectors.splat(k, "weights", Mem(stream, 4 * (lines * c + line)))
                for total, x in zip(self.acc[c], pixels):
                    low, high = (self.vectors.widening(k, "smull", 2, up, x, w) for up in (0, 1))
                    k.addp(low.s4, low.s4, high.s4)
                    self.vectors.add_ints(k, total, low)
        k.advance(stream, 4 * GROUP * lines)

    def finish(self, k, sums):
        for total, place in zip(flat(self.acc), flat(self.places(sums))):
            self.vectors.store(k, place, total)
"""
TOY_TARGET = """
from dataclasses import replace
from ..target import Winograd
from .toy import ToyMac, ToyWords

TOY = Target(
    name="aarch64-toy",
    summary="A toy",
    base=NEON.name,
    machine=replace(I8MM.machine, features=frozenset({"neon", "toy"})),
    gemm=(GemmRow(ToyMac, Tile(4, 8)), GemmRow(ToyMac, Tile(1, 8))),
    winograd=Winograd(sides=(2, 4), multiply=ToyWords, rate=1, direct_rate=1),
)
TARGETS = (TOY, *TARGETS)
"""


def command(*words, **options):
    return run(sys.executable, "-m", "qkern.cli", *words, **options)


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.mark.slow
def test_an_extension_takes_three_files(tmp_path):
    options, folder = copy_checkout(tmp_path), tmp_path / "codegen/engines/aarch64"
    (folder / "toy.py").write_text(TOY_ENGINES)
    (folder / "targets.py").write_text((folder / "targets.py").read_text() + TOY_TARGET)
    edit(tmp_path / "runtime/src/core/cpu.c", "? QK_CPU_I8MM", "? QK_CPU_I8MM | QK_CPU_TOY")

    command("generate", "-t", "aarch64-toy", **options)
    assert "sudot" in (tmp_path / "generated/aarch64-toy/gemm_4x8_aarch64_toy.S").read_text()
    for pattern, kernels in (("gemm_4x8*toy", "1"), ("winograd?_out_aarch64_toy", "2")):
        verdict = command("verify", "-t", "aarch64-toy", "--only", pattern, **options).split()
        assert (verdict[-4], verdict[-1]) == (kernels, "passed")


@pytest.mark.slow
def test_the_generator_finds_an_architecture_by_its_folder(tmp_path):
    options, engines = copy_checkout(tmp_path), tmp_path / "codegen/engines"
    shutil.copytree(engines / "aarch32", engines / "toy")
    edit(engines / "toy/isa.py", 'name = "aarch32"', 'name = "toy"')
    edit(engines / "toy/isa.py", "__ARMEL__", "__TOY__")
    edit(engines / "toy/targets.py", "aarch32-neon", "toy-neon")

    command("generate", "-t", "toy-neon", **options)
    assert "__TOY__" in (tmp_path / "generated/toy-neon/gemm_4x8_toy_neon.S").read_text()
    assert "toy_neon_target" in (tmp_path / "generated/targets.c").read_text()


class WholeNumbers(Rounding):
    suffix, held = "_whole", ("scale",)

    def scale(self, k, sums, channels, output):
        by_column(k, self.vectors, Op.MULTIPLY_I32, sums, channels, "scale")
        for value in flat(sums):
            self.vectors.update(k, Op.SHIFT_RIGHT_I32, value, 8)


STAGED = {"gemm", "igemm", "dwconv", "dwconv_3x3", "dwconv_5x5"}
OF_EPILOGUES = {"small_results", "fixed_point", "unsigned_sums"}
UNSTAGED = {"dwconv_3x3s1", "dwconv_3x3s2", "panel_out", "winograd2_out", "winograd4_out"}
UNSTAGED |= {"measured_gemm"}


@pytest.mark.parametrize(
    ("name", "roles"),
    [("aarch32-neon", STAGED | {"winograd4_out"}), ("x86_64-avx2", STAGED | UNSTAGED)],
)
def test_a_rounding_is_one_class_and_reaches_every_kernel_that_requantizes(name, roles):
    target = replace(TARGETS[name], roundings=(FloatRounding, WholeNumbers))
    added = {k.role: k for k in catalog.kernels(target) if k.role.endswith(WholeNumbers.suffix)}
    assert added.keys() == {role + WholeNumbers.suffix for role in roles}
    for kernel in added.values():
        assert not any("cvt" in i.mnemonic for i in assemble(kernel).program.instructions)


def test_winograds_transforms_fit_armv7(tmp_path):
    winograd = Winograd(sides=(2, 4), rate=1, direct_rate=1)
    kernels = catalog.kernels(replace(TARGETS["aarch32-neon"], winograd=winograd))
    sources = {f"{k.name}.S": emit.kernel_source(k) for k in kernels if k.winograd_side}
    assert len(sources) == 8
    for name, source in sources.items():
        (tmp_path / name).write_text(source)
    run(gcc("aarch32"), "-c", *sources, cwd=tmp_path)


def test_preference_and_not_position_orders_the_kernels_of_a_role():
    kernels = catalog.kernels(TARGETS["x86_64-sse2"])
    pools = [kernel for kernel in kernels if kernel.role == "maxpool"]
    assert [kernel.window_columns for kernel in catalog.by_preference(pools[::-1])] == [3, 2, 0]
    with pytest.raises(GeneratorError, match="have the same preference"):
        catalog.by_preference([replace(kernel, preference=0) for kernel in pools])


def test_kernels_of_a_convolution_name_their_layout_and_agree_on_it():
    shapes = {}
    for kernel in catalog.all_kernels():
        if kernel.algorithm and kernel.role not in ("row_sums", "dwconv_gather"):
            assert kernel.layout, kernel.name
        if kernel.layout and kernel.tile:
            shape = kernel.tile.nr, kernel.depth_step, set(kernel.traits) - OF_EPILOGUES
            assert shapes.setdefault(kernel.layout, shape) == shape, kernel.name


def test_the_runtime_can_tell_the_layouts_of_a_role_apart_by_their_shapes():
    names = {}
    for kernel in catalog.all_kernels():
        if kernel.layout and kernel.tile and kernel.algorithm in ("gemm", "depthwise"):
            shape = kernel.role, kernel.tile.nr, kernel.depth_step, frozenset(kernel.traits)
            assert names.setdefault(shape, kernel.layout) == kernel.layout, kernel.name
