"""Runs ONNX models. This needs the `onnx` package."""

from typing import Any as _Any

try:
    import onnx as _onnx  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "onnx":
        raise
    raise ModuleNotFoundError(
        "reading ONNX models needs the onnx package: pip install onnx", name="onnx"
    ) from None

from .._model import Model
from .._model import load_as as _load_as
from . import _lower  # noqa: F401  # so that the first `load` takes no longer than later ones

__all__ = ["Model", "load"]


def load(model: _Any) -> Model:
    """Like `qkern.load`, for an ONNX model only."""
    return _load_as("onnx", model)
