"""A module for each family of operators, with KERNEL_SUITES by role and OPERATOR_SUITES by name."""

from __future__ import annotations

import importlib
import pkgutil

from ..case import KernelSuite, OperatorSuite


def load() -> tuple[dict[str, KernelSuite], dict[str, OperatorSuite]]:
    kernels: dict[str, KernelSuite] = {}
    operators: dict[str, OperatorSuite] = {}
    for found in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{found.name}")
        kernels |= module.KERNEL_SUITES
        operators |= module.OPERATOR_SUITES
    return kernels, operators
