"""The memory-bound operators, beside PyTorch's, on one channels-last image."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import qkern
from qkern._backends.backend import Array
from qkern.cli._timing import Timed
from qkern.cli._workloads import conv

from .contenders import torch_codes, torch_engine, torch_tensor
from .results import OURS, Contender

ENGINES = ("qnnpack", "fbgemm", "onednn")
_IMAGE = conv(1, 64, 64, 112)
_POOL, _PAD = (3, 2, 1), (1, 1, 1, 1)
_SCALE, _ZERO_POINT = 0.03, 100


@dataclass(frozen=True)
class Operator:
    ours: Callable[[], Any]
    theirs: Callable[[], Any]
    real: Callable[[], Any]  # PyTorch in floats, which both must match to within a step


def operators() -> dict[str, Operator]:
    rng = np.random.default_rng(0)
    a, b = _IMAGE.random_input(rng), _IMAGE.random_input(rng)
    qa, qb = torch_tensor(a), torch_tensor(b)
    fa, fb = (torch.from_numpy(x.dequantize()) for x in (a, b))
    quantized, output = torch.ops.quantized, (_SCALE, _ZERO_POINT)
    with_indices = partial(functional.max_pool2d, fa, *_POOL, return_indices=True)
    return {
        "hardswish": Operator(
            partial(qkern.hardswish, a, *output),
            partial(quantized.hardswish.default, qa, *output),
            partial(functional.hardswish, fa),
        ),
        "sigmoid": Operator(partial(qkern.sigmoid, a), qa.sigmoid, fa.sigmoid),
        "add": Operator(
            partial(qkern.add, a, b, *output),
            partial(quantized.add.default, qa, qb, *output),
            partial(fa.add, fb),
        ),
        "max pool": Operator(
            partial(qkern.max_pool2d, a, *_POOL),
            partial(functional.max_pool2d, qa, *_POOL),
            partial(functional.max_pool2d, fa, *_POOL),
        ),
        "max pool with indices": Operator(
            partial(qkern.max_pool2d, a, *_POOL, return_indices=True), with_indices, with_indices
        ),
        "constant pad": Operator(
            partial(qkern.pad, a, _PAD),
            partial(functional.pad, qa, _PAD),
            partial(functional.pad, fa, _PAD),
        ),
        "quantize": Operator(
            partial(qkern.quantize, fa.numpy(), *output),
            partial(torch.quantize_per_tensor, fa, *output, torch.quint8),
            fa.clone,
        ),
    }


def contenders(operator: Operator, peers: Sequence[str]) -> dict[str, Contender]:
    real, sample = operator.real(), operator.ours()
    ours: Callable[[Any], Array]
    theirs: Callable[[Any], Array]
    if isinstance(real, tuple):  # the indices are what is checked
        expected, ours, theirs = real[1].numpy(), lambda y: y[1], lambda y: y[1].numpy()
    else:
        expected = np.clip(np.rint(real.numpy() / sample.scale) + sample.zero_point, 0, 255)
        ours, theirs = lambda y: y.codes, torch_codes
    timed = Timed(operator.ours, partial(qkern.set_num_threads, 1))
    found = {OURS: Contender(timed, expected, ours, rounds_freely=True)}
    for engine in ENGINES:
        if engine in peers and (select := torch_engine(engine)):
            timed = Timed(operator.theirs, select)
            found[engine] = Contender(timed, expected, theirs, rounds_freely=True)
    return found
