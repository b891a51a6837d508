import os

from qkern._backends.native import runs_natively

# PyTorch's AVX-512 kernels break some ties otherwise than its AVX2 ones, which qkern follows.
if runs_natively("x86_64-avx2"):
    os.environ["ATEN_CPU_CAPABILITY"] = "avx2"
