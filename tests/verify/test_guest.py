"""The guest: losing it, getting it back, and the two ways to run VNNI without the hardware."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np
import pytest
from editing import rewritten, spliced
from toolbox import (
    SOURCES,
    assembly_targets,
    copy_of_library,
    emulator,
    ends_soon,
    gcc,
    run,
)

import qkern
from qkern._backends.bochs import _debugger_flags
from qkern._backends.runners import _TrapRunner, emulated_runner_for
from qkern._build.cache import compile_cached, guest_program
from qkern._build.targets import TARGETS
from qkern._build.toolchain import GUEST_SOURCES, Sources
from qkern._ops.context import current_backend, using

EMULATED = ["aarch32-neon", "x86_64-avxvnni", "x86_64-avx512vnni"]
RNG = np.random.default_rng(0)
WEIGHT = qkern.QTensor(RNG.integers(-127, 128, (40, 37), dtype=np.int8), 1.0, 0)
X = qkern.QTensor(RNG.integers(0, 256, (120, 37), dtype=np.uint8), 1.0, 0)
SUMS = X.codes.astype(np.int32) @ WEIGHT.codes.T.astype(np.int32)
ONE_ROW = qkern.QTensor(X.codes[:1], 1.0, 0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return copy_of_library(tmp_path_factory, tmp_path_factory.mktemp("guest") / "kernels", EMULATED)


def guest_of(name, sources=SOURCES):
    return closing(emulated_runner_for(TARGETS[name]).guest(sources))


@pytest.mark.parametrize("name", EMULATED)
@pytest.mark.parametrize("fault", ["crashed with SIGILL", "hung for 0.5 s"])
def test_a_crash_or_a_hang_is_an_exception_and_the_layer_lives_on(folder, name, fault):
    crash, hang = ("udf #0", "1: b 1b") if "aarch" in name else ("ud2", "1: jmp 1b")
    with ExitStack() as stack:
        for file in (folder / name).glob("gemm_i32_1x*.S"):
            text = spliced(file.read_text(), crash if "crash" in fault else hang)
            stack.enter_context(rewritten(file, text))
        guest = stack.enter_context(guest_of(name, Sources.in_folder(folder)))
        stack.enter_context(using(guest))
        layer = qkern.Linear(WEIGHT)
        guest.timeout = 0.5
        with pytest.raises(qkern.TargetError, match=fault):
            layer.accumulate(ONE_ROW)
        guest.timeout = None
        np.testing.assert_array_equal(layer.accumulate(X), SUMS)


def test_a_killed_guest_is_started_again():
    with qkern.target("aarch32-neon"):
        layer = qkern.Linear(WEIGHT)
        os.kill(current_backend().process().pid, signal.SIGKILL)
        with pytest.raises(qkern.TargetError, match="SIGKILL"):
            layer.accumulate(X)
        np.testing.assert_array_equal(layer.accumulate(X), SUMS)


HANGING = """
import os, sys, threading, time
import numpy as np
import qkern
from qkern._ops.context import using
from qkern._backends.runners import emulated_runner_for
from qkern._build.targets import TARGETS
from qkern._build.toolchain import Sources

guests, runner = [], emulated_runner_for(TARGETS[sys.argv[1]])
starter = threading.Thread(target=lambda: guests.append(runner.guest(Sources.bundled())))
starter.start()
starter.join()
with using(guests[0]):
    x = qkern.QTensor(np.ones((1, 8), np.int8), 1.0, 0)
    layer = qkern.Linear(x)  # so the guest outlives the thread that started it
    if not (fork := os.fork()):
        time.sleep(100)
    pid = guests[0].process().pid
    os.kill(pid, 19)  # SIGSTOP: like one deep in a call, it cannot notice anything
    print(pid, fork, flush=True)
    layer.accumulate(x)
"""


@pytest.mark.parametrize("name", EMULATED)
def test_the_guest_ends_with_its_parent(name):
    with subprocess.Popen([sys.executable, "-c", HANGING, name], stdout=subprocess.PIPE) as python:
        guest, fork = map(int, python.stdout.readline().split())
        python.terminate()
    try:
        assert ends_soon(guest)
    finally:
        os.kill(fork, signal.SIGKILL)


def descendants(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for file in lists for child in file.read_text().split()]
    return children + [found for child in children for found in descendants(child)]


def test_a_killed_verifier_leaves_no_worker_and_no_guest():
    guest_program(TARGETS["aarch64-neon"], SOURCES)
    script = "import os, qkern.cli; os.cpu_count = lambda: 2; qkern.cli.main()"
    command = [sys.executable, "-c", script, "verify", "-t", "aarch64-neon,aarch64-dot"]
    with subprocess.Popen(command) as verifier:
        family = []
        while len(family) < 4 and verifier.poll() is None:  # two workers, each with a guest
            time.sleep(0.05)
            with suppress(OSError):  # one ended as it was being read
                family = descendants(verifier.pid)
        verifier.terminate()
    assert len(family) >= 4
    assert [pid for pid in family if not ends_soon(pid)] == []


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_cached_file_that_was_cut_short_is_built_again(kept, folder):
    """The edit gives this test files of its own in the cache."""
    file, sources = folder / "aarch32-neon/flip_aarch32_neon.S", Sources.in_folder(folder)
    target = TARGETS["aarch32-neon"]
    with rewritten(file, f"{file.read_text()}// {folder} {kept}\n"):
        program = guest_program(target, sources)
        for path in (program, *compile_cached(target.compiler(), [], sources, [file])):
            os.truncate(path, int(path.stat().st_size * kept))
        (kernel,) = compile_cached(target.compiler(), [], sources, [file])
        assert "qk_flip_aarch32_neon" in run("llvm-nm-19", kernel)
        with guest_of(target.name, sources) as guest, using(guest):
            np.testing.assert_array_equal(qkern.Linear(WEIGHT).accumulate(X), SUMS)


def test_bochs_opens_no_socket_and_ends_with_its_guest():
    with guest_of("x86_64-avx512vnni") as guest, using(guest):
        np.testing.assert_array_equal(qkern.Linear(WEIGHT).accumulate(X), SUMS)
        process = Path(f"/proc/{guest.process().pid}")
        assert "bochs" in (process / "comm").read_text()
        files = [os.readlink(file) for file in (process / "fd").iterdir()]
        assert files and not [file for file in files if file.startswith("socket:")]
    assert not process.exists()


@pytest.mark.parametrize("flags", [[], ["-debugger"]])
def test_bochs_is_asked_for_its_debugger_only_if_it_has_the_flag(flags, tmp_path):
    """Bochs 3.0 needs it, and 2.7 refuses it. A machine has only one of them."""
    usage = "".join(f"  {flag} \tstart the debugger\n" for flag in [*flags, "-rc"])
    (bochs := tmp_path / "bochs").write_text(f"#!/bin/sh\necho '{usage}' >&2\n")
    bochs.chmod(0o755)
    assert _debugger_flags(str(bochs)) == flags


def test_bochs_takes_a_request_longer_than_a_sector():
    parts = [qkern.QTensor(np.full((1, 3), n, np.uint8), 1.0, 0) for n in range(150)]
    with guest_of("x86_64-avx512vnni") as guest, using(guest):
        assert qkern.concat(parts, 1).codes.tolist() == [np.arange(150).repeat(3).tolist()]


def split_convolution(guest, threads, counter):
    """Runs a layer that is worth two threads, until the guest counts work on the second."""
    rng = np.random.default_rng(2)
    weight = qkern.QTensor(rng.integers(-127, 128, (64, 64, 3, 3), dtype=np.int8), 0.001, 0)
    x = qkern.QTensor(rng.integers(0, 256, (1, 64, 28, 28), dtype=np.uint8), 0.1, 128)
    expected = qkern.Conv2d(weight, padding=1)(x, 0.5, 128).codes
    assert len(np.unique(expected)) > 100
    threads(2)
    with using(guest):
        layer = qkern.Conv2d(weight, padding=1)
        # On a busy host the first thread often finishes before the second starts.
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            np.testing.assert_array_equal(layer(x, 0.5, 128).codes, expected)
            if guest.process().status()[counter]:
                return
    pytest.fail(f"{counter} is 0")


@pytest.mark.parametrize("name", assembly_targets())
def test_every_emulator_runs_kernels_on_pool_threads_whatever_the_host(name, threads):
    with guest_of(name) as guest:
        split_convolution(guest, threads, "pool_calls")


def test_vnni_really_traps_on_a_pool_thread(threads):
    """A host with VNNI would execute it, so this takes QEMU's CPU, as a host without AVX2 does."""
    target = TARGETS["x86_64-avxvnni"]
    with closing(_TrapRunner(target, tuple(target.emulator())).guest(SOURCES)) as guest:
        split_convolution(guest, threads, "pool_traps")


def test_set_num_threads_reaches_a_guest(threads):
    weight = qkern.QTensor(np.tile(WEIGHT.codes, (8, 8)), 1.0, 0)
    x = qkern.QTensor(np.tile(X.codes, 8), 1.0, 0)
    with guest_of("x86_64-sse2") as guest, using(guest):
        tasks, counts = Path(f"/proc/{guest.process().pid}/task"), []
        for count in (1, 5):
            threads(count)
            qkern.Linear(weight).accumulate(x)
            counts.append(len(list(tasks.iterdir())))
    assert counts[1] - counts[0] == 4


# With r9 at the data and r10 = 8, each of these is its third vector.
OPERANDS = ["{}mm3", "{}mm13", "[r9 + 64]", "[r9 + r10 * 8]", "[rax + 1000]", "[r13]", "[r12]"]
OPERANDS += ["[r10 * 4 + data + 32]", "[rip + data + 64]"]
TRAP_PROGRAM = """
#include "avxvnni.c"
#include <stdio.h>
const qkern_target *const qk_targets[] = {NULL};
qk_guest_status *qk_guest;
_Thread_local bool qk_is_main_thread = true;
_Thread_local volatile uintptr_t qk_emulated_instruction;
void qk_note_crash(uintptr_t instruction, uintptr_t address) {}
uint32_t __real_qk_cpu_features(void) { return 0; }
unsigned char data[128];
static void print(void) {
  for (int i = 96; i < 128; i++) printf("%d%c", data[i], i < 127 ? ' ' : 10);
}
int main(void) {
  qk_emulate_avxvnni("");
  for (int i = 0; i < 96; i++) scanf("%hhu", &data[i]);
  BODY
}
"""


def expected_lanes(mnemonic, sums, a, b):
    if "wssd" in mnemonic:
        products = (a.view(np.int16).astype(np.int64) * b.view(np.int16)).reshape(8, 2)
    else:
        products = (a.astype(np.int64) * b.view(np.int8)).reshape(8, 4)
    total = sums.view(np.int32) + products.sum(axis=1)
    return (total.clip(-(2**31), 2**31 - 1) if mnemonic.endswith("s") else total).astype(np.int32)


def test_the_trap_handler_decodes_every_form(tmp_path):
    sums = np.array([2**31 - 1, -(2**31)] * 3 + [5, -5], np.int32).view(np.uint8)
    a, b = np.random.default_rng(1).integers(0, 256, (2, 32), dtype=np.uint8)
    body, expected = "", []
    for mnemonic in ("vpdpbusd", "vpdpbusds", "vpdpwssd", "vpdpwssds"):
        for size, total, left in [("y", 1, 10), ("x", 9, 2)]:
            for operand in OPERANDS:
                code = (
                    "lea r9, data; mov r10, 8; lea rax, [r9 - 936]; lea r12, [r9 + 64]; "
                    "mov r13, r12; vmovdqu ymm3, [r12]; vmovdqu ymm13, [r12]; "
                    f"vmovdqu ymm{total}, [r9]; vmovdqu ymm{left}, [r9 + 32]; %{{vex%}} "
                    f"{mnemonic} {size}mm{total}, {size}mm{left}, {operand.format(size)}; "
                    f"vmovdqu [r9 + 96], ymm{total}"
                )
                clobbers = '"rax", "r9", "r10", "r12", "r13", "memory"'
                body += f'__asm__ volatile("{code}" ::: {clobbers}); print();\n'
                lanes = expected_lanes(mnemonic, sums, a, b)
                lanes[4:] *= size == "y"
                expected.append(" ".join(map(str, lanes.view(np.uint8))))
    source, program = tmp_path / "traps.c", tmp_path / "traps"
    source.write_text(TRAP_PROGRAM.replace("BODY", body))
    flags = ["-masm=intel", "-static", "-fno-pic", f"-I{GUEST_SOURCES}", *SOURCES.include_flags()]
    run(gcc("x86_64"), *flags, source, "-o", program)
    data = " ".join(map(str, [*sums, *a, *b]))
    assert run(*emulator("x86_64", "Haswell"), program, input=data).splitlines() == expected
