"""qkern.torch against PyTorch's own quantization."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from peers.torch_models import quantized
from peers.torch_pieces import PIECES, Forward
from torch import nn
from torch.ao import quantization
from torch.ao.nn.quantized import FloatFunctional
from torch.nn import functional
from torch.nn.utils import prune

import qkern
from benchmarks import networks
from qkern.torch import convert, quantize_dynamic
from qkern.torch._bridge import floats

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*deprecated")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.backends.quantized.engine = "qnnpack"


def assert_same_bytes(model, x):
    expected = model(x)
    assert len(expected.unique()) > 10
    torch.testing.assert_close(convert(model)(x), expected, rtol=0, atol=0)


class UNet(nn.Module):
    def __init__(self, upsample):
        super().__init__()
        self.down, self.bottom = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 16, 3, padding=1)
        self.upsample, self.join, self.up = upsample, FloatFunctional(), nn.Conv2d(24, 4, 3, 1, 1)

    def forward(self, x):
        skipped = self.down(x).relu()
        deep = self.upsample(self.bottom(functional.max_pool2d(skipped, 2)).relu())
        return self.up(self.join.cat([skipped, deep], 1))


@pytest.mark.parametrize(
    "upsample",
    [
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.Upsample((24, 20), mode="bilinear", align_corners=True),
        nn.UpsamplingBilinear2d(scale_factor=2),
        Forward(lambda f, x: functional.interpolate(x, [24, 20], mode="bilinear")),
    ],
)
def test_a_u_net_with_bilinear_upsampling_is_within_a_step(upsample):
    x = torch.randn(2, 3, 24, 20)
    model = quantized(UNet(upsample), x)
    expected = model(x)
    assert len(expected.unique()) > 100
    step = model.module.up.scale
    torch.testing.assert_close(convert(model)(x), expected, rtol=0, atol=1.001 * step)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU())
        self.body = nn.Sequential(
            nn.ZeroPad2d((2, 0, 1, 1)), nn.Conv2d(16, 16, 3, groups=16), nn.Hardswish()
        )
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(16, 16, 1), nn.Hardsigmoid())
        self.scale, self.skip, self.join = FloatFunctional(), FloatFunctional(), FloatFunctional()
        self.side = nn.Sequential(nn.Conv2d(16, 8, 3, 1, 2, 2, 2), nn.ReLU(inplace=True))
        self.head = nn.Sequential(nn.Dropout(), nn.Linear(24 * 9, 32), nn.ReLU(), nn.Linear(32, 20))

    def forward(self, x):
        x = functional.max_pool2d(self.stem(x), 3, 2, 1)
        y = self.body(x)
        x = self.skip.add_relu(x, self.scale.mul(y, self.gate(y)))
        x = functional.avg_pool2d(self.join.cat([x, self.side(x)], 1), 2)
        return self.head(x.reshape(x.size(0), -1))


def network(per_channel):
    x, fuse = torch.randn(6, 3, 24, 24), [["stem.0", "stem.1", "stem.2"], ["head.1", "head.2"]]
    return quantized(Network(), x, fuse, per_channel), x


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_converted_network_gives_qnnpacks_bytes(per_channel):
    model, x = network(per_channel)
    assert_same_bytes(model, x)
    assert_same_bytes(model, x.contiguous(memory_format=torch.channels_last))


def test_a_converted_network_pickles_and_runs_on_arm():
    model, x = network(True)
    assert b"torch.ao" not in pickle.dumps(convert(model))
    assert torch.equal(pickle.loads(pickle.dumps(convert(model)))(x), model(x))
    with qkern.target("aarch32-neon"):
        assert torch.equal(convert(model)(x), model(x))


@pytest.mark.parametrize("name", PIECES)
def test_each_piece_gives_qnnpacks_bytes(name):
    x = torch.randn(8, 4, 8, 8) + torch.randn(8, 4, 1, 1)
    assert_same_bytes(quantized(nn.Sequential(PIECES[name]()), x), x)


def test_the_quantized_sigmoid_module():
    x = torch.randn(2, 4, 6, 6)
    model = quantized(nn.Sequential(), x)
    model.module.append(torch.ao.nn.quantized.Sigmoid(1 / 256, 0))  # all that QNNPACK accepts
    assert_same_bytes(model, x)


@pytest.mark.parametrize("clamp", [nn.ReLU6(), nn.Hardtanh(-2, 3, inplace=True)], ids=str)
def test_clamps_of_a_channels_last_tensor(clamp):
    """PyTorch's own scrambles it, so it is judged by the contiguous result."""
    x = torch.randn(2, 4, 6, 6) * 4
    model = quantized(nn.Sequential(clamp), x)
    assert torch.equal(convert(model)(x.contiguous(memory_format=torch.channels_last)), model(x))


class FloatTail(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.f = quantization.QuantWrapper(nn.Linear(6, 6)), FloatFunctional()

    def forward(self, x):
        f, y = self.f, self.body(x)
        parts = f.add(x, y), f.add_relu(x, y), f.mul(x, y), f.add_scalar(y, 2), f.mul_scalar(y, 3)
        return f.cat([*parts, f.matmul(x, y)], 1)


def test_a_float_functional_outside_the_stubs_stays_in_float():
    model, x = FloatTail().eval(), torch.randn(6, 6)
    model.body.qconfig = quantization.default_qconfig
    quantization.prepare(model, inplace=True)(x)
    model = quantization.convert(model)
    assert_same_bytes(model, x)
    assert b"torch.ao" not in pickle.dumps(convert(model))


@pytest.mark.parametrize("dtype", [torch.quint8, torch.qint8])
def test_a_forward_can_read_a_tensors_attributes(dtype):
    x = torch.randn(3, 5)
    model = quantized(nn.Sequential(), x, dtype=dtype)
    theirs, ours = model.quant(x), convert(model).quant(x)
    for name in """dtype shape ndim device layout itemsize nbytes requires_grad grad grad_fn is_leaf
        is_quantized is_cpu is_cuda is_meta is_mkldnn is_mps is_nested is_sparse is_xpu""".split():
        assert getattr(ours, name) == getattr(theirs, name), name
    for name in """dim element_size get_device is_complex is_contiguous is_floating_point ndimension
        nelement numel q_scale q_zero_point qscheme size storage_offset stride""".split():
        assert getattr(ours, name)() == getattr(theirs, name)(), name
    for name in ("T", "mT", "H", "mH", "data", "real"):
        assert torch.equal(getattr(ours, name).dequantize(), getattr(theirs, name).dequantize())
    assert torch.equal(ours.to(ours.device, ours.dtype).int_repr(), theirs.int_repr())
    with pytest.raises(NotImplementedError, match=r"to\(torch.float32\)"):
        ours.to(torch.float32)
    assert not hasattr(ours, "no_such_thing")


def test_layers_keep_their_settings():
    model = network(False)[0]
    theirs, ours = model.module, convert(model).module
    assert ours.head[3].in_features == 32 and ours.head[3].scale == theirs.head[3].scale
    assert (ours.stem[0].out_channels, ours.stem[0].stride) == (16, (2, 2))


def test_torchscript_is_refused():
    with pytest.raises(TypeError, match="TorchScript"):
        quantize_dynamic(torch.jit.script(nn.Linear(4, 4)))


def test_hooks_outlive_the_modules_that_are_replaced():
    x = torch.randn(2, 4, 6, 6)
    layer = nn.Linear(6, 5)
    model = quantized(nn.Sequential(copy.deepcopy(layer)), x)
    for module in (layer, model.module[0]):
        module.register_forward_pre_hook(
            lambda m, a, k: ((a[0].transpose(2, 3),), k), with_kwargs=True
        )
        module.register_forward_hook(lambda m, a, y: y.relu())
    assert_same_bytes(model, x)
    torch.testing.assert_close(quantize_dynamic(layer)(x), layer(x), rtol=0, atol=0.03)


def test_what_cannot_be_converted_is_named():
    x = torch.randn(2, 4, 6, 6)
    body = nn.Sequential(nn.BatchNorm2d(4), nn.Conv2d(4, 4, 1), nn.LayerNorm(6))
    with pytest.raises(ValueError, match=r"module\.0 \(QuantizedBatchNorm2d\).*\n.*module\.2 \("):
        convert(quantized(body, x))
    with pytest.raises(NotImplementedError, match="`roll`"):
        convert(quantized(Forward(lambda f, x: x.roll(1)), x))(x)
    with pytest.raises(ValueError, match="no quantized QuantStub"):
        convert(body)
    with pytest.raises(TypeError, match=r"must be a torch\.nn\.Module"):
        convert(body.state_dict())


def test_tensors_cross_without_copies():
    x = torch.randn(2, 4, 6, 6, requires_grad=True).contiguous(memory_format=torch.channels_last)
    array = floats("x", x)
    assert array.ctypes.data == x.data_ptr() and array.strides[1] == 4
    y = convert(quantized(nn.Sequential(nn.Conv2d(4, 4, 3)), x))(x)
    assert y.is_contiguous(memory_format=torch.channels_last)
    assert not y.untyped_storage().resizable()  # it is NumPy's memory


# ---- quantize_dynamic ----


@pytest.mark.filterwarnings("error")
def test_dynamic_layers_replace_linear_ones():
    shared = nn.Linear(16, 16, bias=False)
    model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), shared, shared)
    ours, x = quantize_dynamic(model), torch.randn(3, 5, 8)
    assert type(model[0]) is nn.Linear and ours[2] is ours[3] and not list(ours.parameters())
    torch.testing.assert_close(ours(x), model(x), rtol=0, atol=0.01)
    assert torch.equal(ours(x[1]), ours(x)[1])  # a row does not depend on the rest of the batch
    assert ours(x.double()).dtype == torch.float64
    assert quantize_dynamic(shared)(torch.zeros(0, 16)).shape == (0, 16)
    with pytest.raises(TypeError, match="float tensor"):
        ours(torch.ones(8, dtype=torch.int64))


@pytest.mark.parametrize(
    "change",
    [
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
        lambda layer: prune.l1_unstructured(layer, "bias", 0.5),
        lambda layer: setattr(layer, "forward", torch.tanh),
    ],
)
def test_layers_that_compute_something_else_stay_in_float(change):
    model, x = nn.Sequential(nn.Linear(8, 8)).eval(), torch.randn(3, 8)
    change(model[0])
    assert torch.equal(quantize_dynamic(model)(x), model(x))


def test_dynamic_layers_keep_their_bias():
    layer = nn.Linear(8, 4)
    assert torch.equal(quantize_dynamic(layer).bias, layer.bias)
    assert quantize_dynamic(nn.Linear(8, 4, bias=False)).bias is None


def test_dynamic_models_can_be_saved():
    first, second = (quantize_dynamic(nn.Sequential(nn.Linear(8, 4))) for _ in range(2))
    x, file = torch.randn(3, 8), io.BytesIO()
    torch.save(first.state_dict(), file)
    assert not torch.equal(first(x), second(x))
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert torch.equal(first(x), second(x)) and torch.equal(first(x), copy.deepcopy(first)(x))


@torch.no_grad()
def test_pytorchs_transformer_uses_the_dynamic_layers():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2).eval()
    x, mask = torch.randn(2, 5, 16), torch.zeros(2, 5, dtype=torch.bool)
    error = quantize_dynamic(model)(x, src_key_padding_mask=mask) - model(x)
    assert 1e-4 < error.abs().max() < 0.05


def test_minilm_is_closer_to_float_than_under_pytorch():
    model, tokens = networks.minilm()
    torch.backends.quantized.engine = networks.best_engine()
    theirs = quantization.quantize_dynamic(model, {nn.Linear})
    exact, ours, theirs = (
        networks.embeddings(m, tokens) for m in (model, quantize_dynamic(model), theirs)
    )
    assert np.linalg.norm(ours - exact) <= np.linalg.norm(theirs - exact)
    assert (ours * exact).sum(1).min() > 0.99
