"""Results do not depend on the caller's float mode, nor on how the compiler treats floats."""

import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from float_modes import CALLS, MODES, float_mode
from onnx_models import Builder
from toolbox import ROOT, SOURCES, attempt, gcc, run

import qkern
from qkern._backends.native import NativeBackend, best_target
from qkern._build.abi import record
from qkern._ops.context import using


def test_no_mode_changes_a_result_or_is_changed():
    assert run(sys.executable, ROOT / "tests/support/float_modes.py") == "4 modes\n"


def test_that_script_calls_every_operator():
    settings = {"TargetError", "set_num_threads", "target", "targets"}
    needs_onnx = {"load"}  # the next test has it
    assert {name.split()[0] for name in CALLS} >= set(qkern.__all__) - settings - needs_onnx


@pytest.mark.parametrize("mode", MODES)
def test_a_model_is_loaded_and_run_in_any_mode(mode):
    """Its last operators work in floats."""
    b = Builder()
    x = b.qdq(b.node("Gemm", b.qdq(b.image(50, 8)), b.weights(5, 8), np.ones(5) / 3, transB=1))
    model = b.model(b.node("Mul", b.node("Softmax", x), 1e-38)).SerializeToString()
    expected = qkern.onnx.load(model).run(b.feeds)
    with float_mode(*mode):
        found = qkern.onnx.load(model).run(b.feeds)
    assert found[0].tobytes() == expected[0].tobytes()


@pytest.mark.parametrize("mode", MODES)
def test_a_failed_call_leaves_the_mode_too(mode):
    with float_mode(*mode), pytest.raises(ValueError, match="NaN"):
        qkern.quantize([np.nan])


@pytest.mark.parametrize("mode", MODES)
def test_a_callers_own_threads_may_be_in_any_mode(mode):
    task_type = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)
    finished = []

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p, task_type, ctypes.c_void_p, ctypes.c_size_t)
    def parallel_for(user, task, argument, count):
        def work(index):
            with float_mode(*mode):
                task(argument, index)
            return index

        with ThreadPoolExecutor(1) as executor:
            finished.extend(executor.map(work, range(count)))

    codes = np.random.default_rng(0).integers(0, 256, 1 << 20, np.uint8)
    x = qkern.QTensor(codes, 1e-40 if mode[1] else 0.1, 9)
    backend = NativeBackend(best_target())
    address = ctypes.cast(parallel_for, ctypes.c_void_p).value
    backend.context = record("qkern_context", backend.word).pack(parallel_for=address, threads=2)
    with using(backend):
        found = x.dequantize()
    assert finished == [0, 1]
    assert found.tobytes() == x.dequantize().tobytes()


@pytest.mark.parametrize(
    ("flag", "advice"),
    [
        ("-mfpmath=387", "-msse2 -mfpmath=sse"),
        ("-ffast-math", "-fno-fast-math"),
        ("-ffinite-math-only", "-fno-fast-math"),
    ],
)
def test_a_build_with_inexact_floats_stops_and_names_the_flag(flag, advice):
    command = [
        gcc("x86_64"),
        "-fsyntax-only",
        *SOURCES.include_flags(),
        SOURCES.src / "core/tensor.c",
    ]
    run(*command, flag, *advice.split())
    refused = attempt(*command, flag)
    assert refused.returncode and advice in refused.stderr
