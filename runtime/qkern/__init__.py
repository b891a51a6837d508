"""Exact int8 neural-network operators, with the same bytes on every CPU."""

import importlib as _importlib
import types as _types

from ._errors import TargetError
from ._model import Model, load
from ._ops.activations import (
    elementwise,
    gelu,
    hardsigmoid,
    hardswish,
    leaky_relu,
    relu,
    sigmoid,
    silu,
    tanh,
)
from ._ops.binary import add, mul
from ._ops.concat import concat
from ._ops.context import set_num_threads, target, targets
from ._ops.conv import Conv1d, Conv2d, Linear
from ._ops.conv_transpose import ConvTranspose1d, ConvTranspose2d
from ._ops.dynamic import DynamicLinear
from ._ops.matmul import matmul
from ._ops.padding import pad
from ._ops.pooling import adaptive_avg_pool2d, avg_pool2d, max_pool1d, max_pool2d
from ._ops.quantize import quantize
from ._ops.resize import interpolate
from ._ops.scores import softmax
from ._ops.tensor import QTensor

__version__ = "0.1.0"
__all__ = [
    "Conv1d",
    "Conv2d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "DynamicLinear",
    "Linear",
    "Model",
    "QTensor",
    "TargetError",
    "adaptive_avg_pool2d",
    "add",
    "avg_pool2d",
    "concat",
    "elementwise",
    "gelu",
    "hardsigmoid",
    "hardswish",
    "interpolate",
    "leaky_relu",
    "load",
    "matmul",
    "max_pool1d",
    "max_pool2d",
    "mul",
    "pad",
    "quantize",
    "relu",
    "set_num_threads",
    "sigmoid",
    "silu",
    "softmax",
    "tanh",
    "target",
    "targets",
]

# Pickles then name only the public package, so private modules can move.
for _name in __all__:
    globals()[_name].__module__ = __name__


def __getattr__(name: str) -> _types.ModuleType:
    """The importers load on first use, since they need packages that qkern does not."""
    if name in ("onnx", "tflite", "torch"):
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
