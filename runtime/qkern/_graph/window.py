"""The geometry that convolutions and pools share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._ops.layout import Axes

Pads = tuple[tuple[int, int], ...]  # before and after, for each spatial dimension


class Window(NamedTuple):
    """A node has its fields as a dict, in the attribute `window`."""

    kernel: Axes
    strides: Axes
    dilations: Axes
    pads: Pads
    # "upper" or "lower": pads to keep the size, apart from the stride, with an odd one at that end.
    same: str | None

    @property
    def extents(self) -> list[int]:
        return [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)]

    def spatial(self, shape: Sequence[int]) -> Sequence[int]:
        if len(shape) != 2 + len(self.kernel):
            raise ValueError(f"its input has shape {shape}, not {2 + len(self.kernel)} dimensions")
        return shape[2:]

    def pads_for(self, shape: Sequence[int]) -> Pads:
        sizes = self.spatial(shape)
        if not self.same:
            return self.pads
        return tuple(
            self.split(max(0, extent - 1 - (size - 1) % stride))
            for size, extent, stride in zip(sizes, self.extents, self.strides, strict=True)
        )

    def split(self, total: int) -> tuple[int, int]:
        half = total // 2
        return (half, total - half) if self.same == "upper" else (total - half, half)
