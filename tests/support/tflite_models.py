"""Writes small TFLite files, with only the `tflite` and `flatbuffers` packages.

file = TfliteFile()
x = file.input((1, 2), "int8", scale=1.0)
weights = file.constant(np.int8([[3, 4]]), scale=1.0)
y = file.add("FULLY_CONNECTED", [x, weights, None], (1, 1), "int8", scale=1.0)
qkern.load(file.to_bytes([y]))
"""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
import tflite

SAME, VALID = 0, 1
NONE, RELU, RELU_N1_TO_1, RELU6 = range(4)

# The tables of options whose names do not follow from those of their operators.
_OPTIONS = {
    "BATCH_MATMUL": "BatchMatMul",
    "CONV_2D": "Conv2D",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2D",
    "AVERAGE_POOL_2D": "Pool2D",
    "MAX_POOL_2D": "Pool2D",
    "L2_POOL_2D": "Pool2D",
    **dict.fromkeys(["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"], "Reducer"),
}


@dataclass(eq=False)
class Tensor:
    shape: tuple
    dtype: np.dtype
    scale: object = None  # one, or one for each index of `axis`
    zero_point: object = 0
    axis: int = 0
    name: str | None = None  # None for one that is made up
    signature: tuple | None = None
    data: np.ndarray | None = None


@dataclass
class Operator:
    name: str  # one that is not built in is written as CUSTOM
    inputs: list  # None stands for an index of -1
    outputs: list
    options: dict  # by the schema's names, such as stride_w


@dataclass
class TfliteFile:
    tensors: list = field(default_factory=list)
    inputs: list = field(default_factory=list)
    operators: list = field(default_factory=list)

    def tensor(self, shape, dtype, scale=None, zero_point=0, **more):
        self.tensors.append(Tensor(tuple(shape), np.dtype(dtype), scale, zero_point, **more))
        return self.tensors[-1]

    def input(self, *arguments, **more):
        self.inputs.append(self.tensor(*arguments, **more))
        return self.inputs[-1]

    def constant(self, array, scale=None, zero_point=0, **more):
        array = np.asarray(array)
        return self.tensor(array.shape, array.dtype, scale, zero_point, data=array, **more)

    def operator(self, name, inputs, outputs, **options):
        """An input that is a list, a tuple or an integer becomes an int32 constant."""
        inputs = [
            x if x is None or isinstance(x, Tensor) else self.constant(np.array(x, np.int32))
            for x in inputs
        ]
        self.operators.append(Operator(name, inputs, list(outputs), options))

    def add(self, operator, inputs, shape, dtype, scale=None, zero_point=0, name=None, **options):
        """An operator with one output, which it returns."""
        y = self.tensor(shape, dtype, scale, zero_point, name=name)
        self.operator(operator, inputs, [y], **options)
        return y

    def move(self, operator, inputs, shape, **options):
        """The output has the type and the quantization of the first input."""
        x = inputs[0]
        return self.add(operator, inputs, shape, x.dtype, x.scale, x.zero_point, **options)

    def to_bytes(self, outputs=None, opcode_fields=("old", "new"), by_offset=False, others=()):
        """The outputs are those of the last operator, by default.

        `by_offset` puts the constants after the flatbuffer, and `others` are more subgraphs.
        """
        files = [(self, outputs), *((other, None) for other in others)]
        constants = [t for file, _ in files for t in file.tensors if t.data is not None]
        blobs = [t.data.astype(t.data.dtype.newbyteorder("<")).tobytes() for t in constants]
        if not by_offset:
            return _model(files, opcode_fields, constants, blobs)
        size = len(_model(files, opcode_fields, constants, [(2, len(blob)) for blob in blobs]))
        tail, places = b"", []
        for blob in blobs:
            tail += bytes(-(size + len(tail)) % 16)
            places.append((size + len(tail), len(blob)))
            tail += blob
        return _model(files, opcode_fields, constants, places) + tail


def _camel(name):
    return name.title().replace("_", "")


def _table(b, kind, **fields):
    """Strings, vectors and tables among the fields must have been written already."""
    getattr(tflite, f"{kind}Start")(b)
    for name, value in fields.items():
        if value is not None:
            getattr(tflite, f"{kind}Add{_camel(name)}")(b, value)
    return b.EndObject()


def _numbers(b, values, dtype="<i4"):
    return b.CreateNumpyVector(np.array(values, dtype).reshape(-1))


def _tables(b, offsets):
    b.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        b.PrependUOffsetTRelative(offset)
    return b.EndVector()


def _buffer(b, content):
    if isinstance(content, tuple):
        return _table(b, "Buffer", offset=content[0], size=content[1])
    b.Prep(16, len(content))
    return _table(b, "Buffer", data=b.CreateByteVector(content))


def _tensor(b, tensor, number, buffer):
    quantization = None
    if tensor.scale is not None:
        quantization = _table(
            b,
            "QuantizationParameters",
            scale=_numbers(b, tensor.scale, "<f4"),
            zero_point=_numbers(b, tensor.zero_point + np.zeros(np.shape(tensor.scale)), "<i8"),
            quantized_dimension=tensor.axis,
        )
    return _table(
        b,
        "Tensor",
        shape=_numbers(b, tensor.shape),
        shape_signature=tensor.signature and _numbers(b, tensor.signature),
        type=getattr(tflite.TensorType, tensor.dtype.name.upper()),
        buffer=buffer,
        name=b.CreateString(f"t{number}" if tensor.name is None else tensor.name),
        quantization=quantization,
    )


def _operator(b, operator, opcode_index, numbers):
    options = {}
    if operator.options:
        kind = _OPTIONS.get(operator.name, _camel(operator.name)) + "Options"
        fields = {
            name: _numbers(b, value) if np.ndim(value) else np.asarray(value).item()
            for name, value in operator.options.items()
        }
        options["builtin_options"] = _table(b, kind, **fields)
        options["builtin_options_type"] = getattr(tflite.BuiltinOptions, kind)
    return _table(
        b,
        "Operator",
        opcode_index=opcode_index,
        inputs=_numbers(b, [numbers[x] for x in operator.inputs]),
        outputs=_numbers(b, [numbers[y] for y in operator.outputs]),
        **options,
    )


def _opcode(b, name, fields):
    code = getattr(tflite.BuiltinOperator, name, tflite.BuiltinOperator.CUSTOM)
    return _table(
        b,
        "OperatorCode",
        deprecated_builtin_code=min(code, 127) if "old" in fields else None,
        builtin_code=code if "new" in fields else None,
        version=2 if name == "BROADCAST_TO" else None,  # it never had a first one
        custom_code=b.CreateString(name) if code == tflite.BuiltinOperator.CUSTOM else None,
    )


def _subgraph(b, file, outputs, names, buffers):
    numbers = {None: -1} | {tensor: i for i, tensor in enumerate(file.tensors)}
    tensors = [_tensor(b, t, numbers[t], buffers.get(t, 0)) for t in file.tensors]
    operators = [_operator(b, o, names.index(o.name), numbers) for o in file.operators]
    outputs = file.operators[-1].outputs if outputs is None else outputs
    return _table(
        b,
        "SubGraph",
        tensors=_tables(b, tensors),
        operators=_tables(b, operators),
        inputs=_numbers(b, [numbers[x] for x in file.inputs]),
        outputs=_numbers(b, [numbers[y] for y in outputs]),
    )


def _model(files, opcode_fields, constants, contents):
    b = flatbuffers.Builder()
    names = list(dict.fromkeys(o.name for file, _ in files for o in file.operators))
    numbers = {tensor: i for i, tensor in enumerate(constants, 1)}
    buffers = [_table(b, "Buffer"), *(_buffer(b, content) for content in contents)]
    model = _table(
        b,
        "Model",
        version=3,
        buffers=_tables(b, buffers),
        operator_codes=_tables(b, [_opcode(b, name, opcode_fields) for name in names]),
        subgraphs=_tables(b, [_subgraph(b, *pair, names, numbers) for pair in files]),
    )
    b.Finish(model, b"TFL3")
    return bytes(b.Output())


# ---- Layers with random weights ----


def random_codes(rng, shape, dtype):
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def random_parameters(file, rng, x, shape, axis=0, per_channel=True):
    """Weights and a bias for the codes `x`, and a result's scale that keeps most codes in range."""
    per_channel &= x.dtype == np.int8
    count, depth = shape[axis], np.prod(shape) // shape[axis]
    scales = np.float32(rng.uniform(0.002, 0.01, count if per_channel else ()))
    zero_point = 0 if x.dtype == np.int8 else rng.integers(100, 156)
    codes = np.maximum(random_codes(rng, shape, x.dtype), -127 if x.dtype == np.int8 else 0)
    weights = file.constant(codes, scales, zero_point, axis=axis)
    bias = file.constant(rng.integers(-3000, 3000, count, np.int32), np.float32(x.scale) * scales)
    return weights, bias, x.scale * scales.mean() * np.sqrt(depth) * 128


def small_network(seed=0, dtype="int8", floats=False):
    """A residual block, a pool and a dense layer, for an image of 8x8x3 in a batch of any size."""
    rng, file = np.random.default_rng(seed), TfliteFile()
    middle = 128 * (dtype == "uint8")
    window = {"stride_w": 1, "stride_h": 1, "padding": SAME}

    def layer(operator, x, weights, shape, axis=0, **options):
        *parameters, scale = random_parameters(file, rng, x, weights, axis)
        return file.add(operator, [x, *parameters], shape, dtype, scale, middle - 20, **options)

    given = ("float32",) if floats else (dtype, 0.02, middle + 3)
    x = file.input((1, 8, 8, 3), *given, name="image", signature=(-1, 8, 8, 3))
    if floats:
        x = file.add("QUANTIZE", [x], x.shape, dtype, 0.02, middle + 3)
    image = 1, 8, 8, 8
    x = layer("CONV_2D", x, (8, 3, 3, 3), image, fused_activation_function=RELU6, **window)
    y = layer("DEPTHWISE_CONV_2D", x, (1, 3, 3, 8), image, 3, depth_multiplier=1, **window)
    y = layer("CONV_2D", y, (8, 1, 1, 8), image, **window)
    y = file.add("ADD", [x, y], image, dtype, y.scale * 1.5, middle, fused_activation_function=RELU)
    pool = {"stride_w": 4, "stride_h": 4, "filter_width": 4, "filter_height": 4, "padding": VALID}
    y = file.move("AVERAGE_POOL_2D", [y], (1, 2, 2, 8), **pool)
    y = layer("FULLY_CONNECTED", file.move("RESHAPE", [y, [-1, 32]], (1, 32)), (5, 32), (1, 5))
    if floats:
        y = file.add("DEQUANTIZE", [y], y.shape, "float32")
    y.name = "scores"
    return file
