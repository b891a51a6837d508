"""Engines choose the instructions for the steps of a recipe, one class an instruction set."""
