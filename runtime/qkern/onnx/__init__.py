"""Runs statically quantized ONNX models. This needs the `onnx` package."""

try:
    import onnx as _onnx  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "onnx":
        raise
    raise ModuleNotFoundError(
        "reading ONNX models needs the onnx package: pip install onnx", name="onnx"
    ) from None

from .._model import Model, load

__all__ = ["Model", "load"]
