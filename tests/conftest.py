import pytest

import qkern


@pytest.fixture(params=qkern.targets())
def target(request):
    """Runs the test on every target. One that cannot run here fails, and is never skipped."""
    with qkern.target(request.param):
        yield request.param
