"""The geometry that convolutions and pools share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ._operation import Operation

Pads = list[tuple[int, int]]  # before and after, for each spatial dimension


@dataclass(frozen=True)
class Window:
    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    pads: Pads
    auto_pad: str

    @staticmethod
    def of(node: Operation, kernel: Sequence[int]) -> Window:
        count = len(kernel)
        if count not in (1, 2):
            raise ValueError(f"it has {count} spatial dimensions; one or two are supported")
        if "kernel_shape" in node.attributes and node.sizes("kernel_shape", count, 1) != [*kernel]:
            raise ValueError(f"kernel_shape is not {[*kernel]}, which is that of the weights")
        auto_pad = node.choice("auto_pad", ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
        pads = node.sizes("pads", 2 * count, 0) if auto_pad == "NOTSET" else [0] * 2 * count
        strides, dilations = node.sizes("strides", count, 1), node.sizes("dilations", count, 1)
        pairs = list(zip(pads[:count], pads[count:], strict=True))
        return Window(list(kernel), strides, dilations, pairs, auto_pad)

    @property
    def same(self) -> bool:
        return self.auto_pad.startswith("SAME")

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
        return [
            self.split(max(0, extent - 1 - (size - 1) % stride))
            for size, extent, stride in zip(sizes, self.extents, self.strides, strict=True)
        ]

    def split(self, total: int) -> tuple[int, int]:
        """An odd total has its extra element at the end only for SAME_UPPER."""
        half = total // 2
        return (half, total - half) if self.auto_pad == "SAME_UPPER" else (total - half, half)
