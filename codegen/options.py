"""What a user may choose of a target. Its folder's manifest records it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from . import catalog
from .catalog.kernel import Kernel
from .catalog.targets import Target
from .engines.mac import Tile
from .objects import FORMATS

Tiles = tuple[Tile | None, ...]  # None stands for the catalog's


@dataclass(frozen=True)
class Options:
    tiles: Tiles = ()
    unroll: int | None = None
    format: str = "asm"  # or a key of FORMATS

    @classmethod
    def from_json(cls, found: Any) -> Options:
        """Raises ValueError, KeyError or TypeError if a user has edited it into something else."""
        tiles = tuple(None if tile is None else Tile(**tile) for tile in found["tiles"])
        numbers = [side for tile in tiles if tile for side in (tile.mr, tile.nr)]
        if any(type(number) is not int for number in [*numbers, found["unroll"] or 0]):
            raise ValueError("tiles and unroll must be whole numbers")
        if found["format"] not in ("asm", *FORMATS):
            raise ValueError(f"there is no format {found['format']!r}")
        return cls(tiles, found["unroll"], found["format"])

    def kernels(self, target: Target) -> list[Kernel]:
        return catalog.kernels(target, *self.tiles, unroll=self.unroll)

    @property
    def words(self) -> list[str]:
        """As on the command line."""
        words = ["--tile", tiles_text(self.tiles)] if self.tiles else []
        words += ["--unroll", str(self.unroll)] if self.unroll is not None else []
        return words + (["--format", self.format] if self.format in FORMATS else [])


def tiles_text(tiles: Tiles) -> str:
    return ",".join(str(tile or "default") for tile in tiles)
