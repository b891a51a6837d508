"""Hands a user's own kernels from the generator to the verifier."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from .._verify.case import Rng
from .._verify.own_kernels import OwnSuite
from ..codegen.catalog.targets import TARGETS
from ..codegen.options import Options
from ..codegen.own_kernels import OwnKernel
from ._choosing import Partners


def own_kernels(own: Sequence[OwnKernel], options: Mapping[str, Options]) -> Partners:
    return {
        k: []
        for name in options
        for item in own
        for k in item.kernels(TARGETS[name], options[name])
    }


def own_suites(own: Sequence[OwnKernel]) -> dict[str, OwnSuite]:
    return {
        item.role: OwnSuite(
            partial(_cases, item),
            item.reference,
            item.result,
            [field.name for field in item.args.fields if field not in item.head.fields],
        )
        for item in own
    }


def _cases(own: OwnKernel, rng: Rng, target: str) -> list[dict[str, Any]]:
    machine = TARGETS[target].machine
    assert machine is not None
    return list(own.cases(rng, machine.vectors.width))
