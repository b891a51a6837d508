"""What is measured. Each section yields its rows one by one."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from qkern.cli._workloads import LAYERS, Shape, conv, depthwise, linear, matches

from . import machine, problems, real_layers
from .contenders import PEERS, onnx_runtime, ours
from .results import OURS, Contender, Row, race

# Like the layer list, but not tuned on: they show whether a gain is general.
OTHER_LAYERS = (
    linear(197, 384, 1152),
    linear(64, 3072, 768),
    linear(8, 512, 2048),
    linear(1, 1280, 1000),
    linear(500, 1000, 600),
    conv(5, 3, 48, 160, stride=2),
    conv(3, 3, 16, 192, stride=2),
    conv(3, 32, 48, 75),
    conv(3, 128, 128, 28),
    conv(3, 384, 384, 10),
    conv(3, 64, 128, 56, stride=2),
    conv(1, 512, 128, 28),
    conv(1, 960, 320, 7),
    conv(1, 24, 144, 56),
    conv(1, 192, 32, 28),
    depthwise(3, 48, 96),
    depthwise(3, 96, 112, stride=2),
    depthwise(3, 960, 7),
    depthwise(5, 672, 14),
)
CHAINS = {
    "resnet bottleneck": (conv(1, 256, 64, 56), conv(3, 64, 64, 56), conv(1, 64, 256, 56)),
    "mobilenet stem": (
        conv(3, 3, 32, 224, stride=2),
        depthwise(3, 32, 112),
        conv(1, 32, 16, 112),
        conv(1, 16, 96, 112),
    ),
}
TINY_LAYERS = (linear(1, 16, 16), conv(3, 8, 8, 4))
LARGE_LAYERS = (
    linear(128, 768, 3072),
    linear(1024, 1024, 1024),
    replace(conv(3, 64, 64, 56), batch=4),
    replace(conv(3, 256, 256, 14), batch=4),
    replace(conv(1, 256, 1024, 14), batch=4),
)
GROWING_LAYERS = (
    conv(7, 3, 64, 112, stride=2),
    conv(3, 64, 64, 38),
    conv(1, 256, 64, 38),
    depthwise(3, 144, 38),
)
TWO_THREADS = ", 2 threads"
_TEN_CALLS, _TEN_TIMES = f"{OURS}, ten calls", f"{OURS}, one of 10x"
_SPARE_BYTES = 4 << 20


@dataclass(frozen=True)
class Options:
    seconds: float  # for each row
    layers: Sequence[str]
    peers: Sequence[str] | None  # None leaves the choice to the section


@dataclass(frozen=True)
class Section:
    title: str
    rows: Callable[[Options], Iterator[Row]]
    pinned: bool = True


def _chains(
    chains: Mapping[str, Sequence[Shape]],
    weights: problems.Weights,
    usual_peers: Sequence[str],
    options: Options,
) -> Iterator[Row]:
    for name, shapes in chains.items():
        if matches(name, options.layers) and (chain := problems.chain(shapes, weights)):
            yield _row(name, chain, usual_peers, options)


def _real_layers(options: Options) -> Iterator[Row]:
    for network, layers in real_layers.LAYERS.items():
        for layer, shape in layers.items():
            if matches(name := f"{network}: {shape.name}", options.layers):
                yield _row(name, [real_layers.problem(network, layer)], tuple(PEERS), options)


def _row(
    name: str, chain: Sequence[problems.Problem], usual_peers: Sequence[str], options: Options
) -> Row:
    peers, refusals = _ready_peers(usual_peers if options.peers is None else options.peers, chain)
    found = {OURS: ours(chain)} | peers
    if len(chain) > 1:  # one step of difference in a layer spreads through the next
        found = {who: replace(c, rounds_freely=True) for who, c in found.items()}
    row = race(name, found, options.seconds, sum(problem.shape.macs for problem in chain))
    row.notes |= {"refused by": "; ".join(refusals)} if refusals else {}
    return row


def _ready_peers(
    names: Sequence[str], chain: Sequence[problems.Problem]
) -> tuple[dict[str, Contender], list[str]]:
    """Those that run this chain, and what the others said. Builds for ARM take fewer layers."""
    ready, refusals = {}, []
    for name in names:
        try:
            if contender := PEERS[name](chain):
                contender.timed.call()
                ready[name] = contender
        except RuntimeError as error:
            refusals.append(f"{name}: {' '.join(str(error).split())[:80]}")
    return ready, refusals


def _layers(
    shapes: Sequence[Shape],
    weights: problems.Weights = problems.gaussian,
    peers: Sequence[str] = tuple(PEERS),
) -> Callable[[Options], Iterator[Row]]:
    return partial(_chains, {shape.name: [shape] for shape in shapes}, weights, peers)


def _operators(options: Options) -> Iterator[Row]:
    from .operators import ENGINES, contenders, operators

    peers = ENGINES if options.peers is None else options.peers
    for name, operator in operators().items():
        if matches(name, options.layers):
            yield race(name, contenders(operator, peers), options.seconds)


def _threads(options: Options) -> Iterator[Row]:
    for shape in LARGE_LAYERS if machine.usable_cpus() > 1 else ():
        name = shape.name + f", batch {shape.batch}" * (shape.batch > 1)
        if matches(name, options.layers):
            chain = problems.chain([shape], problems.gaussian)
            found = {OURS: ours(chain), OURS + TWO_THREADS: ours(chain, 2)}
            if options.peers is None or "ort-exact" in options.peers:
                found["ort-exact"] = onnx_runtime("uint8", chain)
                found["ort-exact" + TWO_THREADS] = onnx_runtime("uint8", chain, 2)
            yield race(name, found, options.seconds, shape.macs)


def _scaling(options: Options) -> Iterator[Row]:
    for shape in GROWING_LAYERS:
        larger = {
            "batch": replace(shape, batch=10),
            "area": replace(shape, size=round(shape.size * math.sqrt(10))),
        }
        for what, large in larger.items():
            if matches(name := f"{shape.name}: {what}", options.layers):
                yield _growth(name, shape, large, options.seconds)


def _growth(name: str, small: Shape, large: Shape, seconds: float) -> Row:
    chains = [problems.chain([shape], problems.gaussian) for shape in (small, large)]
    once, (problem,) = ours(chains[0]), chains[1]

    def ten_calls() -> object:  # as long as the large one, so as likely to be interrupted
        for _ in range(9):
            once.timed.call()
        return once.timed.call()

    found = {
        _TEN_CALLS: replace(once, timed=replace(once.timed, call=ten_calls)),
        _TEN_TIMES: ours([problem]),
    }
    once.timed.prepare()
    growth = machine.memory_growth(found[_TEN_TIMES].timed.call)  # its first call
    row = race(name, found, seconds)
    time_ratio = 10 * row.results[_TEN_TIMES].seconds / row.results[_TEN_CALLS].seconds
    # A square image's area cannot grow by exactly ten.
    row.notes["cost"] = time_ratio * 10 * small.macs / large.macs
    row.notes["scratch"] = None if growth is None else max(0, growth - problem.expected.nbytes)
    row.notes["scratch_limit"] = problem.x.codes.nbytes + problem.expected.nbytes + _SPARE_BYTES
    return row


SECTIONS = {
    "layers": Section("The layer list, with Gaussian weights", _layers(LAYERS)),
    "others": Section("Similar layers outside the list", _layers(OTHER_LAYERS)),
    "trained": Section("Trained weights", _layers(LAYERS, problems.trained)),
    "real": Section("1x1 and linear layers, with real weights and activations", _real_layers),
    "zero-points": Section(
        "Weights with per-channel zero points",
        _layers(LAYERS, problems.with_zero_points, ["ort-exact"]),
    ),
    "worst-case": Section(
        "Worst-case weights", _layers(LAYERS, problems.worst_case, ["ort-exact"])
    ),
    "chains": Section(
        "Chains of convolutions", partial(_chains, CHAINS, problems.gaussian, tuple(PEERS))
    ),
    "operators": Section("Memory-bound operators, on 1x64x112x112", _operators),
    "tiny": Section("The cost of a call", _layers(TINY_LAYERS)),
    "threads": Section("Two threads", _threads, pinned=False),
    "scaling": Section("Ten times the batch or the area", _scaling),
}
