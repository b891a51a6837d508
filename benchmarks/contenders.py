"""qkern and its peers, each ready to run a chain of layers. A single layer is a chain of one.

Weights are packed beforehand, and images are channels-last, so no peer spends time on either.
"""

from __future__ import annotations

import platform
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import qkern
from qkern._backends.backend import Array
from qkern.cli._timing import Timed

from .problems import Problem
from .results import Contender

Peer = Callable[[Sequence[Problem]], Contender | None]  # None if this machine lacks it


def _in_turn(x: object, steps: Sequence[tuple[Any, ...]]) -> Callable[[], object]:
    """Each step is a function, and the arguments that follow its input."""
    calls = [(step[0], step[1:]) for step in steps]
    if len(calls) == 1:
        return partial(calls[0][0], x, *calls[0][1])

    def run() -> object:
        y = x
        for function, arguments in calls:
            y = function(y, *arguments)
        return y

    return run


def ours(problems: Sequence[Problem], threads: int = 1) -> Contender:
    steps = [(p.shape.layer(p.weight, p.bias), p.scale, p.zero_point) for p in problems]
    described = [step[0].describe(p.x) for step, p in zip(steps, problems, strict=True)]
    notes = {
        "algorithm": ", ".join(dict.fromkeys(item.algorithm for item in described)),
        "kernel": ", ".join(dict.fromkeys(item.kernel for item in described)),
    }
    timed = Timed(_in_turn(problems[0].x, steps), partial(qkern.set_num_threads, threads))
    return Contender(timed, problems[-1].expected, lambda y: y.codes, notes=notes)


def torch_engine(engine: str) -> Callable[[], None] | None:
    """What selects this engine, on one thread, if PyTorch has it here."""
    import torch

    torch.set_num_threads(1)
    # ARM builds list FBGEMM too, and then refuse to use it.
    lacking = engine == "fbgemm" and platform.machine().lower() not in ("x86_64", "amd64")
    if lacking or engine not in torch.backends.quantized.supported_engines:
        return None
    return partial(setattr, torch.backends.quantized, "engine", engine)


def torch_tensor(x: qkern.QTensor) -> Any:
    import torch

    codes = torch.from_numpy(x.codes)
    if x.axis is None:
        return torch._make_per_tensor_quantized_tensor(codes, x.scale, x.zero_point)
    scales, points = torch.tensor(x.scale).double(), torch.tensor(x.zero_point).long()
    return torch._make_per_channel_quantized_tensor(codes, scales, points, x.axis)


def torch_codes(y: Any) -> Array:
    return np.asarray(y.int_repr().numpy())


def pytorch(engine: str, problems: Sequence[Problem]) -> Contender | None:
    import torch

    select = torch_engine(engine)
    if not select or (engine == "onednn" and problems[0].weight.zero_point.any()):
        return None
    select()
    operators, steps = torch.ops.quantized, []
    for p in problems:
        weight, bias = torch_tensor(p.weight), torch.tensor(p.bias * p.unit).float()
        if p.shape.kernel:
            geometry = [p.shape.stride] * 2, [p.shape.padding] * 2, [1, 1], p.shape.groups
            step = operators.conv2d.new, operators.conv2d_prepack(weight, bias, *geometry)
        else:
            step = operators.linear.default, operators.linear_prepack(weight, bias)
        steps.append((*step, p.scale, p.zero_point))
    run = _in_turn(torch_tensor(problems[0].x), steps)
    return Contender(Timed(run, select), problems[-1].expected, torch_codes)


def onnx_runtime(dtype: str, problems: Sequence[Problem], threads: int = 1) -> Contender:
    """uint8 weights select its exact kernels, and int8 weights its default ones."""
    import onnxruntime

    from .graphs import onnx_model

    problems = [p.with_one_zero_point() if p.shape.kernel else p for p in problems]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Or its idle workers would keep a CPU from whoever runs next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(
        onnx_model(problems, dtype), options, providers=["CPUExecutionProvider"]
    )
    feed = {"y0": np.ascontiguousarray(np.moveaxis(problems[0].x.codes, 1, -1))}
    run = partial(session.run, [f"y{len(problems)}"], feed)
    return Contender(Timed(run), problems[-1].expected, lambda y: np.moveaxis(y[0], -1, 1))


def xnnpack(problems: Sequence[Problem]) -> Contender | None:
    """Through LiteRT. Its input and output stay in place, so copying them is not timed."""
    from ai_edge_litert.interpreter import Interpreter

    from .graphs import litert_input, litert_model

    if problems[0].weight.zero_point.any():
        return None
    interpreter = Interpreter(model_content=litert_model(problems), num_threads=1)
    interpreter.allocate_tensors()
    if not any(op["op_name"] == "DELEGATE" for op in interpreter._get_ops_details()):
        return None  # LiteRT's own kernels would run it
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], litert_input(problems[0]))

    def codes(_: None) -> Array:
        y = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
        return np.moveaxis(np.asarray(y.view(np.uint8) ^ 0x80), -1, 1)

    return Contender(Timed(interpreter.invoke), problems[-1].expected, codes)


PEERS: dict[str, Peer] = {
    "qnnpack": partial(pytorch, "qnnpack"),
    "xnnpack": xnnpack,
    "ort-exact": partial(onnx_runtime, "uint8"),
    "fbgemm": partial(pytorch, "fbgemm"),
    "onednn": partial(pytorch, "onednn"),
    "ort-default": partial(onnx_runtime, "int8"),
}
