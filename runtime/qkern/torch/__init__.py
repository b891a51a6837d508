"""Runs PyTorch modules on qkern's kernels. This needs the `torch` package."""

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "qkern.torch needs PyTorch: pip install torch", name="torch"
    ) from None

from ._convert import convert
from ._dynamic import quantize_dynamic

__all__ = ["convert", "quantize_dynamic"]
