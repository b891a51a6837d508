"""Every kind of step compiles, and gives Python's bytes on each CPU and under the sanitizers."""

import shutil
from functools import cache

import numpy as np
import pytest
from compiled_models import Sample, assert_pythons_bytes, build_copy, compile_samples, link_caller
from encoders import encoder
from onnx_models import Builder, steps
from random_graphs import random_graph
from tflite_cases import KINDS
from tflite_models import TfliteFile, random_codes
from toolbox import TRIPLES, assembly_targets, emulator, gcc, launcher, made_once, make, run

import qkern
from qkern._backends.native import best_target, runs_natively
from qkern._build.abi import CONSTANTS
from qkern._build.targets import HOST_ARCHITECTURE
from qkern._graph.compiled.fixed import fix
from qkern._graph.compiled.writer import write_model

SANITIZERS = "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"
LARGE_GRAPHS = 2, 6, 9  # between them, they have layers that are worth Winograd and threads


def quantizing_each_channel():
    b = Builder()
    codes = b.node("QuantizeLinear", b.image(2, 3, 5), [0.1, 0.02, 0.3], np.int8([1, -2, 3]))
    return Sample.of_onnx(b.model(codes), b.feeds)


def large_dynamic_layer():
    """Only the plan inside its plan is worth threads."""
    file = TfliteFile()
    weights = file.constant(random_codes(np.random.default_rng(0), (128, 256), np.int8), 0.01)
    x = file.input((256, 256), "float32")
    file.add("FULLY_CONNECTED", [x, weights, None], (256, 128), "float32")
    return Sample.of_tflite(file)


def narrow_layers():
    """Planning makes recasts of these, and the last has joined phases."""
    b = Builder()
    x = b.qdq(b.node("Conv", b.qdq(b.image(1, 2, 20, 67)), b.weights(2, 2, 3, 3)))
    y = b.node("ConvTranspose", x, b.weights(2, 1, 4, 4), strides=[2, 2], pads=[1] * 4)
    return Sample.of_onnx(b.model(b.qdq(y, 0.01)), b.feeds)


def kinds_in(sample):
    model = qkern.load(sample.data)
    feeds = dict(zip((x.name for x in model.inputs), sample.inputs, strict=True))
    return {(step.kind, step.y.dtype.kind in "iu") for step in steps(model, feeds)}


@cache
def samples():
    """Of the TFLite cases, those with a kind of step that is new, for integers or for floats."""
    chosen = {f"graph{seed}": Sample.of_onnx(*random_graph(seed, 3)) for seed in LARGE_GRAPHS}
    for build in quantizing_each_channel, large_dynamic_layer, narrow_layers:
        chosen[build.__name__] = build()
    chosen["encoder"] = Sample.of_onnx(*encoder())
    seen = set()
    for kind in KINDS:
        sample = Sample.of_tflite(*kind.case(0))
        if new := kinds_in(sample) - seen:
            chosen[str(kind).replace("-", "_").lower()] = sample
            seen |= new
    return chosen


def test_the_samples_have_every_kind_of_step():
    models = [fix(qkern.load(sample.data)._runner.graph, {}) for sample in samples().values()]
    written = {step.planner for model in models for step in write_model(model).steps}
    kinds = [name.removeprefix("QK_STEP_") for name in CONSTANTS if name.startswith("QK_STEP_")]
    assert written == {f"qk_plan_{kind.lower()}" for kind in kinds}


def targets_of(architecture):
    """QEMU has all of ARM's instructions, and x86's as far as AVX2."""
    names = assembly_targets(architecture)
    if architecture == HOST_ARCHITECTURE:
        return [name for name in names if runs_natively(name)]
    return ["x86_64-avx2", "x86_64-sse2"] if architecture == "x86_64" else names


@pytest.fixture
def source(tmp_path_factory):
    def write(place):
        targets = [name for architecture in TRIPLES for name in targets_of(architecture)]
        files = {f"{name}.model": sample for name, sample in samples().items()}
        compile_samples(place / "out", files, "-t", ",".join(targets))

    return made_once(tmp_path_factory, "every-step", write) / "out"


def assert_all_agree(start, folder, architecture, threads):
    for target in *targets_of(architecture), "portable":
        assert_pythons_bytes([*start, folder / "run_models"], samples(), target, threads)
        report = run(*start, folder / "qkern_check", "--target", target, "--runs", 1, "--profile")
        assert report.count("the bytes agree") == len(samples())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "targets_by_cpu"),
    [
        ("aarch64", {"cortex-a53": "aarch64-neon", "cortex-a76": "aarch64-dot"}),
        ("aarch32", {"cortex-a7": "aarch32-neon", "cortex-r5f": "portable"}),
    ],
)
def test_gcc_builds_for_arm(architecture, targets_by_cpu, source, tmp_path):
    folder = build_copy(source, tmp_path / "built", architecture)
    link_caller(folder, samples(), gcc(architecture))
    assert_all_agree(launcher(architecture), folder, architecture, threads=3)
    for cpu, target in targets_by_cpu.items():
        report = run(*emulator(architecture, cpu), folder / "qkern_check", "--runs", 1)
        assert report.startswith(f"target {target},")


@pytest.mark.slow
def test_cmake_and_clang_build_it_and_the_sanitizers_find_nothing(source, tmp_path):
    folder = shutil.copytree(source, tmp_path / "built")
    options = "-DCMAKE_C_COMPILER=clang-19", f"-DCMAKE_C_FLAGS=-Werror {' '.join(SANITIZERS)}"
    run("cmake", "-S", folder, "-B", folder / "build", "-DCMAKE_BUILD_TYPE=None", *options)
    make(folder / "build")
    for name in "libqkern.a", "qkern_check":
        shutil.move(folder / "build" / name, folder)
    program = link_caller(folder, samples(), "clang-19", "-DSANITIZED", *SANITIZERS)
    for threads in 1, 16:
        assert_all_agree([], folder, HOST_ARCHITECTURE, threads)
    for name, sample in samples().items():  # alone, none finds the threads of another
        assert_pythons_bytes([program], {name: sample}, best_target(), threads=8)
