"""Traced, exported and compiled modules give the eager bytes, for inputs that they never saw."""

import copy
import gc
import subprocess
import sys
from functools import cache

import pytest
import torch
from peers.torch_models import build, quantized
from peers.torch_pieces import ONLY_OURS, PIECES, Forward
from torch import nn
from torch.ao import quantization
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

import qkern
from qkern._backends.backend import Handle
from qkern.torch import convert, quantize_dynamic

pytestmark = pytest.mark.filterwarnings(
    "ignore:(?s).*deprecated", "ignore:must run observer", "ignore:torch.tensor results"
)


def exported(model, x):
    return torch.export.export(model, (x,), dynamic_shapes=[{0: torch.export.Dim("batch")}])


def compiled(model, x, backend="eager", **options):
    torch.compiler.reset()
    result = torch.compile(model, fullgraph=True, backend=backend, **options)
    result(x)
    return result


TRACERS = {
    "trace": lambda model, x: torch.jit.trace(model, x, check_trace=False),
    "export": lambda model, x: exported(model, x).module(),
    "compile": compiled,
}
each_tracer = pytest.mark.parametrize("tracer", TRACERS.values(), ids=TRACERS)


def assert_same(results, expected):
    """The layout counts too, since float operators may round by it."""
    torch.testing.assert_close(results, expected, rtol=0, atol=0, check_stride=True)


class Everything(nn.Module):
    def __init__(self, names, layout):
        super().__init__()
        self.quant, self.dequant = quantization.QuantStub(), quantization.DeQuantStub()
        self.pieces = nn.ModuleList((PIECES | ONLY_OURS)[name]() for name in names)
        self.float_part, self.layout = nn.Linear(8, 3), layout
        self.float_part.qconfig = None

    def forward(self, x):
        x = self.quant(x)
        if self.layout:
            x = x.contiguous(memory_format=self.layout)
        return self.float_part(self.dequant(x)), *[self.dequant(piece(x)) for piece in self.pieces]


@cache
def everything(names=(*PIECES, *ONLY_OURS), layout=None):
    torch.manual_seed(0)
    torch.backends.quantized.engine = "qnnpack"
    model, x = Everything(names, None).eval(), torch.randn(3, 4, 8, 8)
    model.qconfig = quantization.default_qconfig
    quantization.prepare(model, inplace=True)(x)
    model.layout = layout
    return quantize_dynamic(convert(quantization.convert(model))), x


@pytest.mark.parametrize("name", ["trace", "export"])
def test_every_piece_in_any_layout_and_batch_size(name):
    model, x = everything()
    graph = TRACERS[name](model, x)
    for y in torch.randn_like(x), torch.randn(5, 4, 8, 8).to(memory_format=torch.channels_last):
        assert_same(graph(y), model(y))
    y = torch.randn(1, 4, 8, 8)
    torch.testing.assert_close(graph(y), model(y), rtol=0, atol=0)


def test_every_piece_compiles():
    model, x = everything()
    y = torch.randn_like(x)
    assert_same(compiled(model, x)(y), model(y))


def test_the_default_compiler():
    model, x = everything(("gate", "in place", "shuffled"), torch.channels_last)
    graph, y = compiled(model, x, "inductor", dynamic=True), torch.randn(5, 4, 8, 8)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same(graph(y), model(y))


@each_tracer
@pytest.mark.parametrize("name", ["images", "activations", "signed", "dynamic"])
def test_a_graph_follows_its_modules_state(tracer, name):
    (model, x), other = build(name), build(name, seed=1)[0]
    graph, y = tracer(model, x), torch.randn_like(x, requires_grad=True)
    assert_same(graph(y), model(y))
    model.load_state_dict(other.state_dict())
    assert_same(graph(y), other(y))


def test_saved_graphs_run_in_another_process(tmp_path):
    for name in ("images", "dynamic"):
        model, x = build(name)
        y = torch.randn(5, *x.shape[1:])
        torch.jit.save(torch.jit.trace(model, x), tmp_path / f"{name}.jit")
        torch.export.save(exported(model, x), tmp_path / f"{name}.pt2")
        torch.save((y, model(y)), tmp_path / f"{name}.pt")
    script = """if True:
        import torch, qkern.torch
        for name in ("images", "dynamic"):
            x, y = torch.load(f"{name}.pt")
            for graph in torch.jit.load(f"{name}.jit"), torch.export.load(f"{name}.pt2").module():
                print(torch.equal(graph(x), y))
    """
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.split() == ["True"] * 4


def reloaded_trace(model, x, folder):
    torch.jit.trace(model, x).save(folder / "model.jit")
    return torch.jit.load(folder / "model.jit")


def reloaded_export(model, x, folder):
    torch.export.save(exported(model, x), folder / "model.pt2")
    return torch.export.load(folder / "model.pt2").module()


@pytest.fixture
def packings(monkeypatch):
    made, create = [], Handle._create
    monkeypatch.setattr(Handle, "_create", lambda handle: (made.append(1), create(handle)))
    return made


@pytest.mark.parametrize("name", ["signed", "dynamic"])
def test_weights_are_packed_once(name, packings, tmp_path):
    model, x = build(name)
    assert packings
    packings.clear()
    for graph in [model, *(tracer(model, x) for tracer in TRACERS.values())]:
        graph(x)
    assert not packings
    with torch.inference_mode():
        graphs = [reloaded_trace(model, x, tmp_path), copy.deepcopy(model)]
    graphs += [reloaded_export(model, x, tmp_path), torch.jit.freeze(torch.jit.trace(model, x))]
    for graph in graphs:
        graph(x)
    packings.clear()
    gc.collect()
    for graph in graphs * 3:
        assert_same(graph(x), model(x))
    assert not packings


@pytest.mark.parametrize("reloaded", [reloaded_trace, reloaded_export])
def test_a_reloaded_graph_takes_a_state(reloaded, tmp_path):
    (model, x), other = build("signed"), build("signed", seed=1)[0]
    graph = reloaded(model, x, tmp_path)
    graph(x)
    graph.load_state_dict(other.state_dict())
    assert_same(graph(x), other(x))


def converted(function, x):
    """Not calibrated with `function`, so PyTorch need not be able to run it."""
    model = convert(quantized(Forward(lambda f, x: f.add(x, x)), x))
    model.module.function = function
    return model


SIZED = {
    "interpolate": lambda f, x: functional.interpolate(functional.max_pool2d(x, 2), x.shape[2:]),
    "bilinear": lambda f, x: functional.interpolate(x[..., 1:], x.shape[2:], mode="bilinear"),
    "pool": lambda f, x: functional.avg_pool2d(x, x.size()[2:]),
    "1-D pool": lambda f, x: functional.avg_pool1d(x[:, 0], x.size(3)),
    "adaptive": lambda f, x: functional.adaptive_avg_pool2d(x, (None, x.size(3) // 2)),
    "pad": lambda f, x: functional.pad(x, [1, x.size(3) // 2]),
    "scalar": lambda f, x: f.mul_scalar(x, x.size(2)),
    "indices": lambda f, x: x.flatten()[functional.max_pool2d(x, 3, 2, 1, 1, True, True)[1]],
}


@pytest.mark.parametrize("name", SIZED)
def test_sizes_are_not_kept_as_constants(name):
    x, y = torch.randn(2, 3, 8, 12), torch.randn(4, 3, 10, 16)
    model = converted(SIZED[name], x)
    assert_same(torch.jit.trace(model, x)(y), model(y))
    assert_same(compiled(model, x, dynamic=True)(y), model(y))


@pytest.mark.filterwarnings("ignore:Using len")
@pytest.mark.parametrize(
    "function",
    [lambda f, x: x.reshape(len(x), -1), lambda f, x: torch.stack([row.relu() for row in x])],
)
def test_a_trace_that_counted_the_batch_refuses_another(function):
    x = torch.randn(2, 3, 4, 4)
    model = converted(function, x)
    graph = torch.jit.trace(model, x)
    assert_same(graph(-x), model(-x))
    with pytest.raises(RuntimeError):
        graph(torch.randn(4, 3, 4, 4))


def test_a_scale_that_a_forward_reads_is_no_constant():
    x = torch.randn(2, 3, 4, 4)
    model, other = (converted(lambda f, x: f.mul_scalar(x, x.q_scale()), v) for v in (x, 3 * x))
    with pytest.raises(NotImplementedError, match="as a constant"):
        torch.jit.trace(model, x)
    graphs = [TRACERS[name](model, x) for name in ("export", "compile")]
    model.load_state_dict(other.state_dict())
    for graph in graphs:
        assert_same(graph(x), other(x))


class ReadsWeight(nn.Module):
    def __init__(self, read):
        super().__init__()
        self.layer, self.read = nn.Linear(4, 3), read

    def forward(self, x):
        assert isinstance(self.layer.weight, qkern.QTensor)
        return self.layer(x) * self.read(self.layer.weight) + self.layer.bias


@each_tracer
def test_a_dynamic_weight_shows_its_shape_but_not_its_values(tracer):
    model, x = quantize_dynamic(ReadsWeight(lambda weight: weight.shape[0])), torch.randn(2, 4)
    assert_same(tracer(model, x)(-x), model(-x))
    model.read = lambda weight: torch.tensor(weight.scale)
    with pytest.raises(Exception, match="cannot be traced"):
        tracer(model, x)


@each_tracer
def test_what_cannot_be_converted_cannot_be_traced(tracer):
    x = torch.randn(2, 3, 4, 4)
    with pytest.raises(Exception, match="`roll`"):
        tracer(converted(lambda f, x: x.roll(1), x), x)


@pytest.mark.parametrize("name", ["branches", "dynamic"])
def test_other_ways_to_a_graph(name):
    model, x = build(name)
    y = torch.randn_like(x)
    assert_same(make_fx(model)(x)(y), model(y))
    program = torch.export.export(model, (x,), strict=True).run_decompositions()
    assert_same(program.module()(y), model(y))


def test_compiling_part_of_a_model_or_across_a_graph_break():
    def with_a_break(f, x):
        x = x.relu()
        torch._dynamo.graph_break()
        return f.add(x, x.flip(1))

    x = torch.randn(2, 3, 4, 4)
    model = converted(with_a_break, x)
    expected = model(x)
    assert_same(torch.compile(model, backend="eager")(x), expected)
    model.module = torch.compile(model.module, backend="aot_eager")
    assert_same(model(x), expected)


@each_tracer
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_a_dynamic_layer_keeps_its_inputs_type(tracer, dtype):
    model, x = quantize_dynamic(nn.Linear(8, 4)), torch.randn(3, 8, dtype=dtype)
    assert_same(tracer(model, x)(-x), model(-x))
