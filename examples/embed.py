"""From sentences to embeddings that are the same, bit for bit, on this CPU and on emulated ARM.

    python examples/embed.py [SENTENCE]...

It downloads all-MiniLM-L6-v2 as it is published in int8. Beside qkern it needs the packages onnx,
huggingface_hub and tokenizers before 1.0, which has another interface.
"""

from __future__ import annotations

import hashlib

import click
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import qkern

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 256  # what the model was trained on
SENTENCES = (
    "The cat is asleep on the windowsill.",
    "A kitten dozes by the window.",
    "Interest rates rose again this year.",
)


def embed(model: qkern.Model, ids: list[int]) -> NDArray[np.float32]:
    """One sentence at a time, since a batch would share its scales."""
    ones = np.ones((1, len(ids)), np.int64)
    [states] = model.run({"input_ids": [ids], "attention_mask": ones, "token_type_ids": 0 * ones})
    # A running sum has one order on every CPU, which np.sum and np.linalg.norm do not promise.
    total = np.cumsum(states[0], axis=0)[-1]
    return np.asarray(total / np.sqrt(np.cumsum(total * total)[-1]))


def embed_all(path: str, sentences: list[list[int]]) -> NDArray[np.float32]:
    model = qkern.load(path)
    embeddings = np.stack([embed(model, ids) for ids in sentences])
    print(f"{model.target:18} sha256 {hashlib.sha256(embeddings.tobytes()).hexdigest()[:32]}")
    return embeddings


@click.command()
@click.argument("sentences", nargs=-1)
@click.option("--target", "-t", type=click.Choice(qkern.targets(), False), default="aarch64-dot")
def main(sentences: tuple[str, ...], target: str) -> None:
    """Say how like the first sentence each one is."""
    sentences = sentences or SENTENCES
    try:
        tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        tokenizer.no_padding()
        tokenizer.enable_truncation(MOST_TOKENS)
        ids = [tokenizer.encode(sentence).ids for sentence in sentences]
        path = hf_hub_download(REPOSITORY, "onnx/model_quantized.onnx")
        here = embed_all(path, ids)
        with qkern.target(target):
            there = embed_all(path, ids)
    except (OSError, qkern.TargetError) as error:
        raise click.ClickException(str(error)) from error
    if here.tobytes() != there.tobytes():
        raise click.ClickException("the embeddings differ")
    print("the embeddings are the same bytes")
    for sentence, similarity in zip(sentences, here @ here[0], strict=True):
        print(f"{similarity:5.2f}  {sentence}")


if __name__ == "__main__":
    main()
