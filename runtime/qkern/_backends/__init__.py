"""Ways to call the C API: in this process, or in a guest that may be emulated."""
