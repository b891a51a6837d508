"""Every TFLite operator gives what its oracle gave. tests/peers/record_tflite.py recorded that."""

from functools import cache

import numpy as np
import pytest
import tflite_recordings
from tflite_cases import KINDS

import qkern
from qkern.tflite._lower import LOWERINGS

RECORDINGS = list(tflite_recordings.load())
QUICK = "aarch64-dot", "x86_64-avx2"


@cache
def outputs_on(target):
    with qkern.target(target):
        models = [qkern.load(recording.data) for recording in RECORDINGS]
    return [
        model.run({x.name: array for x, array in zip(model.inputs, recording.inputs, strict=True)})
        for model, recording in zip(models, RECORDINGS, strict=True)
    ]


def test_every_operator_is_recorded():
    names = {recording.name for recording in RECORDINGS}
    assert names >= {str(kind) for kind in KINDS if kind.variant != "every_pair"}
    assert {name.split("-")[0] for name in names} == {*LOWERINGS, "network"}


def test_each_gives_its_oracles_outputs():
    for recording, outputs in zip(RECORDINGS, outputs_on("portable"), strict=True):
        for ours, theirs in zip(outputs, recording.outputs, strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), recording.name
            assert abs(ours.astype(float) - theirs).max() <= recording.tolerance, recording.name


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name in QUICK else [pytest.mark.slow])
        for name in qkern.targets()
        if name != "portable"
    ],
)
def test_every_target_gives_the_same_bytes(name):
    """Even where the oracle's need only be close."""
    for recording, *both in zip(RECORDINGS, outputs_on(name), outputs_on("portable"), strict=True):
        for ours, portable in zip(*both, strict=True):
            np.testing.assert_array_equal(ours, portable, recording.name, strict=True)
