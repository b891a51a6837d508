"""Records what a release of qkern.torch saves, for test_torch_released.py.

Run it from tests/, with a Python that has that release: python -m peers.record_released_torch
"""

from pathlib import Path

import torch
from peers.torch_models import MODELS, build

FOLDER = Path(__file__).parents[1] / "released/data/torch"


def main():
    for name in MODELS:
        model, x = build(name)
        torch.save({"model": model, "x": x, "y": model(x)}, FOLDER / f"{name}.pt")
    model, x = build("dynamic")
    torch.save({"state": model.state_dict(), "x": x, "y": model(x)}, FOLDER / "dynamic-state.pt")
    # A model may hold an activation as an attribute, and then its file does too.
    model, x = build("images")
    torch.save({"x": model.quant(x), "y": model(x)}, FOLDER / "images-activation.pt")


if __name__ == "__main__":
    main()
