"""Each CPU selects the best target that it can run, and refuses the others."""

import numpy as np
import pytest
from toolbox import SOURCES

import qkern
from qkern._backends.guest import GuestBackend
from qkern._build.cache import guest_program
from qkern._build.targets import TARGETS
from qkern._errors import TargetError
from qkern._ops.context import using

# A QEMU model, a target of its architecture, and all that it runs but portable, best first.
CPUS = [
    ("cortex-r5f", "aarch32-neon", []),
    ("cortex-a7", "aarch32-neon", ["aarch32-neon"]),
    ("cortex-a53", "aarch64-neon", ["aarch64-neon"]),
    ("cortex-a76", "aarch64-neon", ["aarch64-dot", "aarch64-neon"]),
    ("max", "aarch64-neon", ["aarch64-i8mm", "aarch64-dot", "aarch64-neon"]),
    ("qemu64", "x86_64-sse2", ["x86_64-sse2"]),
    ("SandyBridge", "x86_64-sse2", ["x86_64-sse2"]),
    ("Haswell", "x86_64-sse2", ["x86_64-avx2", "x86_64-sse2"]),
    ("Haswell,-xsave", "x86_64-sse2", ["x86_64-sse2"]),  # the system does not save ymm
]


@pytest.mark.parametrize(("cpu", "relative", "runs"), CPUS, ids=[row[0] for row in CPUS])
def test_a_cpu_selects_its_best_target(cpu, relative, runs):
    relative, runs = TARGETS[relative], [*runs, "portable"]
    best = type(relative)(runs[0], "", relative.architecture, cpu)
    guest = GuestBackend(best, [*relative.emulator(cpu), str(guest_program(relative, SOURCES))])
    try:
        assert guest.call().fetch_pointer("qkern_find_target", 0) == guest.target
        for other in TARGETS.values():
            name = other.name.encode() + b"\0"
            if other.name in runs:
                assert guest.call().fetch_pointer("qkern_find_target", name)
            elif other.architecture == relative.architecture:
                with pytest.raises(TargetError, match=f"this CPU cannot run {other.name}"):
                    guest.call().fetch_pointer("qkern_find_target", name)

        rng = np.random.default_rng(0)
        x, w = rng.integers(0, 256, (7, 70), np.uint8), rng.integers(-127, 128, (19, 70), np.int8)
        with using(guest):
            sums = qkern.Linear(qkern.QTensor(w, 1.0, 0)).accumulate(qkern.QTensor(x, 1.0, 0))
        assert np.array_equal(sums, x.astype(int) @ w.T)
    finally:
        guest.close()
