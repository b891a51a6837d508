"""TFLite files as converters write them. test_tflite_recorded.py has each operator's bytes."""

import copy
import os
import pickle
import threading

import numpy as np
import onnx
import pytest
from tflite_models import SAME, VALID, TfliteFile, random_codes, small_network

import qkern

ONE = {"stride_w": 1, "stride_h": 1}


def outputs(file, *inputs, **how):
    model = qkern.load(file.to_bytes(**how))
    feed = {item.name: value for item, value in zip(model.inputs, inputs, strict=True)}
    return [array.tolist() for array in model.run(feed)]


def dense(weights, scale=1.0, bias=()):
    file = TfliteFile()
    x = file.input((1, len(weights[0])), "int8", 1.0)
    operands = [x, file.constant(np.int8(weights), scale), *bias]
    file.add("FULLY_CONNECTED", operands, (1, len(weights)), "int8", 1.0)
    return file


def conv(weights, zero_point=0):
    file = TfliteFile()
    x = file.input((1, 1, 1, 1), "int8", 1.0, zero_point)
    operands = [x, file.constant(np.int8(weights), 1.0), file.constant(np.int32([0]), 1.0)]
    file.add("CONV_2D", operands, x.shape, "int8", 1.0, padding=SAME, **ONE)
    return file


def test_fully_connected_has_a_scale_for_each_channel():
    assert outputs(dense([[10], [10]], [0.1, 0.5]), [[4]]) == [[[4, 20]]]


def test_a_bias_index_of_minus_one_is_no_bias():
    assert outputs(dense([[3, 4]], bias=[None]), [[1, 2]]) == [[[11]]]


@pytest.mark.parametrize("fields", [["old"], ["new"], ["old", "new"]])
def test_either_opcode_field_will_do(fields):
    assert outputs(conv([[[[3]]]]), [[[[2]]]], opcode_fields=fields) == [[[[[6]]]]]


def test_same_padding_is_the_zero_point():
    assert outputs(conv(np.ones((1, 3, 3, 1)), -128), [[[[-126]]]]) == [[[[[2]]]]]


def test_a_dead_channel_may_have_a_scale_of_zero():
    assert outputs(dense([[10], [0]], [0.5, 0.0]), [[4]]) == [[[20, 0]]]


def test_the_scales_of_a_bias_do_not_matter():
    file = dense([[3], [4]])
    file.operators[0].inputs.append(file.constant(np.int32([1, 2]), [1.0, 1.0], axis=3))
    assert outputs(file, [[2]]) == [[[7, 10]]]


def test_constants_may_follow_the_flatbuffer_and_so_may_an_archive():
    file = dense([[3, 4]])
    assert outputs(file, [[1, 2]], by_offset=True) == [[[11]]]
    model = qkern.load(file.to_bytes() + b"PK\x05\x06" + bytes(18))
    assert model.run([[1, 2]])[0].tolist() == [[11]]


def test_only_the_first_subgraph_counts():
    other = TfliteFile()
    other.add("SIN", [other.input((1,), "float32")], (1,), "float32")
    assert outputs(dense([[3, 4]]), [[1, 2]], others=[other]) == [[[11]]]


def test_names_that_are_empty_or_repeat_are_told_apart():
    file = TfliteFile()
    parts = [file.input((1,), "int8", 1.0, name=name) for name in ("", "a", "a", "a_2")]
    y = file.add("CONCATENATION", parts, (4,), "int8", 1.0, name="", axis=0)
    model = qkern.load(file.to_bytes([y, parts[1], parts[2]]))
    assert [item.name for item in model.inputs] == ["input_0", "a", "a_2_", "a_2"]
    assert model.outputs == ["output_0", "a", "a_2_"]
    results = model.run({"input_0": [1], "a": [2], "a_2_": [3], "a_2": [4]})
    assert [array.tolist() for array in results] == [[1, 2, 3, 4], [2], [3]]


@pytest.mark.parametrize(
    ("inputs", "options"), [([[3, -1]], {}), ([], {"new_shape": [-1, 2]}), ([], {})]
)
def test_reshape_finds_its_shape_wherever_it_is(inputs, options):
    file = TfliteFile()
    file.move("RESHAPE", [file.input((6,), "int8", 1.0), *inputs], (3, 2), **options)
    assert outputs(file, list(range(6))) == [[[0, 1], [2, 3], [4, 5]]]


def test_shapes_that_a_model_computes_follow_its_input():
    """As Keras writes Conv2DTranspose and Flatten, for images of any size."""
    file = TfliteFile()
    x = file.input((1, 1, 1, 1), "int8", 1.0, signature=(-1, -1, -1, 1))
    shape = file.add("SHAPE", [x], (4,), "int32", out_type=2)
    batch, *sizes = (
        file.move("STRIDED_SLICE", [shape, [i], [i + 1], [1]], (), shrink_axis_mask=1)
        for i in range(3)
    )
    doubled = [file.move("MUL", [size, 2], ()) for size in sizes]
    wanted = file.move("PACK", [batch, *doubled, 1], (4,), values_count=4)
    weights = file.constant(np.ones((1, 2, 2, 1), np.int8), 1.0)
    window = {"padding": VALID, "stride_w": 2, "stride_h": 2}
    y = file.add("TRANSPOSE_CONV", [wanted, weights, x], (1, 2, 2, 1), "int8", 1.0, **window)
    file.move("RESHAPE", [y, file.move("PACK", [batch, -1], (2,), values_count=2)], (1, 4))
    model = qkern.load(file.to_bytes())
    assert model.inputs[0].shape == ("batch", "?", "?", 1)
    for size in (1, 1, 1, 1), (3, 2, 5, 1):
        image = random_codes(np.random.default_rng(0), size, "int8")
        expected = image.repeat(2, 1).repeat(2, 2).reshape(len(image), -1)
        np.testing.assert_array_equal(model.run(image)[0], expected, strict=True)


def test_int8_parts_are_brought_to_the_scale_of_their_concatenation():
    """Both oracles refuse this."""
    file = TfliteFile()
    parts = [file.input((2,), "int8", 1.0, 3), file.input((2,), "int8", 0.5, -1)]
    file.add("CONCATENATION", parts, (4,), "int8", 0.5, -1, axis=0, fused_activation_function=1)
    assert outputs(file, [13, 100], [7, -9]) == [[19, 127, 7, -1]]


def test_a_concatenation_or_a_part_of_one_may_have_no_scale():
    file = TfliteFile()
    parts = [file.input((1,), "int8", scale) for scale in (0.5, 1.0, None)]
    file.add("CONCATENATION", parts, (3,), "int8", axis=0)
    assert outputs(file, [3], [3], [3]) == [[3, 6, 3]]


def test_floats_past_the_codes_saturate():
    file = TfliteFile()
    file.add("QUANTIZE", [file.input((6,), "float32")], (6,), "int8", 1.0)
    floats = [np.inf, -np.inf, np.nan, 1e20, 2.5, -0.5]
    assert outputs(file, floats) == [[127, -128, 127, 127, 3, -1]]


def test_an_index_out_of_range_fails_the_run():
    file = TfliteFile()
    file.move(
        "GATHER_ND", [file.constant(np.int8([[1, 2], [3, 4]])), file.input((2,), "int32")], ()
    )
    assert outputs(file, [1, 0]) == [3]
    with pytest.raises(ValueError, match=r"GATHER_ND.*index 2 is out of bounds"):
        outputs(file, [0, 2])


def test_a_convolution_takes_over_the_pad_before_it():
    file = TfliteFile()
    x = file.input((1, 1, 1, 1), "int8", 1.0, 5)
    padded = file.move("PAD", [x, [[0, 0], [0, 1], [1, 0], [0, 0]]], (1, 2, 2, 1))
    weights = file.constant(np.int8([1, 2, 3, 4]).reshape(1, 2, 2, 1), 1.0)
    file.add("CONV_2D", [padded, weights], x.shape, "int8", 1.0, padding=VALID, **ONE)
    model = qkern.load(file.to_bytes())
    assert model.run([[[[8]]]])[0].item() == 6
    assert "pad" not in [node.operator for node in model._runner.graph.nodes]


def kinds_of_steps(model, *inputs):
    program, _ = model._runner.prepare(*inputs)
    return [step.kind for step in program.steps]


def test_functions_of_one_tensor_are_one_table_in_the_layer_before_them():
    """2 * x * LOGISTIC(x) - 1."""
    file = conv([[[[1]]]])
    x = file.tensors[-1]
    gate = file.add("LOGISTIC", [x], x.shape, "int8", 1 / 256, -128)
    y = file.move("MUL", [file.move("MUL", [x, gate], x.shape), file.constant(np.int8(2), 1.0)], ())
    file.move("SUB", [y, file.constant(np.int8(1), 1.0)], x.shape)
    model = qkern.load(file.to_bytes())
    assert [model.run([[[[code]]]])[0].item() for code in (-20, 2, 20)] == [-1, 3, 39]
    assert kinds_of_steps(model, [[[[0]]]]) == ["conv"]


def test_codes_that_are_moved_keep_their_scale_if_the_file_gives_them_none():
    file = TfliteFile()
    x = file.add("RESHAPE", [file.input((2, 1), "int8", 0.5, 3), [2]], (2,), "int8")
    x = file.add("REVERSE_V2", [x, [0]], (2,), "int8", name="codes")
    y = file.add("DEQUANTIZE", [x], (2,), "float32")
    model = qkern.load(file.to_bytes([x, y]))
    assert model.quantizations["codes"] == (0.5, 3)
    assert model.run([[5], [2]])[1].tolist() == [-0.5, 1]


@pytest.mark.parametrize("unknown", [{"shape": ()}, {"shape": [1] * 4, "signature": [-1] * 4}])
def test_a_file_may_leave_the_shapes_of_its_results_unknown(unknown):
    file = small_network()
    image = random_codes(np.random.default_rng(0), (1, 8, 8, 3), "int8")
    expected = outputs(file, image)
    for operator in file.operators:
        vars(operator.outputs[0]).update(unknown)
    assert outputs(file, image) == expected


def test_an_empty_constant_needs_no_buffer():
    file = TfliteFile()
    file.move("RESHAPE", [file.input((1, 1), "int8", 1.0), file.tensor((0,), "int32")], ())
    assert outputs(file, [[7]]) == [7]


def test_an_output_may_be_an_input_or_a_constant_or_come_twice():
    file = dense([[3, 4]])
    x, weights, y = file.tensors
    assert outputs(file, [[1, 2]], outputs=[y, x, weights, y]) == [
        [[11]],
        [[1, 2]],
        [[3, 4]],
        [[11]],
    ]


def test_a_sum_that_could_overflow_is_refused():
    def total(count):
        file = TfliteFile()
        file.add("SUM", [file.input((count,), "int8", 1.0, -128), [0]], (), "int8", 2.0**-9, -128)
        return outputs(file, np.full(count, 127, np.int8))

    assert total(2**12) == [127]
    with pytest.raises(ValueError, match=r"SUM.*4096"):
        total(2**12 + 1)


@pytest.fixture(scope="module")
def network():
    images = np.random.default_rng(0).standard_normal((3, 8, 8, 3), np.float32)
    data = small_network(floats=True).to_bytes()
    return data, images, qkern.load(data).run(images)[0]


def test_a_batch_gives_what_its_images_do(network):
    data, images, expected = network
    model = qkern.tflite.load(bytearray(data))
    assert len(np.unique(expected)) > 5
    np.testing.assert_array_equal([model.run(x[None])[0][0] for x in images], expected)


def test_it_pickles_and_copies(network):
    data, images, expected = network
    model = qkern.load(data)
    assert b"qkern.tflite" not in pickle.dumps(model)
    for other in pickle.loads(pickle.dumps(model)), copy.deepcopy(model):
        assert other.inputs == model.inputs
        np.testing.assert_array_equal(other.run(images)[0], expected, strict=True)


def test_it_gives_the_scales_that_its_user_needs(network):
    file = small_network(dtype="uint8")
    model = pickle.loads(pickle.dumps(qkern.load(file.to_bytes())))
    scores = float(np.float32(file.tensors[-1].scale)), 108
    assert model.quantizations == {"image": (float(np.float32(0.02)), 131), "scores": scores}
    assert qkern.load(network[0]).quantizations == {}


def test_an_input_of_codes_takes_a_qtensor_of_its_own_scale():
    model = qkern.load(small_network().to_bytes())
    pixels = np.linspace(-2, 2, 192).reshape(1, 8, 8, 3)
    image = qkern.quantize(pixels, 0.02, 3, np.int8)
    for inputs in image, {"image": image}:
        np.testing.assert_array_equal(model.run(inputs), model.run(image.codes), strict=True)

    scaling = r"the scale 0\.0199999996 and the zero point 3"
    for other in (0.03, 3), (0.02, 4), ([0.02] * 3, [3] * 3, 3):
        with pytest.raises(ValueError, match=f"it must have {scaling}"):
            model.run(qkern.QTensor(image.codes, *other))
    with pytest.raises(TypeError, match="is uint8; it must be int8"):
        model.run(qkern.quantize(pixels, 0.02, 3, np.uint8))
    with pytest.raises(TypeError, match=f"is float64; it must be int8, .* with {scaling}"):
        model.run({"image": pixels})


def test_the_content_tells_the_format(network, tmp_path):
    data, images, expected = network
    (path := tmp_path / "a model.onnx").write_bytes(data)
    np.testing.assert_array_equal(qkern.load(path).run(images)[0], expected)
    with pytest.raises(ValueError, match=r"a model\.onnx is not an ONNX model, or"):
        qkern.onnx.load(path)
    with pytest.raises(ValueError, match="the data is not a TFLite model"):
        qkern.tflite.load(onnx.ModelProto(ir_version=9).SerializeToString())
    with pytest.raises(ValueError, match="the data is not an ONNX model or a TFLite model"):
        qkern.load(data[:3] + b"\xff" * 20)
    with pytest.raises(TypeError, match="a path or bytes, not int"):
        qkern.tflite.load(3)


def test_a_pipe_is_read_once(network, tmp_path):
    data, images, expected = network
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[data], daemon=True).start()
    np.testing.assert_array_equal(qkern.load(pipe).run(images)[0], expected)
