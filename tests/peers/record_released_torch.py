"""Records what a release of qkern.torch saves, for test_torch_released.py.

Run it from tests/, with a Python that has that release: python -m peers.record_released_torch first
The second release, which keeps a module's values in buffers, takes the word `second`.
"""

import io
import lzma
import sys
from pathlib import Path

import torch
from peers.torch_models import MODELS, build

FOLDER = Path(__file__).parents[1] / "released/data/torch"
SECOND = FOLDER.with_name("second") / "torch.pt.xz"


def first():
    for name in MODELS:
        model, x = build(name)
        torch.save({"model": model, "x": x, "y": model(x)}, FOLDER / f"{name}.pt")
    model, x = build("dynamic")
    torch.save({"state": model.state_dict(), "x": x, "y": model(x)}, FOLDER / "dynamic-state.pt")
    # A model may hold an activation as an attribute, and then its file does too.
    model, x = build("images")
    torch.save({"x": model.quant(x), "y": model(x)}, FOLDER / "images-activation.pt")


def second():
    cases, file = {}, io.BytesIO()
    for name in MODELS:
        model, x = build(name)
        cases[name] = model, model.state_dict(), x, model(x)
    torch.save(cases, file)
    SECOND.write_bytes(lzma.compress(file.getvalue()))


if __name__ == "__main__":
    {"first": first, "second": second}[sys.argv[1]]()
