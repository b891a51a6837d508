"""`torch.set_flush_denormal` changes no result, during a call or after it."""

import numpy as np
import torch

import qkern
import qkern.torch


def test_a_call_that_flushes_denormals_is_right_and_spoils_no_later_one(threads):
    threads(2)
    torch.manual_seed(0)
    model, x = torch.nn.Linear(256, 256, bias=False), torch.randn(128, 256)
    with torch.no_grad():
        model.weight *= 1e-35
    rng = np.random.default_rng(0)
    weight = qkern.QTensor(rng.integers(-127, 128, (256, 256), np.int8), 1e-20, 0)
    codes = qkern.QTensor(rng.integers(0, 256, (128, 256), np.uint8), 1e-20, 128)

    def made():
        dynamic, static = qkern.torch.quantize_dynamic(model), qkern.Linear(weight)
        return lambda: (dynamic(x).numpy(), static(codes, 2e-37, 128).codes)

    expected = made()()
    assert all(len(np.unique(result)) > 100 for result in expected)
    assert torch.set_flush_denormal(True)
    try:
        call = made()
        during = call()
        assert (torch.tensor([1e-20]) * 1e-20).item() == 0  # the mode is left as it was
    finally:
        torch.set_flush_denormal(False)
    for results in (during, call()):
        assert [r.tobytes() for r in results] == [r.tobytes() for r in expected]
