"""A compiled folder, built for this CPU: its headers, its functions and its qkern_check."""

import os
import re
import shutil

import numpy as np
import pytest
from compiled_models import Sample, assert_pythons_bytes, compile_samples, link_caller
from onnx_models import Builder, classifier
from tflite_models import TfliteFile, random_parameters, small_network
from toolbox import assembly_targets, attempt, made_once, make, run

from qkern._build.targets import HOST_ARCHITECTURE
from qkern.cli._c_names import model_names

TARGET = assembly_targets(HOST_ARCHITECTURE)[-1]  # which every such CPU has
AWKWARD = 'a "b" */ \\ ??/ %s\n\u00e9'
STRICT = "-Wall", "-Wextra", "-pedantic", "-Werror"


def dense_layers(*sizes, names=("x",), rows=1):
    """For each of the inputs that are named."""
    rng, file, outputs = np.random.default_rng(0), TfliteFile(), []
    for name in names:
        x = file.input((rows, sizes[0]), "int8", 0.25, -3, name=name)
        for size in sizes[1:]:
            *parameters, scale = random_parameters(file, rng, x, (size, x.shape[1]))
            x = file.add("FULLY_CONNECTED", [x, *parameters], (rows, size), "int8", scale / 2, 5)
        x.name = f"{name} {AWKWARD}"
        outputs.append(x)
    return Sample.of_tflite(file, outputs=outputs)


def no_layers():
    """Outputs that are an input, constants and nothing."""
    b = Builder()
    x = b.input(np.int64([[3, -4, 2**40]]))
    outputs = x, b.node("Identity", np.float16([1.5, -2])), b.node("Slice", x, [1], [1], [1])
    return Sample.of_onnx(b.model(*outputs, b.weights(3)), b.feeds)


FILES = {
    "net.tflite": Sample.of_tflite(small_network()),
    "classifier.onnx": Sample.of_onnx(*classifier(symbolic=False)),
    "bottleneck.tflite": dense_layers(4, 64, 2),
    "wide.tflite": dense_layers(256, 128, rows=512),
    "3d model.tflite": dense_layers(3, 2, names=("in:0", "in_0", AWKWARD)),
    "stdio.tflite": dense_layers(5, 2, names=("in:0", "in_0")),
    "empty.onnx": no_layers(),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    def build(place):
        (place / "printed").write_text(compile_samples(place / "out", FILES, "-t", TARGET))
        assert make(place / "out", "CFLAGS=-Werror -O0", "LDFLAGS=-static") == ""
        # Linked statically, the C library's own allocations are counted too.
        link_caller(place / "out", samples(place), "gcc", "-static")

    return made_once(tmp_path_factory, "compiled", build) / "out"


def samples(folder):
    return dict(zip(model_names([folder / name for name in FILES]), FILES.values(), strict=True))


def run_c(folder, tmp_path, text, compiler=("gcc", "-std=c11")):
    (tmp_path / "main.c").write_text(text)
    words = f"-I{folder}", "main.c", "-xnone", folder / "libqkern.a", "-pthread", "-o", "main"
    run(*compiler, *STRICT, *words, cwd=tmp_path)
    return run(tmp_path / "main")


# ---- The functions ----


@pytest.mark.parametrize("target", [TARGET, "portable"])
@pytest.mark.parametrize("threads", [1, 4])
def test_a_run_gives_pythons_bytes_and_allocates_nothing(target, threads, folder):
    assert_pythons_bytes([folder / "run_models"], samples(folder), target, threads)


def test_the_callers_output_is_not_used_as_scratch(folder):
    """The program has canaries after its two bytes, where the 64 hidden values would reach."""
    sample = FILES["bottleneck.tflite"]
    assert sample.outputs()[0].nbytes == 2
    assert_pythons_bytes([folder / "run_models"], {"bottleneck": sample}, TARGET)


def test_a_failed_allocation_gives_a_status_and_leaks_nothing(folder):
    failing = os.environ | {"FAIL_ALLOCATIONS": "1"}
    assert_pythons_bytes([folder / "run_models"], samples(folder), TARGET, env=failing)


def test_the_printed_working_memory_is_what_a_model_holds(folder):
    printed = (folder.parent / "printed").read_text()
    said = dict(re.findall(rf"^{TARGET} +\d* +(\w+) +([\d.]+)$", printed, re.MULTILINE))
    held = assert_pythons_bytes([folder / "run_models"], samples(folder), TARGET)
    assert said.keys() == held.keys()
    for name, size in held.items():
        assert float(said[name]) * 1000 == pytest.approx(size, abs=500), name


def test_mistakes_get_a_status_and_a_message(folder, tmp_path):
    text = """#include <stdio.h>
        #include "classifier.h"
        #include "wide.h"
        static void say(qkern_status status) { puts(status ? qkern_last_error() : "fine"); }
        static int8_t many[WIDE_INPUT0_BYTES], few[WIDE_OUTPUT0_BYTES];
        static qkern_status run_wide(wide_model *m) {
          return wide_run(m, (const void *[]){many}, (void *[]){few});
        }
        static void run_again(void *user, qkern_task task, void *argument, size_t count) {
          say(run_wide(*(wide_model **)user));
          while (count--) task(argument, count);
        }
        int main(void) {
          static float x[CLASSIFIER_INPUT0_ELEMENTS + 1], y[CLASSIFIER_OUTPUT0_ELEMENTS];
          classifier_model *m;
          say(classifier_create(NULL, NULL));
          say(classifier_create(NULL, &m));
          say(classifier_run(NULL, (const void *[]){x}, (void *[]){y}));
          say(classifier_run(m, NULL, (void *[]){y}));
          say(classifier_run(m, (const void *[]){x}, (void *[]){NULL}));
          say(classifier_run(m, (const void *[]){(char *)x + 1}, (void *[]){y}));
          say(classifier_run(m, (const void *[]){x}, (void *[]){x + 8}));
          say(classifier_run(m, (const void *[]){x + 1}, (void *[]){y}));
          classifier_destroy(m);
          classifier_destroy(NULL);
          wide_model *w;
          wide_create(&(qkern_context){.threads = 2, .parallel_for = run_again, .user = &w}, &w);
          say(run_wide(w));
          qkern_tensor t = {many, 1, 1, 1, 4, QKERN_INT8, 1, 0};
          say(qkern_lookup(NULL, &t, &t, few));
        }"""
    assert run_c(folder, tmp_path, text).splitlines() == [
        "model is NULL",
        "fine",
        "model is NULL",
        "inputs or outputs is NULL",
        "output 0 is NULL",
        "input 0 is not aligned for its elements of 4 bytes",
        "output 0 overlaps an input or another output",
        "fine",
        "the model is already running; create one for each thread",
        "fine",
        "this library only runs models; see `qkern generate`",
    ]


@pytest.mark.parametrize("compiler", ["gcc -std=c11", "g++ -std=c++11"])
def test_any_names_make_one_program(compiler, folder, tmp_path):
    text = r"""#include <stdio.h>
        #include "model_3d_model.h"
        #include "model_stdio.h"
        #define SHOW(x) { \
          int shape[] = x##_SHAPE; \
          printf("%s|%d %d %dx%d %d %g %d\n", x##_NAME, x##_INDEX, x##_RANK, shape[0], shape[1], \
                 x##_TYPE == QKERN_INT8 && sizeof(x##_ELEMENT) == 1, x##_SCALE, x##_ZERO_POINT); }
        int main(void) {
          SHOW(MODEL_3D_MODEL_INPUT_IN_0) SHOW(MODEL_3D_MODEL_INPUT_IN_0_2)
          SHOW(MODEL_3D_MODEL_INPUT2) SHOW(MODEL_STDIO_INPUT_IN_0) SHOW(MODEL_STDIO_INPUT_IN_0_2)
          model_3d_model_destroy(NULL), model_stdio_destroy(NULL);
        }"""
    rows = [("in:0", 0, 3), ("in_0", 1, 3), (AWKWARD, 2, 3), ("in:0", 0, 5), ("in_0", 1, 5)]
    wanted = "".join(f"{name}|{index} 2 1x{size} 1 0.25 -3\n" for name, index, size in rows)
    assert run_c(folder, tmp_path, text, compiler.split()) == wanted


# ---- qkern_check ----


def test_the_check_prints_the_target_and_the_times(folder):
    first, *lines = run(folder / "qkern_check", "--runs", 2, "--threads", 3).splitlines()
    assert first == f"target {TARGET}, 3 threads"
    pattern = r"(\w+): the bytes agree, \d+\.\d{3} ms a run \(the mean of 2\)"
    assert [re.fullmatch(pattern, line)[1] for line in lines] == list(samples(folder))

    profile = run(folder / "qkern_check", "--runs=1", "--profile", "--target=Portable")
    assert re.search(r"^ +\d+\.\d{3} ms +\w*gemm\w*_portable +node 'stem' \(Conv", profile, re.M)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--runs 0", "--runs takes a number from 1"),
        ("--runs=", "--runs takes a number from 1"),
        ("--threads", "--threads takes a number from 1"),
        ("--target z80", f"no target named z80; choose from {TARGET} portable"),
        ("--target", "name a target; choose from"),
        ("--targets portable", "there is no option --targets"),
        ("fast", "there is no option fast"),
    ],
)
def test_the_check_refuses_bad_options(words, message, folder):
    done = attempt(folder / "qkern_check", *words.split())
    assert (done.returncode, done.stdout) == (2, "") and message in done.stderr


def test_the_check_exits_with_1_if_a_weight_changes(folder, tmp_path):
    """And names the layer, and goes on to the other models."""
    file = small_network()
    (weights,) = (o.inputs[1].data for o in file.operators if o.name == "FULLY_CONNECTED")
    program = shutil.copy(folder / "qkern_check", tmp_path)
    data = (folder / "qkern_check").read_bytes()
    assert data.count(weights.tobytes()) == 1
    with open(program, "wb") as changed:
        changed.write(data.replace(weights.tobytes(), (-weights).tobytes()))
    done = attempt(program, "--runs", 1)
    assert done.returncode == 1
    assert done.stdout.splitlines()[1:3] == [
        "net: output 0 differs",
        "net: the first difference is at node 'scores' (FULLY_CONNECTED)",
    ]
    assert done.stdout.count("the bytes agree") == len(FILES) - 1
