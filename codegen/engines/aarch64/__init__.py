"""AArch64: NEON and its int8 extensions."""
