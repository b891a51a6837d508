"""Runs quantized TFLite models. This needs the `tflite` package."""

from typing import Any as _Any

try:
    import tflite as _tflite  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "tflite":
        raise
    raise ModuleNotFoundError(
        "reading TFLite models needs the tflite package, which is the extra qkern[tflite]: "
        "pip install tflite",
        name="tflite",
    ) from None

from .._model import Model
from .._model import load_as as _load_as
from . import _lower  # noqa: F401  # so that the first `load` takes no longer than later ones

__all__ = ["Model", "load"]


def load(model: _Any) -> Model:
    """Like `qkern.load`, for the path or the bytes of a TFLite file only."""
    return _load_as("tflite", model)
