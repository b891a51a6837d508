"""Odd shapes of every operator beside PyTorch's floats, to find where qkern is slow."""
