"""Damaged TFLite files. Run as a program, it tries them, and prints what the worst one cost."""

import contextlib
import re
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from tflite_cases import KINDS
from tflite_models import small_network

import qkern

_INTEGERS = 0, 1, -1, 2, 3, -2, 7, 127, 255, 999, 20_000, 2**16, 2**24, 2**31 - 1, -(2**31)
_FLOATS = 0.0, -1.0, np.nan, np.inf, 1e-45, 1e-30, 1e-8, 1e8, 3e38
_TYPES = "int8 uint8 int16 int32 int64 float16 float32 float64 bool complex64".split()
_MOST_TO_RUN = 10**6  # bytes of memory, and cycles


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def with_bad_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        at = rng.integers(len(data) // 4) * 4
        word = np.int32(_pick(rng, _INTEGERS)).tobytes() if rng.random() < 0.5 else rng.bytes(1)
        data[at : at + len(word)] = word
    return bytes(data)


def with_bad_fields(rng, file):
    """A sound flatbuffer that says something absurd. That reaches further than bad bytes do."""
    outputs = list(file.operators[-1].outputs)
    for _ in range(rng.integers(1, 3)):
        tensor, operator = _pick(rng, file.tensors), _pick(rng, file.operators)
        number, what = _pick(rng, _INTEGERS), rng.integers(10)
        if what == 0:
            shape = list(tensor.shape)
            at = rng.integers(len(shape) + 1)
            shape[at : at + rng.integers(2)] = [number] * (rng.random() < 0.8)
            tensor.shape = shape
        elif what == 1:
            tensor.dtype = np.dtype(_pick(rng, _TYPES))
        elif what == 2:
            tensor.scale, tensor.zero_point = _pick(rng, [None, [1.0, 2.0], *_FLOATS]), 0
        elif what == 3:
            tensor.zero_point = tensor.axis = number
        elif what == 4:
            operands = _pick(rng, [operator.inputs, operator.inputs, operator.outputs])
            at = rng.integers(len(operands) + 1)
            operands[at : at + 1] = _pick(rng, [[], [None], [tensor]])
        elif what == 5 and not operator.options:
            operator.name = _pick(rng, KINDS).operator
        elif what < 8 and operator.options:
            name = _pick(rng, list(operator.options))
            if isinstance(old := operator.options[name], float):
                operator.options[name] = _pick(rng, _FLOATS)
            elif not isinstance(old, bool):
                is_byte = re.search("padding|function|mode|type", name)
                operator.options[name] = (
                    [number] if np.ndim(old) else number % 8 if is_byte else number
                )
        elif integers := [t for t in file.tensors if t.data is not None and t.data.dtype == "i4"]:
            data = _pick(rng, integers).data
            data.flat[rng.integers(data.size)] = number
    return file.to_bytes(outputs)


def damaged_file(seed):
    rng = np.random.default_rng(seed)
    file = small_network(floats=True) if seed % 16 < 2 else _pick(rng, KINDS).case(seed)[0]
    return with_bad_fields(rng, file) if seed % 4 else with_bad_bytes(rng, file.to_bytes())


def try_file(data):
    """Whether it loads. Anything but a ValueError is a fault."""
    try:
        model = qkern.load(data) if data[4:8] == b"TFL3" else qkern.tflite.load(data)
    except ValueError:
        return False
    shapes = [[1 if isinstance(n, str) else n for n in x.shape] for x in model.inputs]
    if all(np.prod(np.add(shape, 1.0)) < _MOST_TO_RUN for shape in shapes):
        feed = {x.name: np.ones(s, x.dtype) for x, s in zip(model.inputs, shapes, strict=True)}
        with contextlib.suppress(ValueError):
            program, _ = model._runner.prepare(feed)
            if max(program.size, sum(info["cycles"] for info in program.infos)) < _MOST_TO_RUN:
                model.run(feed)
    return True


def _peak_bytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


if __name__ == "__main__":
    warnings.simplefilter("error")
    qkern.load(small_network().to_bytes())
    before, loaded, slowest = _peak_bytes(), 0, 0
    for seed in range(*map(int, sys.argv[1:])):
        print(seed, file=sys.stderr, end=" ", flush=True)  # the last is the one that failed
        data, start = damaged_file(seed), time.process_time()
        loaded += try_file(data)
        slowest = max(slowest, time.process_time() - start)
    print(loaded, slowest, _peak_bytes() - before)
