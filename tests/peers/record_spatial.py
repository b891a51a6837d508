"""PyTorch's results for pools, pads and concat. Run this to record tests/data/spatial.npz."""

import json
import warnings
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional


def quantized(codes, scale, zero_point):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # quantized tensors are deprecated
        return torch._make_per_tensor_quantized_tensor(torch.from_numpy(codes), scale, zero_point)


def pytorch(name, options, codes, scale, zero_point):
    """The codes, and the indices if there are any."""
    torch.backends.quantized.engine = "qnnpack"
    x = quantized(codes, scale, zero_point)
    if name == "concat":
        parts = [x, quantized(codes, options["other_scale"], options["other_zero_point"])]
        return [
            torch.ops.quantized.cat(parts, options["axis"], scale, zero_point).int_repr().numpy()
        ]
    function = getattr(functional, name)
    if options.get("return_indices"):  # only the float operator has them, or pads dilation rightly
        values, indices = function(torch.from_numpy(codes).float(), **options)
        return [values.numpy().astype(codes.dtype), indices.numpy()]
    if options.get("mode") == "replicate":
        return [function(torch.from_numpy(codes).float(), **options).numpy().astype(codes.dtype)]
    return [function(x, **options).int_repr().numpy()]


def random_calls(rng):
    """One call of each kind: the name, the options, the codes, their scale and zero point."""

    def draw(low, high, count=None):
        return rng.integers(low, np.add(high, 1), count).tolist()

    def call(name, shape, signed=True, **options):
        low, dtype = (-128, np.int8) if signed and draw(0, 1) else (0, np.uint8)
        codes = rng.integers(low, low + 256, shape).astype(dtype)
        if name.startswith("max"):
            codes &= dtype(-29 if low else 227)  # ties
        if name == "concat":
            options |= {"other_zero_point": draw(low, low + 255)}
        return name, options, codes, scale(), draw(low, low + 255)

    def scale():
        return float(np.float32(2 ** rng.uniform(-5, -2)))

    def windows(count):
        kernel = draw(2, 4, count)
        return {
            "kernel_size": kernel,
            "stride": draw(1, 3, count),
            "padding": draw(0, np.array(kernel) // 2),
        }

    def image():
        return draw([1, 1, 7, 7], [2, 9, 9, 10])

    for count, name in ((1, "max_pool1d"), (2, "max_pool2d")):
        ceil_mode = bool(draw(0, 1))
        yield call(name, image()[: 2 + count], **windows(count), ceil_mode=ceil_mode)
        dilated = windows(count) | {"dilation": draw(1, 2, count), "ceil_mode": not ceil_mode}
        yield call(name, image()[: 2 + count], **dilated, return_indices=True)
    # QNNPACK averages uint8 alone, and rounds its own way in ceil mode and for uneven sizes.
    yield call("avg_pool2d", image(), False, **windows(2))
    sizes = draw(1, 3, 2)
    shape = [*image()[:2], *(size * draw(2, 4) for size in sizes)]
    yield call("adaptive_avg_pool2d", shape, False, output_size=sizes)
    yield call("adaptive_avg_pool2d", image(), False, output_size=1)
    yield call("pad", image(), pad=draw(-2, 3, 4) + draw(0, 1, 2), value=float(rng.normal()))
    yield call("pad", image(), pad=draw(-2, 4, 4), mode="reflect")
    yield call("pad", image(), pad=draw(-2, 4, 4), mode="replicate")
    yield call("concat", image(), axis=draw(0, 3), other_scale=scale())


def record(path):
    rng, calls, arrays = np.random.default_rng(0), [], {}
    for i, call in enumerate(call for _ in range(3) for call in random_calls(rng)):
        name, options, codes, scale, zero_point = call
        results = pytorch(*call)
        calls.append([name, options, scale, zero_point, len(results)])
        arrays |= {f"x{i}": codes} | {f"y{i}_{j}": y for j, y in enumerate(results)}
    np.savez_compressed(path, calls=json.dumps(calls), torch=torch.__version__, **arrays)


if __name__ == "__main__":
    record(Path(__file__).parent.parent / "data/spatial.npz")
