import os

import pytest

from qkern._backends.native import runs_natively

# PyTorch's AVX-512 kernels break some ties otherwise than its AVX2 ones, which qkern follows.
if runs_natively("x86_64-avx2"):
    os.environ["ATEN_CPU_CAPABILITY"] = "avx2"


@pytest.fixture(scope="session", autouse=True)
def own_inductor_cache(tmp_path_factory):
    """The shared one may hold code that was generated for vectors of another width."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(tmp_path_factory.mktemp("inductor"))
