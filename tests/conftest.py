import pytest

import qkern
from qkern._backends.native import library


@pytest.fixture(params=qkern.targets())
def target(request):
    """Runs the test on every target. One that cannot run here fails, and is never skipped."""
    with qkern.target(request.param):
        yield request.param


@pytest.fixture
def threads():
    """`qkern.set_num_threads`, undone after the test."""
    before = library().qkern_num_threads()
    yield qkern.set_num_threads
    qkern.set_num_threads(before)
