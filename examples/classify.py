"""From a downloaded model and a photograph to a label, on this CPU and on emulated ARM.

    python examples/classify.py [PHOTOGRAPH]

It leaves the quantized model and its input in build/classify, for `qkern run`. PyTorch and ONNX
Runtime are needed only to make that model: running it takes qkern and the onnx package.
"""

from __future__ import annotations

import logging
import tempfile
import warnings
from pathlib import Path
from typing import Any

import click
import numpy as np
import skimage.data
from numpy.typing import NDArray
from PIL import Image, ImageOps
from transformers import AutoConfig

import qkern.onnx

MODEL = "microsoft/resnet-50"
FOLDER = Path("build/classify")


def pixels(image: Image.Image) -> NDArray[np.float32]:
    """What an ImageNet classifier wants: (1, 3, 224, 224), normalized."""
    square = np.asarray(ImageOps.fit(image.convert("RGB"), (224, 224))) / 255
    normalized = (square - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return np.ascontiguousarray(normalized.transpose(2, 0, 1)[None], np.float32)


def make_model(path: Path) -> None:
    """Download the float model, export it, and quantize it with ONNX Runtime's tool."""
    import torch
    from onnxruntime import quantization
    from transformers import AutoModelForImageClassification

    # These set each layer's range. For real work, use a hundred images like those to come.
    names = "astronaut", "rocket", "coffee", "camera", "coins", "hubble_deep_field"
    samples = [pixels(Image.fromarray(getattr(skimage.data, name)())) for name in names]

    class Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> dict[str, Any] | None:
            return {"x": samples.pop()} if samples else None

    network = AutoModelForImageClassification.from_pretrained(MODEL).eval()
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        floating, quantized = f"{scratch}/float.onnx", f"{scratch}/int8.onnx"
        example = (torch.from_numpy(samples[0]),)
        torch.onnx.export(
            network, example, floating, input_names=["x"], output_names=["logits"], dynamo=False
        )
        quantization.quantize_static(floating, quantized, Samples(), per_channel=True)
        Path(quantized).replace(path)


def label(model: qkern.onnx.Model, x: NDArray[np.float32]) -> bytes:
    [logits] = model.run({"x": x})
    best = int(logits.argmax())
    print(f"{model.target}: {AutoConfig.from_pretrained(MODEL).id2label[best]} (class {best})")
    return logits.tobytes()


@click.command()
@click.argument("photograph", required=False, type=click.Path(exists=True, dir_okay=False))
def main(photograph: str | None) -> None:
    """Name what is in a photograph. The default is one of a cat."""
    warnings.simplefilter("ignore")  # the exporter and the quantizer have much advice
    logging.disable(logging.WARNING)
    try:
        image = Image.open(photograph) if photograph else Image.fromarray(skimage.data.chelsea())
        x, path = pixels(ImageOps.exif_transpose(image)), FOLDER / "resnet50.onnx"
        FOLDER.mkdir(parents=True, exist_ok=True)
        np.save(FOLDER / "photo.npy", x)
        if not path.exists():
            print(f"downloading and quantizing {MODEL}")
            make_model(path)

        here = label(qkern.onnx.load(path), x)
        with qkern.target("aarch64-dot"):
            on_arm = label(qkern.onnx.load(path), x)
    except (OSError, qkern.TargetError) as error:
        raise click.ClickException(str(error)) from error
    if here != on_arm:
        raise click.ClickException("the logits differ")
    print("the logits are the same bytes")


if __name__ == "__main__":
    main()
