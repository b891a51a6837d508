"""x86-64, from SSE2 to AVX-512 VNNI."""
