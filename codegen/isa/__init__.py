"""One module an architecture: opcodes, register files, syntax and scalar code."""
