"""Times layers on this CPU, through a library that is built with the kernels on trial."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from .._backends.native import OtherBuild
from .._build.cache import shared_library
from .._build.toolchain import Sources
from .._ops.context import using
from .._ops.conv import Conv2d
from .._ops.tensor import QTensor
from ..codegen import emit, folder
from ..codegen.catalog import targets
from ..codegen.options import Options
from ..codegen.tune import Layer
from ._library import Files
from ._timing import Timed, interleave, on_one_cpu

_SECONDS_A_LAYER = 0.06


class Stopwatch:
    """Each trial takes turns with the catalog's kernels, which cancels the machine's drift."""

    def __init__(self, target: str, layers: Sequence[Layer], scratch: Path) -> None:
        self._target, self._layers, self._scratch = targets.TARGETS[target], layers, scratch
        self._common = Files(emit.shared_files())
        for base in targets.with_bases([self._target]):
            if base is not self._target:
                self._common |= _files(base, Options())
        self._catalog = self._calls(Options())
        self._catalog_seconds = [_fastest([call])[0] for call in self._catalog]

    def seconds(self, options: Options) -> list[float]:
        """For each layer."""
        if options == Options():
            return self._catalog_seconds
        pairs = map(_fastest, zip(self._calls(options), self._catalog, strict=True))
        return [
            usual * trial / beside
            for usual, (trial, beside) in zip(self._catalog_seconds, pairs, strict=True)
        ]

    def _calls(self, options: Options) -> list[Timed]:
        folder.write(
            self._scratch, self._common | _files(self._target, options), [self._target.name]
        )
        build = OtherBuild(
            self._target.name, shared_library(Sources.with_kernels_of(self._scratch))
        )
        build.threads = 1
        with using(build):
            return [_call_of(layer) for layer in self._layers]


def _files(target: targets.Target, options: Options) -> Files:
    """A target's folder without the kernels of other algorithms, which would take the layers."""
    kernels = [k for k in options.kernels(target) if k.algorithm in ("", "gemm")]
    return emit.target_files(target, kernels, options)


def _fastest(calls: Sequence[Timed]) -> list[float]:
    with on_one_cpu():
        return [min(times) for times in interleave(calls, _SECONDS_A_LAYER)]


def _call_of(layer: Layer) -> Timed:
    rng = np.random.default_rng(0)
    shape = (layer.outputs, layer.inputs, *layer.window)
    conv = Conv2d(QTensor(rng.integers(-127, 128, shape, np.int8), 1 / 128, 0), padding="same")
    codes = rng.integers(0, 256, (1, layer.height, layer.width, layer.inputs), np.uint8)
    x = QTensor(codes.transpose(0, 3, 1, 2), 1 / 128, 128)
    conv(x, 1.0, 128)  # packs the weights
    return Timed(partial(conv, x, 1.0, 128))
