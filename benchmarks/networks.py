"""Pretrained networks and photographs, for the benchmarks and the tests against other libraries.

Weights come from Hugging Face. What is derived from them is kept in the user's cache folder.
"""

from __future__ import annotations

import logging
import os
import platform
import tempfile
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

Floats = NDArray[np.float32]

# The kernel sizes of a block's convolutions, how much the last widens, and the blocks a stage.
RESNETS = {
    "resnet18": ((3, 3), 1, (2, 2, 2, 2)),
    "resnet50": ((1, 3, 1), 4, (3, 4, 6, 3)),
}
MOBILENET_V2 = "timm/mobilenetv2_100.ra_in1k"
# 80 convolutions of 16 channels at 4x4, by their kernel size. They show what a layer costs to call.
TINY = {"tiny1x1": 1, "tiny3x3": 3}
# Those that scikit-image ships in its wheel. The first two are ImageNet classes 285 and 967.
PHOTOGRAPHS = (
    "chelsea",
    "coffee",
    "astronaut",
    "rocket",
    "camera",
    "coins",
    "hubble_deep_field",
    "immunohistochemistry",
)
SENTENCES = (
    "The cat is asleep on the windowsill.",
    "How do I reset the password of my account?",
    "Interest rates rose for the third time this year, and mortgage applications fell.",
    "Whisk the eggs with the sugar until pale, then fold in the flour a spoonful at a time.",
    "The train to the coast leaves at seven.",
    "A telescope in orbit has photographed galaxies that formed soon after the universe began.",
    "She scored twice in the last ten minutes.",
    "Integer arithmetic gives the same answer on every processor, which makes testing easier.",
)


class _Block(nn.Module):
    def __init__(
        self, inputs: int, width: int, outputs: int, kernels: Sequence[int], stride: int
    ) -> None:
        super().__init__()
        self.depth = len(kernels)
        channels = [inputs, *[width] * (self.depth - 1), outputs]
        for i, size in enumerate(kernels):
            step = stride if i == kernels.index(3) else 1
            conv = nn.Conv2d(channels[i], channels[i + 1], size, step, size // 2, bias=False)
            self.add_module(f"conv{i + 1}", conv)
            self.add_module(f"bn{i + 1}", nn.BatchNorm2d(channels[i + 1]))
        self.downsample = nn.Sequential()
        if stride > 1 or inputs != outputs:
            self.downsample.append(nn.Conv2d(inputs, outputs, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(outputs))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.bn1(self.conv1(x))
        for i in range(2, self.depth + 1):
            y = getattr(self, f"bn{i}")(getattr(self, f"conv{i}")(y.relu()))
        return (y + self.downsample(x)).relu()


def resnet(name: str) -> nn.Module:
    """timm's pretrained "resnet18" or "resnet50", in evaluation mode."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    kernels, expansion, stages = RESNETS[name]
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        bn1=nn.BatchNorm2d(64),
        relu=nn.ReLU(),
        maxpool=nn.MaxPool2d(3, 2, 1),
    )
    channels = 64
    for stage, count in enumerate(stages):
        width, blocks = 64 << stage, nn.Sequential()
        for i in range(count):
            stride = 2 if stage and not i else 1
            blocks.append(_Block(channels, width, width * expansion, kernels, stride))
            channels = width * expansion
        layers[f"layer{stage + 1}"] = blocks
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(channels, 1000))
    network = nn.Sequential(layers)
    network.load_state_dict(load_file(hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors")))
    return network.eval()


def mobilenet_v2() -> nn.Module:
    """timm's, up to its last convolution. Normalizations are folded in, and layers are numbered."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    state = load_file(hf_hub_download(MOBILENET_V2, "model.safetensors"))

    def layer(name: str, norm: str, stride: int = 1) -> nn.Module:
        weight = state[f"{name}.weight"]
        outputs, inputs, size, _ = weight.shape
        groups = outputs if inputs == 1 else 1
        conv = nn.Conv2d(inputs * groups, outputs, size, stride, size // 2, groups=groups)
        gain = state[f"{norm}.weight"] / (state[f"{norm}.running_var"] + 1e-5).sqrt()
        bias = state[f"{norm}.bias"] - state[f"{norm}.running_mean"] * gain
        conv.load_state_dict({"weight": weight * gain.view(-1, 1, 1, 1), "bias": bias})
        return conv

    def block(stage: int, index: int, stride: int) -> nn.Module:
        at, layers = f"blocks.{stage}.{index}", list[nn.Module]()
        for i, name in enumerate(("pw", "dw", "pwl") if stage else ("dw", "pw"), 1):
            step = stride if name == "dw" and not index else 1
            layers += layer(f"{at}.conv_{name}", f"{at}.bn{i}", step), nn.ReLU6()
        return (_Shortcut if index else nn.Sequential)(*layers[:-1])

    stages = enumerate(zip((1, 2, 3, 4, 3, 3, 1), (1, 2, 2, 2, 1, 2, 1), strict=True))
    blocks = [block(stage, i, stride) for stage, (count, stride) in stages for i in range(count)]
    stem = nn.Sequential(layer("conv_stem", "bn1", 2), nn.ReLU6())
    return nn.Sequential(stem, *blocks, layer("conv_head", "bn2"))


class _Shortcut(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


def _tiny(name: str) -> nn.Module:
    """With random weights, scaled so that the signal neither dies nor grows."""
    torch.manual_seed(0)
    size, layers, x = TINY[name], nn.Sequential(), torch.from_numpy(samples(name))
    for _ in range(80):
        conv = nn.Conv2d(16, 16, size, padding=size // 2).requires_grad_(False)
        conv.weight /= conv(x).std()
        x = conv(x).relu()
        layers.extend([conv, nn.ReLU()])
    return layers.eval()


def samples(name: str) -> Floats:
    """Eight inputs for a ResNet or a tiny network."""
    if name in RESNETS:
        return photographs()
    return np.random.default_rng(0).standard_normal((8, 16, 4, 4), np.float32)


def photographs(size: int = 224) -> Floats:
    """`PHOTOGRAPHS` as an ImageNet classifier wants them: (8, 3, size, size), normalized."""
    import skimage.data
    from PIL import Image, ImageOps

    images = [Image.fromarray(getattr(skimage.data, name)()).convert("RGB") for name in PHOTOGRAPHS]
    pixels = np.stack([np.asarray(ImageOps.fit(image, (size, size))) for image in images]) / 255
    normalized = (pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return np.ascontiguousarray(normalized.transpose(0, 3, 1, 2), np.float32)


def export(network: nn.Module, example: Floats, path: Path, symbolic: bool = True) -> None:
    """Write a float ONNX model from "x" to "y", with symbolic batch and image sizes, or none."""
    axes = {"x": {0: "batch", 2: "height", 3: "width"}} if symbolic else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the newer exporter would need another package
        torch.onnx.export(
            network,
            (torch.from_numpy(example),),
            str(path),
            input_names=["x"],
            output_names=["y"],
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )


@contextmanager
def without_advice() -> Iterator[None]:
    """ONNX Runtime's quantizers have much, about preprocessing and about x86."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def quantize(
    source: Path,
    path: Path,
    samples: Iterable[Floats | dict[str, Any]],
    form: str = "QDQ",
    dtype: str = "uint8",
    per_channel: bool = True,
    **options: Any,
) -> None:
    """Quantize with ONNX Runtime's tool. `form` is "QDQ" or "QOperator"; weights are int8."""
    from onnxruntime import quantization as tool

    class Samples(tool.CalibrationDataReader):
        remaining = iter([x if isinstance(x, dict) else {"x": x[None]} for x in samples])

        def get_next(self) -> dict[str, Floats] | None:
            return next(self.remaining, None)

    with without_advice():
        tool.quantize_static(
            source,
            path,
            Samples(),
            quant_format=tool.QuantFormat[form],
            activation_type=tool.QuantType["QUInt8" if dtype == "uint8" else "QInt8"],
            per_channel=per_channel,
            **options,
        )


def cached(name: str, write: Callable[[Path], None]) -> Path:
    """A file in the cache folder, which is written whole if it is not there."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "qkern-models"
    if not (folder / name).exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            write(fresh := Path(scratch, name))
            fresh.replace(folder / name)
    return folder / name


def onnx_file(
    name: str, form: str | None = None, dtype: str = "uint8", per_channel: bool = True
) -> Path:
    """A ResNet or a tiny network as an ONNX file: float, or quantized in `form` on its samples."""

    def write(path: Path) -> None:
        if form:
            quantize(onnx_file(name), path, samples(name), form, dtype, per_channel)
        else:
            network = resnet(name) if name in RESNETS else _tiny(name)
            export(network, samples(name)[:1], path, symbolic=name in RESNETS)

    variant = f"{form}-{dtype}-{'channel' if per_channel else 'tensor'}" if form else "float"
    return cached(f"{name}-{variant.lower()}.onnx", write)


def minilm() -> tuple[nn.Module, dict[str, torch.Tensor]]:
    """all-MiniLM-L6-v2, and `SENTENCES` as its input."""
    from transformers import AutoModel, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokens = AutoTokenizer.from_pretrained(name)(list(SENTENCES), padding=True, return_tensors="pt")
    return AutoModel.from_pretrained(name).eval(), dict(tokens)


def embeddings(model: nn.Module, tokens: dict[str, torch.Tensor]) -> Floats:
    """The mean over each sentence's tokens, at unit length."""
    with torch.inference_mode():
        states = model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]
        return np.asarray(nn.functional.normalize(states.sum(1)))


def best_engine() -> str:
    """PyTorch's usual quantized engine for this CPU."""
    return "x86" if platform.machine().lower() in ("x86_64", "amd64") else "qnnpack"
