"""Whole models and layers on ARM cores that are not at hand: traced, and then predicted."""
