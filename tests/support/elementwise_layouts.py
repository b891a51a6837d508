"""What the elementwise tests share: chiefly, the same values in every kind of memory layout."""

import numpy as np
import pytest

from qkern.codegen.catalog.targets import TARGETS

# For the longer tests: the other targets borrow these very kernels.
_OWNERS = [t.name for t in TARGETS.values() if t.lookup or t.binary or not t.is_extension]
own_kernels = pytest.mark.parametrize("target", _OWNERS, indirect=True)


def channels_last(array):
    return np.ascontiguousarray(array.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


def sliced(array):
    """Channels-last, with gaps and a negative stride."""
    n, c, h, w = array.shape
    view = channels_last(np.zeros((n, c + 3, h, 2 * w), array.dtype))[:, 1 : c + 1, ::-1, ::2]
    view[...] = array
    return view


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


DENSE = [np.ascontiguousarray, channels_last, np.asfortranarray, read_only]
LAYOUTS = [*DENSE, sliced]
SHAPES = [(2, 5, 3, 7), (1, 67, 1, 1), (3, 1, 4, 9), (2, 6, 1, 5), (0, 4, 2, 2)]


def storage_order(array):
    """The axes that have an order, outermost first."""
    axes = [axis for axis, size in enumerate(array.shape) if size > 1 and array.size]
    return sorted(axes, key=lambda axis: -abs(array.strides[axis]))


def assert_result(actual, expected, like=None):
    """The same bytes, in the layout of `like`."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    bits = f"u{actual.itemsize}"
    np.testing.assert_array_equal(actual.view(bits), expected.view(bits))
    if like is not None:
        assert storage_order(actual) == storage_order(like)
