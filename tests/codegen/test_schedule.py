"""The scheduler: what it does to ARM's loops, and the proof that it changes no result."""

import random
import re

import pytest
from toolbox import SOURCES

from qkern.codegen import catalog, emit
from qkern.codegen.assemble import assemble
from qkern.codegen.builder import Builder
from qkern.codegen.catalog.targets import TARGETS
from qkern.codegen.engines.mac import Tile
from qkern.codegen.errors import GeneratorError
from qkern.codegen.ir import Mem
from qkern.codegen.schedule import blocks, schedule_and_allocate
from qkern.codegen.schedule.dataflow import prove_same

MACHINE = TARGETS["aarch64-neon"].machine
TIMING = MACHINE.isa.timing


# ---- The generated files, read with none of the generator's knowledge of operands ----


def registers(text, is_aarch32):
    """By the smallest parts that an instruction can name."""
    found = set()
    for kind, number in re.findall(r"\b([xwrvqdshb])(\d+)\b", text.replace("lr", "r14")):
        if kind in "xwr":
            found.add(f"r{number}")
        elif is_aarch32 and kind == "q":
            found |= {f"v{2 * int(number)}", f"v{2 * int(number) + 1}"}
        else:
            found.add(f"v{number}")
    return found


def main_loops(source):
    """Those that are aligned, from their label to the branch back."""
    code = re.sub(r"\s*//.*", "", source)
    for label in re.findall(r"p2align 4\)?\nL\((\w+)\):", code):
        body = re.search(rf"^L\({label}\):\n(.*) L\({label}\)$", code, re.DOTALL | re.MULTILINE)[1]
        yield [line.split(None, 1) for line in body.splitlines() if re.match(r" +\w+\S* +\S", line)]


def gaps(loop, is_aarch32):
    """For each load, the instructions before the next that names its result. That one reads it."""
    for place, (mnemonic, operands) in enumerate(loop):
        if mnemonic.startswith(("ld", "vld")):
            loaded = registers(re.split(r", \[", operands)[0], is_aarch32)
            later = [*loop[place + 1 :], ("branch", ""), *loop]
            yield next(
                n for n, (_, text) in enumerate(later) if loaded & registers(text, is_aarch32)
            )


@pytest.mark.parametrize("name", [name for name in TARGETS if name.startswith("aarch")])
def test_three_instructions_lie_between_a_load_and_its_use(name):
    folder = SOURCES.generated / name
    files = [*folder.glob("*gemm*.S"), *folder.glob("dwconv*.S")]
    files = [file for file in files if not re.match("dwconv_(stage|gather)", file.name)]
    least = {}
    for file in files:
        loops = list(main_loops(file.read_text()))
        least[file.name] = min(gap for loop in loops for gap in gaps(loop, "32" in name))
    assert len(least) > 20
    assert {file: gap for file, gap in least.items() if gap < 3} == {}


def test_a_recipe_as_it_is_written_would_fail_that():
    kernel = next(k for k in catalog.all_kernels() if k.name == "gemm_8x8_aarch64_neon")
    source = emit.render("kernel.S", kernel=kernel, assembly=assemble(kernel, scheduled=False))
    (loop,) = main_loops(source)
    assert min(gaps(loop, is_aarch32=False)) == 0


@pytest.mark.parametrize(
    ("name", "tile"), [("aarch64-dot", Tile(7, 12)), ("aarch32-neon", Tile(6, 8))]
)
def test_a_tile_that_fills_the_registers_is_still_made(name, tile):
    kernels = [
        k for k in catalog.kernels(TARGETS[name], tile) if k.role == "igemm" and k.tile == tile
    ]
    assert kernels and all(assemble(kernel).program.instructions for kernel in kernels)


# ---- The proof ----


def new_builder():
    return Builder(MACHINE.isa, MACHINE.features)


def is_proved(k, order):
    instructions = k.program.instructions
    try:
        prove_same(instructions, [instructions[i] for i in order], k.program, TIMING)
    except GeneratorError:
        return False
    return True


def test_it_knows_each_kind_of_dependence():
    def may_swap(write, rereads_stores=True):
        k = new_builder()
        k.program.rereads_stores = rereads_stores
        write(k, *(k.general(name) for name in "abcd"))
        return is_proved(k, [1, 0])

    assert may_swap(lambda k, a, b, c, d: (k.add(a, b, 1), k.add(c, b, 1)))
    assert not may_swap(lambda k, a, b, c, d: (k.add(a, b, 1), k.add(c, a, 1)))
    assert not may_swap(lambda k, a, b, c, d: (k.add(a, b, 1), k.add(b, c, 1)))
    assert not may_swap(lambda k, a, b, c, d: (k.add(a, b, 1), k.add(a, c, 1)))
    assert not may_swap(lambda k, a, b, c, d: (k.cmp(a, 1), k.csel(b, c, d, "eq")))
    assert not may_swap(lambda k, a, b, c, d: (k.cmp(a, 1), k.subs(b, b, 1)))
    assert may_swap(lambda k, a, b, c, d: (k.ldr(a, Mem(b)), k.ldr(c, Mem(b))))
    assert not may_swap(lambda k, a, b, c, d: (k.ldr(a, Mem(b, post=8)), k.ldr(c, Mem(b))))
    assert not may_swap(lambda k, a, b, c, d: (k.str(a, Mem(b)), k.str(c, Mem(d))), False)

    def store_and_load(k, a, b, c, d):
        k.str(a, Mem(b)), k.ldr(c, Mem(d))

    def through_the_stack(k, a, b, c, d):
        k.str(a, slot := k.stack("slot", 8)), k.ldr(c, slot)

    assert not may_swap(store_and_load) and may_swap(store_and_load, rereads_stores=False)
    assert not may_swap(through_the_stack, rereads_stores=False)


def test_it_sees_a_load_that_is_lost_or_made_twice():
    k = new_builder()
    k.ldr(value := k.general("value"), Mem(k.general("pointer")))
    k.mov(value, 0)
    assert is_proved(k, [0, 1]) and not is_proved(k, [1]) and not is_proved(k, [0, 0, 1])


def test_a_faulty_scheduler_is_stopped(monkeypatch):
    monkeypatch.setattr(blocks, "_movable", lambda waiting: range(len(waiting)))
    kernel = next(k for k in catalog.all_kernels() if k.name == "gemm_4x8_aarch64_neon")
    with pytest.raises(GeneratorError, match="changed a result"):
        assemble(kernel)


# ---- Random loops, run on numbers before and after ----


def random_loop(rng):
    k = new_builder()
    source, sink, left = (k.load(name, n) for name, n in (("source", 0), ("sink", 8), ("left", 3)))
    values = [
        MACHINE.vectors.load(k, "value", Mem(source, 16 * i)) for i in range(rng.randint(4, 30))
    ]
    with k.repeat("trips", left, work=1):
        for _ in range(rng.randint(20, 60)):
            a, b, c = (rng.choice(values) for _ in range(3))
            match rng.randrange(6):
                case 0:
                    k.mla(a.s4, b.s4, MACHINE.vectors.load(k, "loaded", Mem(source, post=16)).s4)
                case 1:
                    k.ldr(a.q, Mem(source, 8 * rng.randrange(4)))
                case 2:
                    k.str(a.q, Mem(sink, post=16))
                case _:
                    k.emit(rng.choice(["mla", "mul", "add", "sub"]), a.s4, b.s4, c.s4)
    for value in values:
        k.str(value.q, Mem(sink, post=16))
    return k.program


def memory_after(program, place_of):
    """`place_of` says which register holds a value. Stores overlap what is loaded."""
    arithmetic = {
        "mla": lambda a, b, c: a + b * c,
        "mul": lambda a, b, c: b * c + 1,
        "add": lambda a, b, c: b + c,
        "sub": lambda a, b, c: b - c,
        "subs": lambda a, b, c: b - c,
        "mov": lambda a, b: b,
    }
    held, memory, statements, at, count = {}, {}, program.statements, 0, 0
    while at < len(statements):
        item, at = statements[at], at + 1
        if not hasattr(item, "mnemonic"):
            continue
        if item.target:
            at = statements.index(item.target) if item.mnemonic == "b" or count > 0 else at
            continue
        first = place_of(item.operands[0].virtual)
        if mem := item.memory:
            address = held[place_of(mem.base.virtual)] + mem.offset
            held[place_of(mem.base.virtual)] += mem.post or 0
            if item.mnemonic == "str":
                memory[address] = held[first]
            else:
                held[first] = memory.get(address, address * 7919 + 3)
            continue
        numbers = (
            o if isinstance(o, int) else held.get(place_of(o.virtual)) for o in item.operands
        )
        held[first] = arithmetic[item.mnemonic](*numbers) % (2**61 - 1)
        count = held[first] if item.mnemonic == "subs" else count
    return memory


def test_random_loops_compute_the_same_in_their_allocated_registers():
    rotated = 0
    for seed in range(40):
        program = random_loop(random.Random(seed))
        expected = memory_after(program, lambda value: value)
        scheduled, registers = schedule_and_allocate(program, MACHINE.isa, TIMING)
        assert memory_after(scheduled, lambda v, r=registers: (v.bank, r[v])) == expected, seed
        rotated += any(item.mnemonic == "b" for item in scheduled.instructions)
    assert rotated > 20
