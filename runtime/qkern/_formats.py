"""Tells model files apart by their content, without the packages that read them."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

_USUAL_ONNX_START = b"\x08"  # the tag of its first field, ir_version


class UnknownFormat(ValueError):
    """A file that an importer does not know for one of its own."""

    def __init__(self, label: str, expected: str) -> None:
        super().__init__(label, expected)
        self.label, self.expected = label, expected

    def __str__(self) -> str:
        return f"{self.label} is not {self.expected}, or is truncated or damaged"


def is_tflite(start: bytes) -> bool:
    return start[4:8] == b"TFL3"


def identify(source: Any) -> tuple[str, Any]:
    """The importer's name, and what to give it. ONNX has no mark, so it gets all the rest."""
    start = b""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        with path.open("rb") as file:
            start = file.read(8)
            if not path.is_file():  # a pipe can be read only once
                source = start + file.read()
        # The name counts only so that refusing a damaged file does not need the onnx package.
        if path.suffix.lower() == ".tflite" and not start.startswith(_USUAL_ONNX_START):
            return "tflite", source
    elif isinstance(source, bytes | bytearray | memoryview):
        source = start = bytes(source)
    return "tflite" if is_tflite(start) else "onnx", source
