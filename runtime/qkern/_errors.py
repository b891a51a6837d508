"""Failures that are not the fault of an argument."""


class TargetError(RuntimeError):
    """A target cannot be built or run here, or its guest process crashed or hung."""
