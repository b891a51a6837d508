"""The same codes in every memory format, and between guard pages."""

from contextlib import closing, contextmanager

import numpy as np
import pytest

from qkern import QTensor
from qkern._backends.runners import runner_for
from qkern._build.targets import TARGETS
from qkern._build.toolchain import Sources
from qkern._ops.context import using
from qkern._verify.case import first_difference

# The other targets borrow every kernel that moves or pools codes from one of these.
on_each_engine = pytest.mark.parametrize(
    "target",
    ["aarch32-neon", "aarch64-neon", "x86_64-avx2", "x86_64-sse2", "portable"],
    indirect=True,
)


def channels_last(codes):
    return np.moveaxis(np.moveaxis(codes, 1, -1).copy(), -1, 1)


def sliced(codes):
    """Every second element of a larger array in the same format, with the last axis reversed."""
    whole = np.zeros_like(codes, shape=[2 * size + 1 for size in codes.shape])
    view = whole[(slice(1, None, 2),) * codes.ndim][..., ::-1]
    view[...] = codes
    view.flags.writeable = False
    return view


# name: (how to store the codes, how a result must be stored)
LAYOUTS = {
    "contiguous": (np.ascontiguousarray, np.ascontiguousarray),
    "channels_last": (channels_last, channels_last),
    "sliced": (lambda codes: sliced(codes.copy()), np.ascontiguousarray),
    "sliced_channels_last": (lambda codes: sliced(channels_last(codes)), channels_last),
    "fortran": (np.asfortranarray, np.asfortranarray),
}


def stored(x, layout):
    return QTensor(LAYOUTS[layout][0](x.codes), x.scale, x.zero_point)


def has_layout(array, layout):
    """Dimensions of size 1 may have any stride."""
    wanted = LAYOUTS[layout][1](array).strides
    steps = zip(array.shape, array.strides, wanted, strict=True)
    return not array.size or all(size == 1 or found == step for size, found, step in steps)


@contextmanager
def guarded(target):
    """Runs operators in a guest of their own, even if this CPU has the target."""
    with closing(runner_for(TARGETS[target]).guest(Sources.bundled())) as guest, using(guest):
        yield guest


def assert_passes(case):
    __tracebackhide__ = True
    difference = first_difference(case.run(), case.expected)
    assert not difference, f"{case.description}: {difference}"
