"""Layers with TFLite's rounding. Their kernels meet the cases of those that round in floats."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from ..case import Case, KernelInfo, KernelSuite, OperatorSuite, Rng
from . import conv, conv_transpose, depthwise, measured, panel

_KERNELS = (
    conv.KERNEL_SUITES | depthwise.KERNEL_SUITES | panel.KERNEL_SUITES | measured.KERNEL_SUITES
)
_ROLES = """gemm igemm dwconv dwconv_3x3 dwconv_5x5 dwconv_3x3s1 dwconv_3x3s2 panel_out
    measured_gemm winograd2_out winograd4_out""".split()
# These have a second copy of their loops, for a layer with a ReLU.
_WRITTEN_TWICE = "dwconv_3x3 dwconv_5x5 dwconv_3x3s1 dwconv_3x3s2 panel_out".split()
_LAYERS = conv.OPERATOR_SUITES | depthwise.OPERATOR_SUITES | conv_transpose.OPERATOR_SUITES


def _stand_ins(cases: Iterable[Case], with_relu: bool = False) -> Iterator[Case]:
    for case in cases:
        for other in case.for_tflite():
            for variant in (other, *(other.with_relu() if with_relu else ())):
                yield replace(variant, is_large=case.is_large)


def _kernel(role: str, rng: Rng, kernel: KernelInfo) -> Iterator[Case]:
    return _stand_ins(_KERNELS[role](rng, replace(kernel, role=role)), role in _WRITTEN_TWICE)


def _layers(rng: Rng) -> Iterator[Case]:
    return _stand_ins(case for suite in _LAYERS.values() for case in suite(rng))


KERNEL_SUITES: dict[str, KernelSuite] = {
    f"{role}_tflite": partial(_kernel, role) for role in _ROLES
}
OPERATOR_SUITES: dict[str, OperatorSuite] = {"layers with TFLite's rounding": _layers}
