"""The oracles' results for each kind of TFLite file. `python -m peers.record_tflite` records them.

Run it with tests/support, tests and the checkout in PYTHONPATH.
"""

import tflite_recordings
from peers.tflite_oracles import expected, litert, micro
from tflite_cases import CODES, KINDS
from tflite_networks import network
from tflite_recordings import Recording

_SEEDS, _NETWORKS = 12, 3


def _telling_case(kind):
    """Of a few, the one with most different results, among those that are small enough to keep."""
    found = []
    for seed in range(_SEEDS):
        (file, inputs), (outputs, tolerance) = kind.case(seed), expected(kind, seed)
        data, room = file.to_bytes(), 4000 if kind.dtype in CODES else 1500
        size = len(data) + sum(array.nbytes for array in (*inputs, *outputs))
        merit = -max(size, room), len(set(outputs[0].flat))
        found.append((merit, Recording(str(kind), data, inputs, outputs, tolerance)))
    return max(found, key=lambda pair: pair[0])[1]


def recordings():
    for kind in KINDS:
        if kind.variant != "every_pair":
            yield _telling_case(kind)
    for dtype, oracle in ("int8", micro), ("uint8", litert):
        for seed in range(_NETWORKS):
            data, image, count = network(seed, dtype)
            yield Recording(f"network-{dtype}-{seed}", data, [image], oracle(data, [image], count))


if __name__ == "__main__":
    tflite_recordings.save(recordings())
