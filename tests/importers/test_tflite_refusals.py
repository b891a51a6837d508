"""TFLite files that cannot be run are refused at load: quickly, and with the cause."""

import sys
import tracemalloc

import numpy as np
import pytest
from tflite_models import TfliteFile, small_network
from toolbox import ROOT, run

import qkern


def refusal(file, **how):
    with pytest.raises(ValueError) as caught:
        qkern.load(file.to_bytes(**how))
    return str(caught.value)


def test_one_message_lists_every_operator_that_is_not_supported():
    file = TfliteFile()
    x = file.input((1, 4), "int8", 1.0)
    for i, name in enumerate(["UNIDIRECTIONAL_SEQUENCE_LSTM", "RELU", "SIN", "SIN", "NMS", "DIV"]):
        x = file.move(name, [x, x][: 1 + (name == "DIV")], x.shape)
        x.name = f"y{i}"
    shape = file.add("WHERE", [x], (2,), "int32", name="places")
    file.move("TRANSPOSE", [x, shape], x.shape)  # which is not to blame
    assert refusal(file).splitlines() == [
        "the model cannot be run, because of these nodes:",
        "  'y0' (UNIDIRECTIONAL_SEQUENCE_LSTM): this operator is not supported",
        "  'y2' (SIN) and 1 more: this operator is not supported",
        "  'y4' (CUSTOM 'NMS'): this operator is not supported",
        "  'y5' (DIV): it is not supported for int8",
        "  'places' (WHERE): this operator is not supported",
    ]


def dense(dtype="int8", scale=1.0, **options):
    file = TfliteFile()
    x = file.input((1, 2), dtype, scale)
    weights = file.constant(np.ones((3, 2), "float32" if scale is None else "int8"), scale)
    file.add("FULLY_CONNECTED", [x, weights], (1, 3), dtype, scale, **options)
    return file


def changed(number, **fields):
    file = dense()
    vars(file.tensors[number]).update(fields)
    return file


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (dense("float32", None), "this is a float model"),
        (dense("int16"), "quantized to int16, and only int8 and uint8 are supported"),
        (dense(fused_activation_function=4), "FusedActivationFunction is 4"),
        (dense(weights_format=1), "WeightsFormat is 1"),
        (changed(0, scale=np.nan), "has the scale nan"),
        (changed(0, zero_point=128), "has the zero point 128"),
        (changed(0, shape=(1, 3)), "cannot reshape its input, of shape (1, 3)"),
        (changed(1, scale=[1.0, 2.0]), "2 scales, and 3 output channels"),
        (changed(1, shape=(3, 20)), "is int8 of shape (3, 20), and has 6 bytes"),
        (changed(1, data=None), "not an input, a constant or an earlier result"),
        (changed(2, scale=None), "has 0 scales"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_cause_is_named(file, cause):
    assert cause in refusal(file)


@pytest.mark.parametrize("by_offset", [False, True])
def test_a_truncated_file_says_so(by_offset):
    data = small_network().to_bytes(by_offset=by_offset)
    for size in range(0, len(data) - 16, 13):
        with pytest.raises(ValueError, match="truncated"):
            qkern.load(data[:size])


@pytest.mark.parametrize(
    ("operator", "operands"),
    [
        ("PAD", [[[0, 0], [0, 99_999], [0, 99_999], [0, 0]]]),
        ("MIRROR_PAD", [[[0, 0], [0, 2**30], [0, 0], [0, 0]]]),
        ("RESIZE_BILINEAR", [[99_999, 99_999]]),
        ("RESIZE_NEAREST_NEIGHBOR", [[2**31 - 1, 4]]),
        ("TILE", [[999, 999, 999, 999]]),
        ("BROADCAST_TO", [[2**31 - 1, 2, 2, 999]]),
        ("SPACE_TO_BATCH_ND", [[99_999, 99_999], [[0, 99_997], [0, 99_997]]]),
    ],
)
def test_a_small_file_cannot_ask_for_much(operator, operands):
    file = TfliteFile()
    file.move(operator, [file.input((1, 2, 2, 1), "int8", 1.0), *operands], (1, 2, 2, 1))
    tracemalloc.start()
    try:
        message = refusal(file)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()
    assert "the limit is" in message or "too many" in message


@pytest.mark.parametrize("seeds", [(0, 800), pytest.param((800, 4000), marks=pytest.mark.slow)])
def test_damaged_files_load_or_are_refused_within_bounds(seeds):
    """In a process of its own, so that its memory can be measured, and a crash is seen."""
    printed = run(sys.executable, ROOT / "tests/support/tflite_fuzzing.py", *seeds)
    loaded, cpu_seconds, memory = map(float, printed.split()[-3:])
    assert 0.2 < loaded / (seeds[1] - seeds[0]) < 0.8  # so both ways were taken
    assert cpu_seconds < 5 and memory < 10**8


def error_without(package, path):
    program = """if True:
        import sys, qkern
        sys.modules[sys.argv[1]] = None
        try:
            qkern.load(sys.argv[2])
        except (ModuleNotFoundError, ValueError) as error:
            print(error)
    """
    return run(sys.executable, "-c", program, package, path)


def test_without_its_package_the_error_names_the_extra(tmp_path):
    (path := tmp_path / "model").write_bytes(dense().to_bytes())
    assert "qkern[tflite]" in error_without("tflite", path)


def test_a_failed_download_does_not_ask_for_the_onnx_package(tmp_path):
    (path := tmp_path / "model.TFLite").write_text("<!DOCTYPE html>")
    assert "model.TFLite is not an ONNX model or a TFLite model" in error_without("onnx", path)
