import ctypes
import multiprocessing
import os
import pickle
import sys
import textwrap
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from layouts import guarded, stored
from toolbox import run

import qkern
from qkern._backends.native import NativeBackend, best_target, library
from qkern._build.abi import record
from qkern._ops.context import using
from qkern._verify.case import DTYPES, random_tensor
from qkern._verify.layers import random_weight

RNG = np.random.default_rng(1)
PLANES = random_tensor(RNG, (2, 48, 100, 104), DTYPES[0])
IMAGE = stored(PLANES, "channels_last")
SMALL = stored(random_tensor(RNG, (1, 48, 20, 21), DTYPES[0]), "channels_last")
FULL, DEPTHWISE = random_weight(RNG, (24, 48, 3, 3)), random_weight(RNG, (48, 1, 3, 3))
ROWS, MATRIX = random_tensor(RNG, (70, 256), DTYPES[0]), random_weight(RNG, (256, 256))

# Each is large enough to be split; test_a_callers_own_parallel_for checks that.
OPERATORS = {
    "Conv2d": lambda: qkern.Conv2d(FULL, padding=1)(IMAGE, 0.5, 128).codes,
    "depthwise": lambda: qkern.Conv2d(DEPTHWISE, stride=2, groups=48)(IMAGE, 0.1, 128).codes,
    "ConvTranspose2d": lambda: qkern.ConvTranspose2d(
        random_weight(np.random.default_rng(2), (48, 24, 3, 3), axis=1), stride=2
    ).accumulate(IMAGE),
    "Linear": lambda: qkern.Linear(MATRIX).accumulate(ROWS),
    "DynamicLinear": lambda: qkern.DynamicLinear(MATRIX)(ROWS.dequantize()),
    "hardswish": lambda: qkern.hardswish(IMAGE, 0.1, 9).codes,
    "add": lambda: qkern.add(IMAGE, IMAGE, 0.1, 9).codes,
    "max_pool2d": lambda: qkern.max_pool2d(IMAGE, 3, 2, 1).codes,
    "indices": lambda: qkern.max_pool2d(PLANES, 3, 2, 1, return_indices=True)[1],
    "avg_pool2d": lambda: qkern.avg_pool2d(PLANES, 2).codes,
    "adaptive_avg_pool2d": lambda: qkern.adaptive_avg_pool2d(IMAGE, 1).codes,
    "pad": lambda: qkern.pad(PLANES, (1, 2, 3, 4), "reflect").codes,
    "concat": lambda: qkern.concat([IMAGE, PLANES], 1, 0.1, 9).codes,
}


@pytest.fixture(autouse=True)
def _restore_the_default_thread_count():
    yield
    library().qkern_set_num_threads(0)


def python(script):
    """Runs in a fresh interpreter, which has no pool yet."""
    start = """
        import os, signal, threading
        import numpy as np
        import qkern

        signal.alarm(120)
        rng = np.random.default_rng(0)
        weight = qkern.QTensor(rng.integers(-128, 128, (256, 256), np.int8), 0.01, 0)
        x = qkern.QTensor(rng.integers(0, 256, (128, 256), np.uint8), 0.1, 100)
        layer = qkern.Linear(weight)

        def threads():
            return set(os.listdir("/proc/self/task"))
    """
    return run(sys.executable, "-c", textwrap.dedent(start) + textwrap.dedent(script)).split()


@pytest.mark.parametrize("name", OPERATORS)
def test_results_do_not_depend_on_the_thread_count(name):
    qkern.set_num_threads(1)
    expected = OPERATORS[name]()
    for threads in (2, 3, 7):
        qkern.set_num_threads(threads)
        assert np.array_equal(OPERATORS[name](), expected)


@pytest.mark.parametrize("name", qkern.targets())
def test_threads_on_every_target(name):
    expected = {operator: OPERATORS[operator]() for operator in ("max_pool2d", "pad")}
    with guarded(name) as guest:
        guest.threads = 3
        for operator, result in expected.items():
            assert np.array_equal(OPERATORS[operator](), result)
        empty = qkern.QTensor(ROWS.codes[:0], 1.0, 0)
        assert qkern.Linear(MATRIX)(empty, 1.0, 0).shape == (0, 256)
        assert qkern.DynamicLinear(MATRIX)(np.zeros((0, 256))).shape == (0, 256)


TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)
PARALLEL_FOR = ctypes.CFUNCTYPE(None, ctypes.c_void_p, TASK, ctypes.c_void_p, ctypes.c_size_t)


@pytest.mark.parametrize("name", OPERATORS)
def test_a_callers_own_parallel_for(name):
    calls = []

    @PARALLEL_FOR
    def parallel_for(user, task, argument, count):
        calls.append((user, count))
        with ThreadPoolExecutor(2) as executor:  # fewer threads than tasks, and backwards
            list(executor.map(lambda index: task(argument, index), reversed(range(count))))

    backend = NativeBackend(best_target())
    address = ctypes.cast(parallel_for, ctypes.c_void_p).value
    backend.context = record("qkern_context", backend.word).pack(
        parallel_for=address, user=42, threads=3
    )
    with using(backend):
        qkern.max_pool2d(SMALL, 2)
        assert not calls, "a small job stays on the caller's thread"
        result = OPERATORS[name]()
    assert calls
    assert set(calls) <= {(42, 2), (42, 3)}
    assert np.array_equal(result, OPERATORS[name]())


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("weight", "groups"), [(FULL, 1), (DEPTHWISE, 48)])
def test_one_layer_serves_many_threads_with_their_own_scales(threads, weight, groups):
    qkern.set_num_threads(threads)
    jobs = [
        (qkern.QTensor(SMALL.codes[..., i % 3 :], 0.01 * (1 + i), 10 * i), 0.1 + i / 8, 128 - i)
        for i in range(12)
    ]
    expected = [qkern.Conv2d(weight, padding=1, groups=groups)(*job).codes for job in jobs]
    shared = qkern.Conv2d(weight, padding=1, groups=groups)  # the threads race to pack it
    with ThreadPoolExecutor(4) as executor:
        results = executor.map(lambda job: shared(*job).codes, jobs * 10)
        for result, wanted in zip(results, expected * 10, strict=True):
            assert np.array_equal(result, wanted)


def test_the_pool_follows_the_affinity_and_the_setting():
    added = python("""
        before = threads()
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        layer.accumulate(x)
        print(len(threads() - before))
        qkern.set_num_threads(3)
        layer.accumulate(qkern.QTensor(x.codes[:1], 0.1, 100))
        print(len(threads() - before))
        layer.accumulate(x)
        layer.accumulate(x)
        print(len(threads() - before))
    """)
    assert added == ["0", "0", "2"]


def test_fork_while_another_thread_runs_the_layer():
    statuses = python("""
        qkern.set_num_threads(4)
        expected, done = layer(x, 1.0, 128).codes, threading.Event()

        def keep_busy():
            while not done.is_set():
                layer(x, 1.0 + rng.random(), 128)

        threading.Thread(target=keep_busy).start()
        for count in [1, 2, 3] * 3:
            if child := os.fork():
                print(os.waitpid(child, 0)[1], flush=True)
                continue
            signal.alarm(60)
            qkern.set_num_threads(count)
            same = np.array_equal(layer(x, 1.0, 128).codes, expected)
            os._exit(0 if same and len(threads()) == count else 1)
        done.set()
        assert np.array_equal(layer(x, 1.0, 128).codes, expected)
    """)
    assert statuses == ["0"] * 9


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_fork_on_every_target(target):
    qkern.set_num_threads(4)
    layer, x = qkern.Linear(MATRIX), qkern.QTensor(ROWS.codes[:24], 1.0, 0)
    expected = layer.accumulate(x)

    def check():
        qkern.set_num_threads(2)
        os._exit(not np.array_equal(layer.accumulate(x), expected))

    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0
    assert np.array_equal(layer.accumulate(x), expected)


def test_layers_and_tensors_travel_to_other_processes():
    bias = np.linspace(-1, 1, 24)
    layers = [
        qkern.Conv2d(FULL, bias, stride=2, activation="relu6"),
        qkern.Conv2d(DEPTHWISE, groups=48),
    ]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        for layer in layers:
            result, expected = (
                executor.submit(layer, SMALL, 0.1, 7).result(120),
                layer(SMALL, 0.1, 7),
            )
            assert np.array_equal(result.codes, expected.codes)
            assert (result.scale, result.zero_point) == (expected.scale, 7)
        pooled = executor.submit(qkern.max_pool2d, SMALL, 2).result(120)
    assert np.array_equal(pooled.codes, qkern.max_pool2d(SMALL, 2).codes)


def test_a_pickled_layer_keeps_its_target(target):
    layer, x = qkern.Linear(MATRIX), qkern.QTensor(ROWS.codes[:2], 1.0, 0)
    data = pickle.dumps(layer)
    with using(qkern._ops.context.default_backend()):
        copy = pickle.loads(data)
    assert copy.target == target
    assert np.array_equal(copy.accumulate(x), layer.accumulate(x))


@pytest.mark.parametrize(
    ("threads", "error"), [(0, ValueError), (1025, ValueError), ("2", TypeError)]
)
def test_bad_thread_counts(threads, error):
    with pytest.raises(error, match="threads"):
        qkern.set_num_threads(threads)
