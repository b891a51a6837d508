"""Times layers on this CPU, through a library that is built with the kernels on trial."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from .._backends.backend import Backend
from .._backends.native import NativeBackend
from .._build.abi import declare_functions, record
from .._build.cache import compile_cached
from .._build.targets import HOST_WORD, TARGETS
from .._build.toolchain import CompileError, Sources, link_library
from .._errors import TargetError
from .._ops.context import using
from .._ops.conv import Conv2d
from .._ops.tensor import QTensor
from ..codegen import catalog, emit, folder
from ..codegen.assemble import assemble
from ..codegen.catalog import targets
from ..codegen.engines.mac import Tile
from ..codegen.manifest import Options
from ..codegen.tune import Layer
from ._timing import Timed, interleave, on_one_cpu

_SECONDS_A_LAYER = 0.06


class _Trial(NativeBackend):
    """Another build of the library, on one thread."""

    def __init__(self, name: str, path: Path) -> None:
        Backend.__init__(self, HOST_WORD)
        self.name, self.library = name, ctypes.CDLL(str(path))
        declare_functions(self.library)
        target = self.call().fetch_pointer("qkern_find_target", name.encode() + b"\0")
        self.context = record("qkern_context", HOST_WORD).pack(target=target, threads=1)


class Stopwatch:
    """Each trial takes turns with the catalog's kernels, which cancels the machine's drift."""

    def __init__(self, target: str, layers: Sequence[Layer], scratch: Path) -> None:
        self._target, self._layers, self._scratch = targets.TARGETS[target], layers, scratch
        self._common = emit.shared_files()
        for base in targets.with_bases([self._target]):
            if base is not self._target:
                self._common |= _files(base, None, None)
        self._catalog = self._calls(None, None)
        self._catalog_seconds = [_fastest([call])[0] for call in self._catalog]

    def seconds(self, tile: Tile | None, unroll: int | None) -> list[float]:
        """For each layer."""
        if tile is None and unroll is None:
            return self._catalog_seconds
        pairs = map(_fastest, zip(self._calls(tile, unroll), self._catalog, strict=True))
        return [
            trial / catalog * seconds
            for (trial, catalog), seconds in zip(pairs, self._catalog_seconds, strict=True)
        ]

    def _calls(self, tile: Tile | None, unroll: int | None) -> list[Timed]:
        with using(_Trial(self._target.name, self._build(tile, unroll))):
            return [_call_of(layer) for layer in self._layers]

    def _build(self, tile: Tile | None, unroll: int | None) -> Path:
        bundled, target = Sources.bundled(), TARGETS[self._target.name]
        sources = Sources(self._scratch / "generated", bundled.include, bundled.src)
        files = self._common | _files(self._target, tile, unroll)
        folder.write(sources.generated, files, [target.name])
        inputs = sources.runtime_files() + sources.kernel_files(target.architecture)
        objects = compile_cached(target.compiler(), [], sources, inputs)
        path = self._scratch / f"{tile}-{unroll}.so"
        try:
            link_library(target.compiler(), objects, path)
        except CompileError as error:
            raise TargetError(str(error)) from None
        return path


def _files(target: targets.Target, tile: Tile | None, unroll: int | None) -> emit.Files:
    """A target's folder without the kernels of other algorithms, which would take the layers."""
    kernels = [k for k in catalog.kernels(target, tile, unroll) if k.algorithm in ("", "gemm")]
    assemblies = [assemble(kernel) for kernel in kernels if kernel.recipe]
    files = {
        f"{target.name}/{a.kernel.name}.S": emit.render("kernel.S", kernel=a.kernel, assembly=a)
        for a in assemblies
    }
    return files | emit.table_files(target, kernels, assemblies, Options(tile, unroll))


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
