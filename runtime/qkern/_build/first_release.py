"""Stands in for the manifest, which the first release did not write. These facts never change."""

from __future__ import annotations

import re
from pathlib import Path

BASES = {
    "aarch32-neon": "portable",
    "aarch64-i8mm": "aarch64-dot",
    "aarch64-dot": "aarch64-neon",
    "aarch64-neon": "portable",
    "x86_64-avx512vnni": "x86_64-avx2",
    "x86_64-avxvnni": "x86_64-avx2",
    "x86_64-avx2": "portable",
    "x86_64-sse2": "portable",
    "portable": None,
}

_ROLES_WITH_A_STRUCT_OF_THEIR_OWN = """
    add clamp copy_rows dequantize dequantize_each dwconv_gather dwconv_stage flip lookup mul
    quantize quantize_each range row_sums transpose
"""
_ROLES_THAT_SHARE_ONE = {
    "qk_dwconv_args": "dwconv dwconv_3x3 dwconv_5x5",
    "qk_dwconv_sliding_args": "dwconv_3x3s1 dwconv_3x3s2",
    "qk_gemm_args": "gemm gemm_f32 gemm_i32 igemm igemm_i32",
    "qk_panel_gemm_args": "panel_gemm panel_gemm_i16",
    "qk_panel_out_args": "panel_out panel_out_f32 panel_out_i32",
    "qk_panel_pack_args": "panel_pack panel_pack_i16",
    "qk_pool_args": "argmaxpool avgpool maxpool",
    "qk_winograd_in_args": "winograd2_in winograd4_in",
    "qk_winograd_out_args": "winograd2_out winograd2_out_i32 winograd4_out winograd4_out_i32",
}
ARGUMENT_STRUCTS = {role: f"qk_{role}_args" for role in _ROLES_WITH_A_STRUCT_OF_THEIR_OWN.split()}
ARGUMENT_STRUCTS |= {
    role: struct for struct, roles in _ROLES_THAT_SHARE_ONE.items() for role in roles.split()
}


def kernels(table: Path) -> list[tuple[str, str, str]]:
    """The name, symbol and role in each row of a table.inc."""
    rows = re.findall(r"\bqk_(\w+), QK_(\w+),", table.read_text("utf-8", "replace"))
    return [(name, f"qk_{name}", role.lower()) for name, role in rows]
