"""What goes into the ONNX files. Each function builds a graph, and returns its outputs' names."""

import numpy as np

MICROSOFT = {"domain": "com.microsoft"}


def q(b, x, scale=0.031, zero_point=120, dtype=np.uint8):
    return b.node("QuantizeLinear", x, scale, dtype(zero_point))


def codes(b, *shape, dtype=np.uint8):
    return b.random.integers(0, 256, shape, np.uint8).view(dtype)


def activation(b, *shape, scale=0.031, zero_point=120, dtype=np.uint8):
    """An input of codes, dequantized."""
    x = b.input(codes(b, *shape, dtype=dtype))
    return b.node("DequantizeLinear", x, scale, dtype(zero_point))


def conv(b, x, outputs, inputs, size, **attributes):
    weights, bias = b.weights(outputs, inputs, size, size, axis=0), b.random.normal(0, 0.3, outputs)
    return b.node("Conv", x, weights, bias, pads=[size // 2] * 4, **attributes)


def resnet(b):
    x = b.qdq(b.image(1, 3, 20, 18, symbolic=("batch", 3, "height", "width")))
    x = b.qdq(b.node("Relu", conv(b, x, 16, 3, 7, strides=[2, 2])), 0.03, 0)
    x = b.qdq(b.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 0.03, 0)
    y = b.qdq(b.node("Relu", conv(b, x, 16, 16, 3)), 0.05, 0)
    y = b.qdq(conv(b, y, 16, 16, 3), 0.11)
    x = b.qdq(b.node("Relu", b.node("Add", y, x)), 0.07, 0)
    y = b.qdq(conv(b, x, 8, 16, 1), 0.04, 0)  # with the Relu folded into the range
    y = b.qdq(conv(b, y, 8, 8, 3, strides=[2, 2]), 0.04, 0)
    y, shortcut = conv(b, y, 24, 8, 1), conv(b, x, 24, 16, 1, strides=[2, 2])
    features = b.qdq(b.node("Add", b.qdq(y, 0.035), b.qdq(shortcut, 0.09)), 0.04, 0)
    x = b.qdq(b.node("GlobalAveragePool", features), 0.03, 0)
    x = b.qdq(b.node("Flatten", x), 0.03, 0)
    return [b.qdq(b.node("Gemm", x, b.weights(40, 24, axis=0), transB=1), 0.04)]


def mobilenet(b):
    def qdq(x, scale, zero_point):
        return b.qdq(x, scale, zero_point, np.int8)

    x = qdq(b.image(1, 8, 9, 9), 0.03, 3)
    y = qdq(b.node("Clip", conv(b, x, 24, 8, 1), 0.0, 6.0), 0.0235, -128)
    y = qdq(conv(b, y, 24, 1, 3, group=24), 0.013, -7)
    y = qdq(b.node("HardSwish", y), 0.007, -70)
    gate = qdq(b.node("ReduceMean", y, [2, 3]), 0.004, -50)
    gate = qdq(b.node("HardSigmoid", qdq(conv(b, gate, 24, 24, 1), 0.01, 0)), 1 / 256, -128)
    y = qdq(conv(b, qdq(b.node("Mul", y, gate), 0.004, -60), 8, 24, 1), 0.009, 5)
    return [q(b, b.node("Add", x, y), 0.033, -2, np.int8)]


def unet(b):
    x = b.qdq(b.image(1, 4, 6, 8, symbolic=("batch", 4, "height", "width")))
    y = b.qdq(conv(b, b.qdq(b.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])), 6, 4, 3))
    grown = b.qdq(b.node("ConvTranspose", y, b.weights(6, 3, 2, 2, axis=1), strides=[2, 2]), 0.01)
    resized = b.qdq(b.node("Resize", y, "", [1.0, 1, 2, 2]))
    y = b.qdq(b.node("Concat", x, grown, resized, axis=1), 0.027, 110)
    y = b.qdq(b.node("Pad", y, [0, 0, 1, 1] * 2), 0.027, 110)
    return [q(b, b.node("Conv", y, b.weights(3, 13, 3, 3)))]


def convolutions(b):
    x, line = activation(b, 2, 4, 7, 6), activation(b, 2, 4, 13, zero_point=-5, dtype=np.int8)
    unsigned = b.node("DequantizeLinear", codes(b, 3, 4, 2, 2), 0.002, np.uint8(131))
    bias = np.int32([-9000, 400, 7000])
    exact, rescaled = (b.node("DequantizeLinear", bias, 0.031 * 0.002 * n) for n in (1, 3))
    per_channel = codes(b, 3, 4, 1, 1, dtype=np.int8), [0.001, 0.002, 0.003], np.int8([-3, 0, 9])
    uneven = {"group": 2, "dilations": [1, 2], "strides": [2, 1], "pads": [0, 2, 1, 0]}
    results = [
        b.node("Conv", x, unsigned, exact),
        b.node("Conv", x, unsigned, rescaled, auto_pad="VALID"),
        b.node("Conv", x, b.node("DequantizeLinear", *per_channel, axis=0)),
        b.node("Conv", x, b.weights(6, 2, 3, 2, axis=0), **uneven),
        b.node("Conv", x, b.weights(8, 1, 5, 5), group=4, auto_pad="SAME_UPPER", strides=[2, 2]),
        b.node("Clip", b.node("Conv", x, b.weights(2, 4, 2, 2), auto_pad="SAME_LOWER"), -0.4, 0.9),
        b.node("Conv", line, b.weights(5, 4, 3, axis=0), np.linspace(-1, 1, 5), strides=[2]),
        b.node("ConvTranspose", x, b.weights(4, 1, 3, 2), output_padding=[1, 0], **uneven),
        b.node("ConvTranspose", x, b.weights(4, 1, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER"),
        b.node("ConvTranspose", line, b.weights(4, 2, 4, axis=1), strides=[2], output_shape=[27]),
    ]
    return [q(b, y) for y in results]


def products(b):
    x, stack = activation(b, 7, 12), activation(b, 2, 5, 12, zero_point=4, dtype=np.int8)
    bias = np.linspace(-1, 1, 9)
    results = [
        b.node("Gemm", x, b.weights(12, 9, axis=1), bias),
        b.node("Relu", b.node("Gemm", x, b.weights(9, 12), bias, transB=1, alpha=1.5, beta=0.5)),
        b.node("Gemm", x, b.weights(7, 9), transA=1),
        b.node("MatMul", stack, b.weights(12, 9, axis=1)),
        b.node("MatMul", stack, b.weights(12)),
        b.node("MatMul", stack, b.weights(2, 12, 3)),
        b.node("Add", b.qdq(b.node("MatMul", x, b.weights(12, 9))), b.weights(9)),
    ]
    return [q(b, y) for y in results]


def rounding(b):
    """Values on and near ties, where another order of operations gives other codes."""
    ramp, zero = b.input(np.arange(256, dtype=np.uint8).reshape(256, 1)), np.uint8(0)
    scales = np.arange(1, 13, dtype=np.float32) / 12 * np.float32(0.7) / np.float32(0.3)
    weights = np.ones((1, 12), np.int8), scales, np.zeros(12, np.int8)
    x = b.node("DequantizeLinear", ramp, 0.5, np.uint8(127))
    return [
        b.node("QLinearMatMul", ramp, 0.3, zero, *weights, 0.7, zero),
        q(b, b.input(np.arange(256, dtype=np.float32) / 255), 2 / 255, 0),
        q(b, x, 1.0, 3, np.int8),
        q(b, b.node("ReduceMean", b.node("Reshape", x, [128, 2]), [1]), 0.5, 127),
    ]


def quantization(b):
    x = b.image(2, 3, 8)
    per_axis = [0.01, 0.02, 0.04], np.int8([-9, 0, 30])
    blocked = b.random.uniform(0.01, 0.05, (2, 3, 2)), codes(b, 2, 3, 2) // 8 + np.uint8(110)
    results = [b.qdq(x), b.node("QuantizeLinear", x, 0.02, output_dtype=3)]
    for parameters, attributes in (per_axis, {}), (blocked, {"axis": 2, "block_size": 4}):
        y = b.node("QuantizeLinear", x, *parameters, **attributes)
        results += [y, b.node("DequantizeLinear", y, *parameters, **attributes)]
    y = b.node("QuantizeLinear", x, 0.02, np.uint8(99), **MICROSOFT)
    return [*results, b.node("DequantizeLinear", y, 0.02, np.uint8(99), **MICROSOFT)]


def qoperator(b):
    image, matrix = b.input(codes(b, 1, 4, 7, 6)), b.input(codes(b, 5, 12))
    given, output = (0.031, np.uint8(120)), (0.043, np.uint8(111))
    x, rows = (image, *given), (matrix, *given)
    filters, columns = codes(b, 4, 4, 3, 3, dtype=np.int8), codes(b, 12, 4, dtype=np.int8)
    per_channel = [0.001, 0.002, 0.003, 0.0015], np.zeros(4, np.int8)
    bias = np.int32([-9000, 400, 7000, 0])
    y = b.node("QLinearConv", *x, filters, *per_channel, *output, bias, pads=[1] * 4), *output

    def contrib(operator, *inputs, **attributes):
        return b.node(operator, *inputs, **attributes, **MICROSOFT)

    return [
        y[0],
        b.node("QLinearMatMul", *rows, columns, *per_channel, *output),
        b.node("ConvInteger", image, filters, np.uint8(120), np.int8(3), strides=[2, 2]),
        b.node("MatMulInteger", matrix, columns, np.uint8(120), np.int8([1, -2, 0, 5])),
        b.node("MaxPool", y[0], kernel_shape=[2, 2]),
        contrib("QGemm", *rows, columns.T.copy(), *per_channel, bias, *output, transB=1),
        contrib("QLinearAdd", *x, *y, 0.057, np.uint8(125)),
        contrib("QLinearMul", *x, *y, 0.11, np.uint8(125)),
        contrib("QLinearConcat", *output, *x, *y, axis=1),
        contrib("QLinearAveragePool", *x, *output, kernel_shape=[3, 2], strides=[2, 2]),
        contrib("QLinearGlobalAveragePool", *x, 0.01, np.uint8(111)),
        contrib("QLinearGlobalAveragePool", *x, 0.01, np.uint8(111), channels_last=1),
        contrib("QLinearReduceMean", *x, *output, axes=[1], keepdims=0),
        contrib("QLinearLeakyRelu", *x, *output, alpha=0.2),
        contrib("QLinearSigmoid", *x, 1 / 256, np.uint8(0)),
    ]


def pools(b):
    x, line = activation(b, 2, 5, 8, 7), activation(b, 2, 3, 13, zero_point=-5, dtype=np.int8)
    window = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}
    maxima, indices = b.node("MaxPool", x, outputs=2, **window)
    results = [
        maxima,
        b.node("MaxPool", x, kernel_shape=[2, 2], dilations=[2, 1], strides=[2, 2], ceil_mode=1),
        b.node("MaxPool", line, kernel_shape=[3], strides=[2], auto_pad="SAME_LOWER"),
        b.node("AveragePool", x, **window),
        b.node("AveragePool", x, **window, count_include_pad=1, ceil_mode=1),
        b.node("Relu", b.node("AveragePool", line, kernel_shape=[2])),
        b.node("GlobalMaxPool", x),
        b.node("GlobalAveragePool", line),
        b.node("ReduceMean", x, [-1]),
        b.node("ReduceMean", x, [0, 2], keepdims=0),
    ]
    return [indices, *(q(b, y, 0.033, 115) for y in results)]


def elementwise(b):
    x = b.node("DequantizeLinear", b.input(np.arange(256, dtype=np.uint8)), 0.031, np.uint8(120))
    names = "Relu Sigmoid HardSigmoid HardSwish LeakyRelu Tanh Gelu Elu Erf".split()
    tables = [
        *(b.node(name, x) for name in names),
        b.node("Gelu", x, approximate="tanh"),
        b.node("HardSigmoid", x, alpha=0.3, beta=0.4),
        b.node("Clip", x, -0.5, 2.0),
        b.node("Mul", x, b.node("Sigmoid", x)),
        b.node("Div", b.node("Sub", x, 0.3), 1.7),
    ]
    image, other = activation(b, 2, 5, 4, 6), activation(b, 2, 5, 4, 6, scale=0.017, zero_point=9)
    row = activation(b, 5, 1, 1, scale=0.013, zero_point=-3, dtype=np.int8)
    pairs = [b.node(name, *xs) for name in ("Add", "Mul") for xs in ((image, other), (row, image))]
    pairs.append(b.node("Relu", b.node("Add", image, other)))
    return [q(b, y, 0.0171, 61) for y in tables] + [q(b, y, 0.0613, 101) for y in pairs]


def movement(b):
    x = activation(b, 2, 4, 3, 5)
    y = b.qdq(conv(b, x, 4, 4, 1))  # which is channels-last in memory
    modes = "reflect", "edge", "wrap"
    results = [
        b.node("Flatten", y, axis=2),
        b.node("Reshape", y, [0, -1, 5]),
        b.node("Transpose", y, perm=[0, 2, 3, 1]),
        b.node("Squeeze", b.node("Unsqueeze", b.node("Identity", x), [0, 3]), [0]),
        b.node("Gather", y, [[3, -1], [0, 1]], axis=1),
        b.node("Slice", y, [1, -1], [4, -9], [1, 3], [2, -2]),
        *b.node("Split", y, [1, 3], axis=1, outputs=2),
        *b.node("Split", x, axis=3, num_outputs=2, outputs=2),
        b.node("Concat", x, y, axis=2),
        b.node("Pad", y, [0, 1, 1, -1, 0, 0, 0, 2], 0.4),
        *(b.node("Pad", y, [1, 2, 2, 0], "", [2, 3], mode=mode) for mode in modes),
        b.node("Relu", b.node("Transpose", conv(b, x, 3, 4, 3))),
    ]
    return [q(b, result) for result in results]


def resize(b):
    x = activation(b, 1, 2, 5, 7)
    origins = "asymmetric align_corners half_pixel pytorch_half_pixel half_pixel_symmetric".split()
    roundings = "round_prefer_floor round_prefer_ceil floor ceil".split()
    results = [
        b.node("Resize", x, "", [1, 1, 2, 0.6], coordinate_transformation_mode=o, nearest_mode=r)
        for o in origins
        for r in roundings
    ]
    results += [
        b.node("Resize", x, "", "", [8, 9], axes=[2, 3], keep_aspect_ratio_policy=policy)
        for policy in ("stretch", "not_larger", "not_smaller")
    ]
    return [q(b, y) for y in results]


def shapes(b):
    x = b.qdq(b.image(2, 3, 4, 6, symbolic=("batch", 3, "height", "width")))
    shape, plane = b.node("Shape", x), b.node("Cast", b.node("Shape", x, start=2), to=1)
    batch = b.node("Unsqueeze", b.node("Gather", shape, b.node("Constant", value_int=0)), [0])
    results = [
        b.node("Reshape", x, b.node("Concat", batch, b.node("Constant", value_ints=[-1]), axis=0)),
        b.node("Slice", x, [0], b.node("Div", b.node("Slice", shape, [3], [4]), [4]), [3]),
    ]
    for name in "Floor", "Ceil":
        sizes = b.node("Cast", b.node(name, b.node("Mul", plane, 1.3)), to=7)
        results.append(b.node("Resize", x, "", "", sizes, axes=[2, 3]))
    results.append(b.node("Concat", x, b.node("ConstantOfShape", shape), axis=1))
    return [b.node("Sub", shape, [1]), *(q(b, y) for y in results)]


def opset_13(b):
    """Here ReduceMean's axes are an attribute, and Split needs no count."""
    b.opset = 13
    x = b.qdq(conv(b, b.qdq(b.image(2, 4, 5, 6)), 6, 4, 3))
    results = [b.node("ReduceMean", x, axes=[2, 3]), *b.node("Split", x, axis=1, outputs=2)]
    return [q(b, y) for y in results]


def softmax(b):
    x, logits = activation(b, 3, 4, 10), b.input(codes(b, 4, 10))
    given, output = (0.031, np.uint8(120)), (1 / 256, np.uint8(0))
    return [
        b.node("Softmax", x),
        q(b, b.node("Softmax", x, axis=1), 1 / 256, 0),
        b.node("Softmax", b.node("MatMul", x, b.weights(10, 6))),
        b.node("QLinearSoftmax", logits, *given, *output, axis=-1, opset=13, **MICROSOFT),
    ]


def left_in_float(b):
    pixels = b.node("Cast", b.input(codes(b, 2, 3, 7, 6)), to=1)
    scaled = b.node("Div", b.node("Sub", pixels, np.reshape([124.0, 116, 104], (3, 1, 1))), 57.3)
    x, other = activation(b, 2, 3, 7, 6), activation(b, 2, 3, 7, 6, scale=0.017)
    swish, y = b.node("HardSwish", x), conv(b, x, 2, 3, 3)
    return [
        q(b, scaled, 0.021),
        y,
        b.node("Tanh", y),
        b.node("Add", x, other),
        q(b, b.node("Sub", x, other), 0.047),
        b.node("AveragePool", swish, kernel_shape=[3, 2], pads=[1, 0, 1, 1], strides=[2, 2]),
        b.node("MaxPool", swish, kernel_shape=[2, 2]),
        b.node("GlobalAveragePool", swish),
    ]


MODELS = {
    "exact": [
        *(resnet, mobilenet, unet, convolutions, products, rounding, quantization, qoperator),
        *(pools, elementwise, movement, resize, shapes, opset_13),
    ],
    "float": [softmax, left_in_float],  # whose results may move by rounding
}
