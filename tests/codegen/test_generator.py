"""The builder, the register allocator and the committed output."""

import re

import pytest
from toolbox import ROOT, qkern_command

from qkern.codegen import catalog
from qkern.codegen.assemble import assemble
from qkern.codegen.builder import Builder
from qkern.codegen.catalog.targets import TARGETS
from qkern.codegen.engines.mac import Tile
from qkern.codegen.errors import GeneratorError, OutOfRegistersError
from qkern.codegen.ir import VECTOR, Mem
from qkern.codegen.regalloc import allocate


def builder(target):
    machine = TARGETS[target].machine
    return Builder(machine.isa, machine.features)


def allocated(k):
    """Gives a register's number. On AArch32, vectors are counted in d registers."""
    assignment = allocate(k.program, k.isa.banks(k.features))
    return lambda reg: assignment[reg.virtual] + reg.first


def define(k, regs):
    for reg in regs:
        if k.isa.name == "x86_64":
            k.pxor(reg, reg)
        else:
            k.emit("movi" if k.isa.name == "aarch64" else "vmov.i8", reg, 0)
    return regs


def use(k, regs):
    mnemonic = {"x86_64": "paddd", "aarch64": "abs", "aarch32": "vabs.s8"}[k.isa.name]
    for reg in regs:
        k.emit(mnemonic, reg, reg)


def vectors(k, count, form=None, name="v"):
    return define(k, [k.vector(f"{name}{i}", form) for i in range(count)])


@pytest.mark.parametrize(
    ("target", "count"), [("x86_64-sse2", 16), ("aarch64-neon", 32), ("aarch32-neon", 16)]
)
def test_every_register_can_be_used_and_one_more_is_refused(target, count):
    k = builder(target)
    use(k, regs := vectors(k, count))
    assert len(set(map(allocated(k), regs))) == count

    k = builder(target)
    use(k, vectors(k, count + 1, name="sum"))
    message = f"needs {count + 1} vector registers and the target has {count} .*sum0.*sum{count}"
    with pytest.raises(OutOfRegistersError, match=message):
        allocated(k)


def test_a_dead_value_gives_up_its_register():
    k = builder("x86_64-sse2")
    for _ in range(40):
        use(k, regs := vectors(k, 2))
    assert set(map(allocated(k), regs)) == {0, 1}


def test_a_value_stays_live_round_a_loop():
    k = builder("x86_64-sse2")
    (constant,) = vectors(k, 1)
    with k.repeat("again", k.load("left", 3)):
        (first,) = vectors(k, 1)
        k.paddd(first, constant)  # its last use in program order
        use(k, later := vectors(k, 1))
    number = allocated(k)
    assert number(later[0]) != number(constant)


def test_volatile_registers_come_first():
    k = builder("aarch64-neon")
    use(k, regs := vectors(k, 24))
    assert not set(map(allocated(k), regs)) & set(range(8, 16))


def test_q_and_d_registers_share_one_file():
    k = builder("aarch32-neon")
    regs = [reg for _ in range(10) for form in "dq" for reg in vectors(k, 1, form)]
    use(k, regs := regs + vectors(k, 2, "d"))
    number = allocated(k)
    halves = [number(reg) + i for reg in regs for i in range(reg.count)]
    assert sorted(halves) == list(range(32))
    assert all(number(reg) % 2 == 0 for reg in regs if reg.form == "q")


def test_a_half_of_a_q_register_is_named_as_its_d_register():
    k = builder("aarch32-neon")
    regs = vectors(k, 2)
    add = k.vadd_i32(regs[1].lo, regs[1].lo, regs[1].hi)
    use(k, regs)
    assignment = allocate(k.program, k.isa.banks(k.features))
    assert k.isa.register_name(regs[1], assignment) == "q1"
    assert k.isa.text(add, assignment, k.features).split(None, 1)[1] == "d2, d2, d3"


def test_writing_one_half_does_not_define_the_other():
    k = builder("aarch32-neon")
    whole = k.vector("whole")
    define(k, [whole.lo])
    use(k, [whole])
    with pytest.raises(GeneratorError, match="read before being written: whole"):
        allocated(k)


def multiply_by_lane(k, sums, operand):
    if k.isa.name == "aarch32":
        k.vmlal_s16(sums, sums.lo, operand[0])
    else:
        k.smlal(sums.s4, sums.h4, operand.h[0])


@pytest.mark.parametrize(
    ("target", "form", "reach"), [("aarch32-neon", "d", 8), ("aarch64-neon", None, 16)]
)
def test_by_lane_operands_get_the_low_registers(target, form, reach):
    def build(count):
        k = builder(target)
        others = vectors(k, 10)  # first in program order, so they would take those registers
        operands = vectors(k, count, form)
        for operand in operands:
            multiply_by_lane(k, others[0], operand)
        use(k, others)
        return sorted(map(allocated(k), operands))

    assert build(reach) == list(range(reach))
    with pytest.raises(OutOfRegistersError, match="not where its instructions can reach them"):
        build(reach + 1)


def test_register_lists_are_consecutive_in_a_full_file():
    k = builder("aarch64-neon")
    pointer, singles, groups = k.load("pointer", 0), [], []
    for size in (4, 3, 4, 2, 4, 3):
        singles += vectors(k, 2)
        groups.append(k.consecutive("group", size))
        k.ld1(groups[-1], Mem(pointer))
    use(k, regs := singles + [reg for group in groups for reg in group])
    number = allocated(k)
    assert sorted(map(number, regs)) == list(range(32))
    for group in groups:
        assert [number(reg) - number(group[0]) for reg in group] == list(range(len(group)))


def test_a_destructive_operand_is_read():
    k = builder("x86_64-sse2")
    k.paddd(k.vector("total"), *vectors(k, 1))
    with pytest.raises(GeneratorError, match="read before being written: total"):
        allocated(k)


def test_a_post_increment_writes_its_base():
    k = builder("aarch64-neon")
    pointer = k.load("pointer", 0)
    load = k.ld1([k.vector("v")], Mem(pointer, post=16))
    assert pointer in load.reads()
    assert pointer in load.writes()


@pytest.mark.parametrize(
    ("target", "mnemonic", "arity", "message"),
    [
        ("x86_64-sse2", "pmaddubsw", 2, "needs ssse3"),
        ("x86_64-sse2", "vpbroadcastd", 2, "needs avx2"),
        ("x86_64-avx2", "vpdpbusd", 3, "needs avx.*vnni"),
        ("aarch64-neon", "sdot", 3, "needs dot"),
        ("aarch64-dot", "smmla", 3, "needs i8mm"),
        ("aarch64-neon", "paddd", 2, "aarch64 has no paddd"),
        ("aarch32-neon", "vadd.i32", 2, "with 2 operands"),
    ],
)
def test_the_builder_refuses_what_the_kernel_did_not_declare(target, mnemonic, arity, message):
    k = builder(target)
    with pytest.raises(GeneratorError, match=message):
        k.emit(mnemonic, *[k.vector("v")] * arity)
    assert not k.program.instructions


@pytest.mark.parametrize(
    ("target", "tile"),
    [
        ("aarch64-neon", Tile(5, 8)),
        ("aarch32-neon", Tile(1, 16)),
        ("x86_64-sse2", Tile(4, 8)),
        ("x86_64-avx2", Tile(4, 8)),
        ("x86_64-avx2", Tile(6, 16)),
    ],
    ids=str,
)
def test_a_tile_that_fits_is_generated(target, tile):
    kernel = catalog.kernels(TARGETS[target], tile)[0]
    assert (kernel.mr, kernel.nr) == (tile.mr, tile.nr)
    lanes = TARGETS[target].machine.vectors.lanes
    assert len(assemble(kernel).used(VECTOR)) > tile.mr * tile.nr // lanes


def test_a_tile_that_does_not_fit_says_what_it_needs():
    with pytest.raises(OutOfRegistersError, match="gemm_8x16") as caught:
        assemble(catalog.kernels(TARGETS["x86_64-avx2"], Tile(8, 16))[0])
    needed = re.search(r"needs (\d+) vector registers and the target has 16", str(caught.value))
    assert int(needed[1]) > 16


def test_kernel_names_are_unique():
    names = [kernel.name for kernel in catalog.all_kernels()]
    assert len(names) == len(set(names))


def test_the_committed_kernels_are_current():
    """This process hashes differently from the one that wrote them, so it shows determinism too."""
    assert "up to date" in qkern_command("generate", "--check", "-o", ROOT / "generated")


def test_an_advance_that_nothing_reads_is_dropped():
    machine = TARGETS["x86_64-sse2"].machine
    k = Builder(machine.isa, machine.features)
    used, idle = k.load("used", 0), k.load("idle", 0)
    with k.repeat("items", k.load("left", 8)):
        k.store(Mem(used), used)
        k.advance(used, 16)
        k.advance(idle, 32)
    allocate(k.program, machine.isa.banks(machine.features))
    assert [i.operands[1] for i in k.program.instructions if i.mnemonic == "add"] == [16]
