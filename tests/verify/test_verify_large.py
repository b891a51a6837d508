"""The verifier catches a kernel that reads only the low bits of a size, a stride or an offset."""

import pytest
from mutation.narrowing import WIDTHS, narrowed_loads
from mutation.run import Bench, Mutant

# A kernel, a field, and the bits of it that are kept.
NARROWED = [
    ("gemm_4x8_aarch64_neon", "k", 10),
    ("gemm_4x8_aarch64_neon", "k", 16),
    ("gemm_4x8_aarch64_neon", "c_stride", 16),
    ("gemm_f32_4x8_aarch32_neon", "n", 16),
    ("gemm_i32_4x8_x86_64_sse2", "a_stride", 16),
    ("igemm_4x8_x86_64_sse2", "c_stride", 16),
    ("igemm_4x8_x86_64_sse2", "taps", 16),
    ("igemm_4x8_x86_64_sse2", "a_offset", 16),
    ("dwconv_3x3_x86_64_sse2", "y_row", 16),
    ("dwconv_stage_x86_64_sse2", "x_pixel", 16),
    ("winograd4_out_x86_64_avx2", "row_stride", 16),
    ("avgpool_x86_64_sse2", "rows", 16),
    ("transpose_16x8_x86_64_sse2", "blocks", 16),
    ("add_x86_64_avx2", "size", 16),
    ("blend_down_x86_64_sse2", "size", 16),
]


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return Bench(tmp_path_factory.mktemp("large"))


@pytest.mark.parametrize(("kernel", "field", "bits"), NARROWED)
def test_each_narrowed_read_is_caught(bench, kernel, field, bits):
    (file,) = (file for file in bench.files if file.stem == kernel)
    reads = narrowed_loads(file, field)
    assert reads
    for line, choices in reads.items():
        mutant = bench.tried(Mutant(0, file, "narrowing", line, choices[WIDTHS.index(bits)]))
        assert mutant.failure, str(mutant)


@pytest.mark.parametrize("kernel", ["gemm_4x8_x86_64_sse2", "gemm_4x8_aarch64_neon"])
def test_it_is_the_lost_bits_that_are_caught(bench, kernel, monkeypatch):
    monkeypatch.setattr("mutation.narrowing.WIDTHS", [30])
    (file,) = (file for file in bench.files if file.stem == kernel)
    line, (new,) = max(narrowed_loads(file, "c_stride").items())
    assert bench.tried(Mutant(0, file, "narrowing", line, new)).failure == ""
