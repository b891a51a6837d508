"""The part of tests/released/test_interface.py that needs PyTorch."""

from released import recorded
from released.interface import python_breaks, python_interface

import qkern.torch


def test_the_python_api():
    today = python_interface(qkern.torch)
    assert list(python_breaks(recorded("python")["qkern.torch"], today)) == []
