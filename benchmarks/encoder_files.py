"""Pretrained transformers as ONNX files: in float, and as ONNX Runtime's tools quantize them."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from . import networks

Feeds = dict[str, Any]
ENCODERS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "distilbert": "distilbert/distilbert-base-uncased",
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
    "vit": "google/vit-base-patch16-224",
    "dinov2": "facebook/dinov2-small",
}
OF_IMAGES = "vit", "dinov2"
PUBLISHED = "published"  # the form of MiniLM that people download: dynamic, with 7-bit weights


def samples(name: str) -> list[Feeds]:
    """Eight photographs or sentences, one at a time."""
    if name in OF_IMAGES:
        return [{"pixel_values": image[None]} for image in networks.photographs()]
    return [tokens(name, sentence) for sentence in networks.SENTENCES]


def tokens(name: str, text: str | None = None, length: int | None = None) -> Feeds:
    """Of a text, or else `length` tokens of all the sentences."""
    from transformers import AutoTokenizer

    text = text or " ".join(networks.SENTENCES * (length or 1))
    tokenizer = AutoTokenizer.from_pretrained(ENCODERS[name])
    found = tokenizer([text], truncation=True, max_length=length, return_tensors="np")
    return {key: x for key, x in found.items() if name == "minilm" or key != "token_type_ids"}


class _States(torch.nn.Module):
    def __init__(self, name: str, inputs: list[str]) -> None:
        from transformers import AutoModel

        super().__init__()
        self.encoder, self.inputs = AutoModel.from_pretrained(ENCODERS[name]), inputs

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.encoder(**dict(zip(self.inputs, inputs, strict=True))).last_hidden_state


def _export(name: str, path: Path) -> None:
    example = samples(name)[0]
    axes = {0: "batch"} if name in OF_IMAGES else {0: "batch", 1: "length"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the newer exporter would need another package
        torch.onnx.export(
            _States(name, list(example)).eval(),
            tuple(map(torch.from_numpy, example.values())),
            str(path),
            input_names=list(example),
            output_names=["states"],
            dynamic_axes=dict.fromkeys(example, axes),
            opset_version=17,
            dynamo=False,
        )


def _dynamic(name: str, path: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    with networks.without_advice():
        quantize_dynamic(onnx_file(name), path, per_channel=True)


def _static(form: str, name: str, path: Path) -> None:
    """Only the products: quantizing every operator leaves a transformer no accuracy to compare."""
    products = ["MatMul", "Gemm", "Conv"]
    networks.quantize(onnx_file(name), path, samples(name), form, op_types_to_quantize=products)


def _all_static(name: str, path: Path) -> None:
    networks.quantize(onnx_file(name), path, samples(name))


FORMS: dict[str, Callable[[str, Path], None]] = {
    "float": _export,
    "dynamic": _dynamic,
    "qdq": partial(_static, "QDQ"),
    "qoperator": partial(_static, "QOperator"),
    "qdq-all": _all_static,
}


def onnx_file(name: str, form: str = "float") -> Path:
    if form == PUBLISHED:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
    return networks.cached(f"{name}-{form}.onnx", partial(FORMS[form], name))


def error(results: list[Any], exact: list[Any]) -> float:
    """The RMS difference, as a share of the RMS of the float model's results."""
    actual, expected = (np.concatenate([y.reshape(-1) for y in ys]) for ys in (results, exact))
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
