"""A program is little larger than its models' files, and about as large as `compile` says."""

import re

import numpy as np
import pytest
from compiled_models import Sample, build_copy, compile_samples
from tflite_models import RELU, SAME, VALID, TfliteFile, random_parameters
from toolbox import launcher, run

from qkern._build.targets import TARGETS


class Network:
    def __init__(self):
        self.rng, self.file = np.random.default_rng(0), TfliteFile()

    def layer(self, operator, x, weights, shape, axis=0, **options):
        *parameters, scale = random_parameters(self.file, self.rng, x, weights, axis)
        return self.file.add(operator, [x, *parameters], shape, "int8", scale, -20, **options)

    def conv(self, x, channels, kernel, stride=1, depthwise=False):
        shape = 1, *(-(-size // stride) for size in x.shape[1:3]), channels
        options = {"stride_w": stride, "stride_h": stride, "padding": SAME}
        options["fused_activation_function"] = RELU
        if depthwise:
            weights = 1, *kernel, channels
            return self.layer(
                "DEPTHWISE_CONV_2D", x, weights, shape, 3, depth_multiplier=1, **options
            )
        return self.layer("CONV_2D", x, (channels, *kernel, x.shape[3]), shape, **options)

    def classify(self, x, classes):
        _, height, width, channels = x.shape
        window = {"filter_height": height, "filter_width": width, "stride_w": 1, "stride_h": 1}
        x = self.file.move("AVERAGE_POOL_2D", [x], (1, 1, 1, channels), padding=VALID, **window)
        x = self.file.move("RESHAPE", [x, [1, channels]], (1, channels))
        x = self.layer("FULLY_CONNECTED", x, (classes, channels), (1, classes))
        self.file.add("SOFTMAX", [x], x.shape, "int8", 1 / 256, -128, beta=1.0)
        return Sample.of_tflite(self.file)


def keyword_spotter():
    """The layers of MLPerf Tiny's DS-CNN."""
    n = Network()
    x = n.conv(n.file.input((1, 49, 10, 1), "int8", 0.5, 83), 64, (10, 4), 2)
    for _ in range(4):
        x = n.conv(n.conv(x, 64, (3, 3), depthwise=True), 64, (1, 1))
    return n.classify(x, 12)


def image_classifier():
    """The layers of MLPerf Tiny's ResNet-8."""
    n = Network()
    x = n.conv(n.file.input((1, 32, 32, 3), "int8", 1.0, -128), 16, (3, 3))
    for channels, stride in (16, 1), (32, 2), (64, 2):
        y = n.conv(n.conv(x, channels, (3, 3), stride), channels, (3, 3))
        x = n.conv(x, channels, (1, 1), stride) if stride > 1 else x
        x = n.file.add("ADD", [x, y], y.shape, "int8", y.scale * 2, fused_activation_function=RELU)
    return n.classify(x, 10)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["aarch64-neon", "aarch64-i8mm", "aarch32-neon"])
def test_two_tiny_models_need_at_most_150_kb_more_than_their_files(target, tmp_path):
    """qkern_check stands for the program, with a report and options that a user's need not have."""
    samples = {"kws.tflite": keyword_spotter(), "resnet.tflite": image_classifier()}
    printed = compile_samples(tmp_path / "out", samples, "-t", target)
    architecture = TARGETS[target].architecture
    program = build_copy(tmp_path / "out", tmp_path / "built", architecture, "LDFLAGS=-s")
    program /= "qkern_check"
    assert run(*launcher(architecture), program, "--runs", 1).count("the bytes agree") == 2
    files = sum(len(sample.data) for sample in samples.values())
    assert program.stat().st_size <= files + 150_000

    weights = sum(map(float, re.findall(r"^\w+\.h .* ([\d.]+)$", printed, re.MULTILINE)))
    code = int(re.search(rf"^{target} +(\d+)", printed, re.MULTILINE)[1])
    loaded = sum(map(int, run("llvm-size-19", program).split()[6:8]))
    assert code == pytest.approx(loaded / 1000 - weights, rel=0.15)
