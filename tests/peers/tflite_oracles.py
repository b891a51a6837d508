"""What the oracles give for the files of tflite_cases.py."""

from benchmarks.tflite_oracles import litert, micro

_NOT_IN_MICRO = {
    "RELU_N1_TO_1-int8",
    "RELU_0_TO_1-int8",
    "EXP-int8",
    "GELU-int8",
    "TILE-int8",
    "SPACE_TO_BATCH_ND-int8",  # it pads with the code 0, whatever the zero point
    "ARG_MAX-int8-to_int64",
    "STRIDED_SLICE-int8-offset",
    "STRIDED_SLICE-int8-new_axes_and_ellipsis",
}
# These round floats more than once, or in an order that TFLite does not fix.
_ROUND_FLOATS = "LOGISTIC TANH EXP ELU GELU SOFTMAX MEAN SUM AVERAGE_POOL_2D L2_POOL_2D".split()


def expected(kind, seed):
    """The outputs for one of tflite_cases.py's files, and how far from them ours may be."""
    file, inputs = kind.case(seed)
    in_micro = kind.dtype == "int8" and kind.variant != "int64" and str(kind) not in _NOT_IN_MICRO
    oracle = micro if in_micro else litert
    last = file.operators[-1]
    outputs = oracle(file.to_bytes(), inputs, len(last.outputs))
    if str(kind) == "FULLY_CONNECTED-uint8":  # LiteRT rounds once here, and Micro twice
        return outputs, 1
    if kind.variant.endswith("weights"):
        last.options["fused_activation_function"] = 0
        largest = abs(oracle(file.to_bytes(), inputs, 1)[0]).max()
        return outputs, largest * (1e-5 if "float" in kind.variant else 0.03)
    if kind.dtype == "float32" and kind.operator in _ROUND_FLOATS:
        return outputs, 1e-6 * max(abs(outputs[0]).max(), 3)
    return outputs, 0
