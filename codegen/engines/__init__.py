"""Engines choose the instructions for the steps of a recipe.

The modules here are their interfaces. Each folder beside them is an architecture, and lists its
targets in `targets.py`; `arm` has no targets, and holds what `aarch32` and `aarch64` share.
"""
