"""Runs PyTorch modules on qkern's kernels. This needs the `torch` package."""

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "qkern.torch needs PyTorch: pip install torch", name="torch"
    ) from None

from . import _released
from ._float_models import quantize_dynamic
from ._pickling import _blank as _blank
from ._static_models import convert

__all__ = ["convert", "quantize_dynamic"]

# Pickles then name only this package, so private modules can move.
convert.__module__ = quantize_dynamic.__module__ = __name__
_released.keep_names_alive()
