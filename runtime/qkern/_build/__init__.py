"""Finds the sources and the tools, and builds the library and the guest."""
