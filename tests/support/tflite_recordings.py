"""TFLite files with their oracles' outputs, for tests that run without the oracles."""

import io
import json
import lzma
from pathlib import Path
from typing import NamedTuple

import numpy as np

_PATH = Path(__file__).parents[1] / "data/tflite.xz"  # a line of JSON, and then arrays as .npy


class Recording(NamedTuple):
    name: str
    data: bytes
    inputs: list
    outputs: list
    tolerance: float = 0


def save(recordings):
    index, arrays = [], io.BytesIO()
    for name, data, inputs, outputs, tolerance in recordings:
        index.append((name, len(inputs), len(outputs), float(tolerance)))
        for array in np.frombuffer(data, np.uint8), *inputs, *outputs:
            np.save(arrays, array)
    _PATH.write_bytes(lzma.compress(json.dumps(index).encode() + b"\n" + arrays.getvalue()))


def load():
    file = io.BytesIO(lzma.decompress(_PATH.read_bytes()))
    for name, inputs, outputs, tolerance in json.loads(file.readline()):
        data, *arrays = (np.load(file) for _ in range(1 + inputs + outputs))
        yield Recording(name, data.tobytes(), arrays[:inputs], arrays[inputs:], tolerance)
