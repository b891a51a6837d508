"""The whole C API under the sanitizers: with wild arguments, without memory, and on threads."""

import re
import sys

import pytest
from random_graphs import random_graph
from toolbox import (
    EXAMPLE,
    ROOT,
    copy_for_clang,
    example_output,
    exercise_sources,
    made_once,
    make,
    run,
)

import qkern
from qkern._backends.guest import GuestBackend
from qkern._backends.native import best_target
from qkern._build.abi import HEADERS
from qkern._build.guest_glue import function_table
from qkern._build.targets import TARGETS
from qkern._build.toolchain import GUEST_SOURCES, Sources
from qkern._graph.runner import Runner
from qkern.onnx._lower import import_graph

SANITIZERS = {"memory": "address,undefined,float-cast-overflow", "threads": "thread"}


def sanitized(tmp_path_factory, sanitizer):
    def build(folder):
        copy_for_clang(tmp_path_factory, folder)
        flags = ["-O1", "-gline-tables-only", "-Wall", "-Wextra", "-Werror"]
        flags.append("-DQKERN_FOR_PYTHON")  # for the guest, which can call the private API
        flags += [f"-fsanitize={SANITIZERS[sanitizer]}", "-fno-sanitize-recover=all"]
        make(folder, "CC=clang-19", f"CFLAGS={' '.join(flags)}")
        for name, sources in (("exercise", exercise_sources()), ("example", [EXAMPLE])):
            run("clang-19", *flags, "-Iinclude", *sources, "libqkern.a", "-o", name, cwd=folder)

    return made_once(tmp_path_factory, f"sanitized-{sanitizer}", build)


@pytest.fixture
def exercise(tmp_path_factory):
    def refusals_by_operator(sanitizer, mode, count):
        report = run(sanitized(tmp_path_factory, sanitizer) / "exercise", mode, 0, count)
        rows = re.findall(r"(\w+): (\d+) results, (\d+) refusals", report)
        assert all(int(results) > count // 8 for _, results, _ in rows), rows
        return {name: int(refusals) for name, _, refusals in rows}

    return refusals_by_operator


@pytest.mark.slow
def test_the_example_built_by_make_and_clang_is_clean(tmp_path_factory):
    assert run(sanitized(tmp_path_factory, "memory") / "example") == example_output()


def test_the_exercise_calls_every_function():
    source = "".join(file.read_text() for file in ROOT.glob("tests/c/*.c"))
    public = [name for name in HEADERS.functions if name.startswith("qkern_")]
    assert public and [name for name in public if not re.search(rf"\b{name}\b", source)] == []


@pytest.mark.slow
def test_wild_arguments_give_a_status_or_the_same_bytes_on_every_target(exercise):
    assert min(exercise("memory", "fuzz", 240).values()) > 0


@pytest.mark.slow
def test_a_failed_allocation_gives_a_status_and_leaks_nothing(exercise):
    failures = exercise("memory", "starve", 40)
    assert min(failures[layer] for layer in ("conv", "conv_transpose", "dynamic")) > 40


@pytest.mark.slow
def test_threads_do_not_race(exercise):
    assert "conv" in exercise("threads", "threads", 4)


@pytest.mark.parametrize(("sanitizer", "scale", "seeds"), [("memory", 1, 24), ("threads", 3, 4)])
@pytest.mark.slow
def test_random_graphs_are_clean_and_allocate_nothing_in_a_run(
    sanitizer, scale, seeds, tmp_path_factory, tmp_path, monkeypatch
):
    folder, guest = sanitized(tmp_path_factory, sanitizer), tmp_path / "guest"
    sources = Sources.in_folder(folder)
    (tmp_path / "functions.c").write_text(function_table(sources))
    files = GUEST_SOURCES / "main.c", ROOT / "tests/c/sanitized_guest.c", tmp_path / "functions.c"
    flags = f"-fsanitize={SANITIZERS[sanitizer]}", f"-I{GUEST_SOURCES}", *sources.include_flags()
    wrapping = "-Wl,--wrap=qk_allocate,--wrap=qk_program_run"
    run("clang-19", *flags, *files, folder / "libqkern.a", wrapping, "-pthread", "-o", guest)
    monkeypatch.setenv("TSAN_OPTIONS", "halt_on_error=1")
    backends = [GuestBackend(TARGETS[name], [guest]) for name in ("portable", best_target())]
    for seed in range(seeds):
        (model, feeds), backend = random_graph(seed, scale), backends[seed % 2]
        backend.threads = 3
        got = Runner(import_graph(model), backend, optimize=seed % 3 > 0).run(feeds)
        assert [y.tobytes() for y in got] == [y.tobytes() for y in qkern.load(model).run(feeds)]


CHANGING_SHAPES = """
import itertools, resource, numpy as np, qkern
random = np.random.default_rng(0)
weight = lambda *shape: qkern.quantize(random.normal(size=shape), dtype=np.int8)
conv = qkern.Conv2d(weight(4, 4, 3, 3), padding=1)
depthwise = qkern.Conv2d(weight(4, 1, 3, 3), groups=4)
up, dynamic = qkern.ConvTranspose2d(weight(4, 4, 2, 2), stride=2), qkern.DynamicLinear(weight(4, 4))
filters = weight(4, 4, 1, 1)
operators = [
    lambda x, s: conv(x, s, 3),
    lambda x, s: depthwise(x, s, 3),
    lambda x, s: up(x, s, 3),
    lambda x, s: qkern.Conv2d(filters)(x, s, 3),
    lambda x, s: dynamic(np.full((x.codes.size, 4), s, np.float32)),
    lambda x, s: qkern.hardswish(x, s, 3),
    lambda x, s: qkern.add(x, x, s, 3),
    lambda x, s: qkern.max_pool2d(x, x.shape[2:]),
    lambda x, s: qkern.avg_pool2d(x, 2),
    lambda x, s: qkern.pad(x, (1, x.shape[2])),
]
codes = random.integers(0, 256, (1, 4, 24, 24), np.uint8)
for call, operator in zip(range(100_001), itertools.cycle(operators)):
    scale = 0.1 + call * 1e-6
    operator(qkern.QTensor(codes[..., call % 19 :, call % 17 :], scale, call % 256), scale)
    if call in (20_000, 100_000):
        print(int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize())
"""


@pytest.mark.slow
def test_100_000_calls_with_changing_shapes_leave_memory_flat():
    """Leaking 64 bytes in each call of one operator would fail this."""
    early, late = map(int, run(sys.executable, "-c", CHANGING_SHAPES).split())
    assert late - early < 500_000
