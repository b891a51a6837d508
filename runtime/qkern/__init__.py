"""Exact int8 neural-network operators, with the same bytes on every CPU."""

import importlib
from types import ModuleType

from ._activations import *  # noqa: F403
from ._binary import *  # noqa: F403
from ._concat import *  # noqa: F403
from ._context import set_num_threads as set_num_threads
from ._context import target as target
from ._context import targets as targets
from ._conv import *  # noqa: F403
from ._conv_transpose import *  # noqa: F403
from ._dynamic import *  # noqa: F403
from ._errors import TargetError as TargetError
from ._padding import *  # noqa: F403
from ._pooling import *  # noqa: F403
from ._quantize import *  # noqa: F403
from ._tensor import QTensor as QTensor

__version__ = "0.1.0"

# Pickles then name only the public package, so private modules can move.
for _value in list(globals().values()):
    if isinstance(_value, type) and _value.__module__.startswith("qkern."):
        _value.__module__ = __name__


def __getattr__(name: str) -> ModuleType:
    """The importers load on first use, since they need packages that qkern does not."""
    if name in ("onnx", "torch"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
