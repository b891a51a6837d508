"""Models from ONNX Runtime's quantizer, against its exact mode."""

import numpy as np
import onnx
import pytest
import torch
from onnx_models import Builder, steps
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import nn
from torch.nn import functional

import qkern
from benchmarks import networks
from benchmarks.footprint import session

FORMS = ["QDQ", "QOperator"]


def steps_apart(path, x):
    """Our output, and its mean distance from ONNX Runtime's in steps of the output's scale."""
    [ours] = qkern.onnx.load(path).run({"x": x})
    # The exact mode makes weights uint8, and then has no kernels for int8 QOperator models.
    [theirs] = session(path, exact="qoperator-int8" not in path.name).run(None, {"x": x})
    graph = onnx.load(path).graph
    [last] = [node for node in graph.node if "y" in node.output]
    assert last.op_type == "DequantizeLinear" and ours.shape == theirs.shape
    [scale] = [onnx.numpy_helper.to_array(t) for t in graph.initializer if t.name == last.input[1]]
    assert np.std(theirs) > 5 * scale  # or any answer would be close
    return ours, np.abs(ours - theirs).mean() / scale


@pytest.fixture(scope="module")
def photographs():
    return networks.photographs()


@pytest.mark.parametrize(
    ("name", "form", "dtype", "per_channel"),
    [(name, form, "uint8", True) for name in networks.RESNETS for form in FORMS]
    + [("resnet18", "QDQ", "int8", False), ("resnet18", "QOperator", "int8", True)],
)
def test_resnet(photographs, name, form, dtype, per_channel):
    path = networks.onnx_file(name, form, dtype, per_channel)
    logits, distance = steps_apart(path, photographs)
    assert distance <= 1.5
    assert not per_channel or logits.argmax(1)[:2].tolist() == [285, 967]


@pytest.mark.parametrize(
    ("name", "form", "target", "size"),
    [
        ("resnet18", "QDQ", "aarch32-neon", 224),
        ("resnet18", "QOperator", "aarch64-dot", 224),
        ("resnet50", "QDQ", "aarch64-i8mm", 224),
        ("resnet50", "QOperator", "aarch64-neon", 128),
    ],
)
def test_resnet_has_the_same_bytes_on_arm(name, form, target, size):
    path, feeds = networks.onnx_file(name, form), {"x": networks.photographs(size)[:1]}
    with qkern.target(target):
        model = qkern.onnx.load(path)
    assert model.run(feeds)[0].tobytes() == qkern.onnx.load(path).run(feeds)[0].tobytes()


class Inverted(nn.Module):
    """Expand, depthwise, squeeze-excite, project, add."""

    def __init__(self, inputs, outputs, kernel, stride, activation, gate):
        super().__init__()
        wide = 4 * inputs
        depthwise = nn.Conv2d(wide, wide, kernel, stride, kernel // 2, groups=wide)
        self.body = nn.Sequential(nn.Conv2d(inputs, wide, 1), activation(), depthwise, activation())
        squeeze = nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, inputs, 1), nn.ReLU()
        self.excite = nn.Sequential(*squeeze, nn.Conv2d(inputs, wide, 1), gate())
        self.project, self.residual = nn.Conv2d(wide, outputs, 1), inputs == outputs and stride == 1

    def forward(self, x):
        y = self.body(x)
        y = self.project(y * self.excite(y))
        return x + y if self.residual else y


class Mobile(nn.Module):
    def __init__(self, activation=nn.Hardswish, gate=nn.Hardsigmoid):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, 16, 3, 2, 1),
            activation(),
            Inverted(16, 16, 3, 1, nn.ReLU6, gate),
            Inverted(16, 24, 5, 2, activation, gate),
            Inverted(24, 24, 5, 1, activation, gate),
        )
        self.head = nn.Sequential(nn.Linear(24, 64), activation(), nn.Linear(64, 40))

    def forward(self, x):
        return self.head(self.features(x).mean((2, 3)))


class UNet(nn.Module):
    def __init__(self, transposed=True):
        super().__init__()

        def block(inputs, outputs):
            conv = nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="reflect")
            return nn.Sequential(
                conv, nn.ReLU(), nn.Conv2d(outputs, outputs, 3, 1, 1), nn.LeakyReLU()
            )

        self.down = nn.ModuleList([block(3, 8), block(8, 16), block(16, 32)])
        self.grow = nn.ConvTranspose2d(32, 32, 2, 2) if transposed else nn.Upsample(scale_factor=2)
        self.up, self.head = nn.ModuleList([block(48, 16), block(24, 8)]), nn.Conv2d(8, 4, 1)

    def forward(self, x):
        a = self.down[0](x)
        b = self.down[1](functional.max_pool2d(a, 2))
        c = self.down[2](functional.avg_pool2d(b, 2))
        y = self.up[0](torch.cat([self.grow(c), b], 1))
        y = self.up[1](torch.cat([functional.interpolate(y, a.shape[2:]), a], 1))
        return self.head(y)


class Shuffled(nn.Module):
    """Splits, slices and reshapings, with sizes that are computed as the model runs."""

    def __init__(self):
        super().__init__()
        self.stem, self.branch = nn.Conv2d(3, 16, 3, 2), nn.Conv2d(8, 8, 3)
        self.line, self.mix = nn.Conv1d(16, 12, 5, 3), nn.Linear(12, 6)

    def forward(self, x):
        a, b = self.stem(x).chunk(2, 1)
        y = torch.cat([a, self.branch(functional.pad(b, (2, 0, 1, 1))).tanh()], 1)
        n, _, h, w = y.shape
        y = y.view(n, 2, 8, h, w).transpose(1, 2).reshape(n, 16, h, w)[:, :, 1::2]
        return self.mix(self.line(y.flatten(2)).transpose(1, 2)).softmax(-1)


def exported(folder, network):
    torch.manual_seed(0)
    for parameter in network.parameters():
        nn.init.kaiming_normal_(parameter) if parameter.ndim > 1 else nn.init.normal_(
            parameter, 0, 0.1
        )
    networks.export(network.eval(), networks.photographs(48)[:1], folder / "float.onnx")
    return folder / "float.onnx"


def quantized(folder, network, form, dtype, **options):
    source, samples = exported(folder, network), networks.photographs(48)
    path = folder / f"{form.lower()}-{dtype}.onnx"
    networks.quantize(source, path, samples, form, dtype, **options)
    return path


NETWORKS = {
    "mobilenet": Mobile,
    "efficientnet": lambda: Mobile(nn.SiLU, nn.Sigmoid),
    "unet": UNet,
    "upsampling unet": lambda: UNet(transposed=False),
    "shuffled": Shuffled,
}


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", NETWORKS)
def test_random_network(tmp_path, name, form, dtype):
    path = quantized(tmp_path, NETWORKS[name](), form, dtype, per_channel=dtype == "uint8")
    x = networks.photographs(64)[:3, :, :40]
    ours, distance = steps_apart(path, x)
    assert distance <= 1.5
    with qkern.target("aarch64-neon" if dtype == "uint8" else "aarch32-neon"):
        assert qkern.onnx.load(path).run({"x": x})[0].tobytes() == ours.tobytes()


@pytest.mark.parametrize(
    "options",
    [
        {"extra_options": {"ActivationSymmetric": True}},
        {"extra_options": {"AddQDQPairToWeight": True, "QuantizeBias": False}},
        {"extra_options": {"DedicatedQDQPair": True, "UseQDQContribOps": True}},
        {"extra_options": {"WeightSymmetric": False}},
        {"use_external_data_format": True, "reduce_range": True},
    ],
    ids=str,
)
def test_the_quantizers_options(tmp_path, options):
    path = quantized(tmp_path, Mobile(), "QDQ", "int8", **options)
    assert steps_apart(path, networks.photographs(48))[1] <= 1.5


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["/features/features.0/Conv", "/head/head.2/Gemm"])
def test_a_layer_left_in_float(tmp_path, name, form):
    path = quantized(tmp_path, Mobile(), form, "uint8", nodes_to_exclude=[name])
    graph, x = onnx.load(path).graph, networks.photographs(48)
    [weights] = [node.input[1] for node in graph.node if node.name == name]
    assert weights in [tensor.name for tensor in graph.initializer]
    assert error_beside_onnx_runtimes(tmp_path / "float.onnx", path, {"x": x}) <= 1.15


def error_beside_onnx_runtimes(source, path, feeds):
    """Each is the root mean square of the differences from the float model."""
    [exact], [theirs] = (session(model).run(None, feeds) for model in (source, path))
    [ours] = qkern.load(path).run(feeds)
    assert np.std(theirs - exact) < 0.3 * np.std(exact)  # or any answer would do
    return np.linalg.norm(ours - exact) / np.linalg.norm(theirs - exact)


class Encoder(nn.Module):
    """A small vision transformer."""

    def __init__(self):
        super().__init__()
        self.patches, self.norm = nn.Conv2d(3, 32, 8, 8, 2), nn.LayerNorm(32)
        self.project, self.join = nn.Linear(32, 96), nn.Linear(32, 32)
        self.mix = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32))

    def forward(self, x):
        x = self.patches(x).flatten(2).transpose(1, 2)
        q, k, v = self.project(self.norm(x)).unflatten(2, (3, 4, 8)).permute(2, 0, 3, 1, 4)
        y = (q @ k.transpose(2, 3) * 4).softmax(-1) @ v
        x = x + self.join(y.transpose(1, 2).flatten(2))
        return x + self.mix(x)


@pytest.mark.parametrize("form", FORMS)
def test_attention_is_on_the_integer_kernels(tmp_path, form):
    path, feeds = quantized(tmp_path, Encoder(), form, "uint8"), {"x": networks.photographs(48)}
    assert error_beside_onnx_runtimes(tmp_path / "float.onnx", path, feeds) <= 1.15
    products = [step for step in steps(qkern.load(path), feeds) if step.kind == "matmul"]
    assert [step.y.dtype for step in products] == [np.uint8] * 2


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"per_channel": True, "weight_type": QuantType.QUInt8},
        {"extra_options": {"MatMulConstBOnly": False}},
    ],
    ids=str,
)
@pytest.mark.parametrize("network", [Encoder, Mobile])
def test_dynamic_quantization(tmp_path, network, options):
    source, path = exported(tmp_path, network()), tmp_path / "dynamic.onnx"
    quantize_dynamic(source, path, **options)
    assert error_beside_onnx_runtimes(source, path, {"x": networks.photographs(48)}) <= 1.15


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize(
    "origin", ["half_pixel", "half_pixel_symmetric", "asymmetric", "align_corners"]
)
def test_resize_with_scales_that_float32_rounds(origin, rounding):
    b = Builder()
    x = b.input(np.arange(29, dtype=np.uint8))
    options = {"coordinate_transformation_mode": origin, "nearest_mode": rounding}
    scales = 0.3, 1 / 3, 0.6, 2 / 3, 0.7, 1.1, 1.2, 2.2
    model = b.model(
        b.node("Concat", *(b.node("Resize", x, "", [s], **options) for s in scales), axis=0)
    )
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.UINT8
    [theirs] = session(model.SerializeToString()).run(None, b.feeds)
    np.testing.assert_array_equal(qkern.onnx.load(model).run(b.feeds)[0], theirs)
