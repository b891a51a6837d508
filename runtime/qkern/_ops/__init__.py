"""Tensors, layers and operators."""
