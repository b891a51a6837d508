"""A MobileNetV3 block that never leaves int8, run on several CPUs to show that the bytes agree.

    python examples/mobilenet_block.py                      ARM and x86
    python examples/mobilenet_block.py portable aarch64-dot

Targets that are foreign to this machine run under QEMU; `qkern targets` says what they need.
"""

from __future__ import annotations

import hashlib
import sys

import numpy as np

import qkern
from qkern import Conv2d, QTensor

CHANNELS, EXPANDED, SQUEEZED, SIZE = 40, 120, 32, 14
TARGETS = ["aarch32-neon", "aarch64-neon", "x86_64-sse2", "x86_64-avx2"]
SHAPES = {
    "expand": (EXPANDED, CHANNELS, 1, 1),
    "depthwise": (EXPANDED, 1, 5, 5),
    "squeeze": (SQUEEZED, EXPANDED, 1, 1),
    "excite": (EXPANDED, SQUEEZED, 1, 1),
    "project": (CHANNELS, EXPANDED, 1, 1),
}

# Each tensor's scale and zero point. A real network's come from calibration.
SIGNED = 1 / 16, 128  # -8 to 8
MOSTLY_POSITIVE = 1 / 32, 12  # hardswish reaches down to -0.375
POSITIVE = 1 / 64, 0

Parameters = dict[str, tuple[QTensor, list[float]]]


def random_parameters() -> Parameters:
    """Per-channel int8 weights and float biases, in place of trained ones."""
    random = np.random.RandomState(0)
    parameters = {}
    for name, shape in SHAPES.items():
        codes = random.randint(-127, 128, shape).astype(np.int8)
        scales = random.randint(16, 24, shape[0]) / 1024 / np.sqrt(codes[0].size)
        bias = random.randint(-32, 32, shape[0]) / 64
        parameters[name] = QTensor(codes, scales, 0, axis=0), bias.tolist()
    return parameters


def random_input() -> QTensor:
    codes = np.random.RandomState(1).randint(104, 153, (1, CHANNELS, SIZE, SIZE))
    return QTensor(codes.astype(np.uint8), *SIGNED)


class Block:
    """Expand, depthwise, squeeze and excite, project, and add the input."""

    def __init__(self, parameters: Parameters) -> None:
        self.expand = Conv2d(*parameters["expand"])
        self.depthwise = Conv2d(*parameters["depthwise"], padding="same", groups=EXPANDED)
        self.squeeze = Conv2d(*parameters["squeeze"], activation="relu")
        self.excite = Conv2d(*parameters["excite"])
        self.project = Conv2d(*parameters["project"])

    def __call__(self, x: QTensor) -> QTensor:
        y = qkern.hardswish(self.expand(x, *SIGNED), *MOSTLY_POSITIVE)
        y = qkern.hardswish(self.depthwise(y, *SIGNED), *MOSTLY_POSITIVE)
        summary = self.squeeze(qkern.adaptive_avg_pool2d(y, 1), *POSITIVE)
        gate = qkern.hardsigmoid(self.excite(summary, *SIGNED))
        y = qkern.mul(y, gate, *MOSTLY_POSITIVE)
        return qkern.add(self.project(y, *SIGNED), x, *SIGNED)


def main(targets: list[str]) -> None:
    parameters, x = random_parameters(), random_input()
    digests = set()
    for name in targets:
        with qkern.target(name):
            block = Block(parameters)
            digest = hashlib.sha256(block(x).codes.tobytes()).hexdigest()
            kernel = block.depthwise.describe((1, EXPANDED, SIZE, SIZE)).kernel
        print(f"{name:18} {digest[:16]}  {kernel}")
        digests.add(digest)
    if len(digests) > 1:
        sys.exit("The results differ.")
    print("The same bytes on every target.")


if __name__ == "__main__":
    try:
        main(sys.argv[1:] or TARGETS)
    except (qkern.TargetError, ValueError) as error:
        sys.exit(str(error))
