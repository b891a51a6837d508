"""Runs the operators in each float mode, and prints what went wrong. Needs only NumPy and glibc."""

import ctypes
import multiprocessing
import platform
import sys
from contextlib import contextmanager
from functools import partial

import numpy as np
from every_operator import model_state, run_model

import qkern
from qkern._backends.native import _NativeCall

# The word of a fenv_t that holds the mode, its bits for flushing, and <fenv.h>'s other roundings.
ARM = 0, 1 << 24, (1 << 22, 2 << 22, 3 << 22)
WORD, FLUSH, ROUNDINGS = {
    "x86_64": (7, 0x8040, (0x400, 0x800, 0xC00)),
    "aarch64": ARM,
    "armv7l": ARM,
    "s390x": (0, 0, (1, 2, 3)),
}[platform.machine()]
MODES = [(rounding, 0) for rounding in ROUNDINGS] + [(0, FLUSH)] * bool(FLUSH)
libm = ctypes.CDLL("libm.so.6")


def environment():
    words = (ctypes.c_uint32 * 16)()
    libm.feclearexcept(-1)
    libm.fegetenv(words)
    return words


@contextmanager
def float_mode(rounding, flush):
    """It must still hold at the end."""
    before = environment()
    libm.fesetround(rounding)
    words = environment()
    words[WORD] |= flush
    libm.fesetenv(words)
    try:
        yield
        assert (libm.fegetround(), environment()[WORD] & FLUSH) == (rounding, flush)
    finally:
        libm.fesetenv(before)


def calls():
    """Their arguments are made now, and have inexact and denormal scales, products and values."""
    random = np.random.RandomState(0)

    def codes(*shape):
        return random.randint(0, 256, shape, np.uint8)

    def weight(scale, *shape):
        return qkern.QTensor(codes(*shape).view(np.int8), scale, 0)

    def layer(kind, weight, bias, *arguments, **options):
        made = []  # kept, with its plan, for the next call

        def call():
            made[:] = made or [kind(weight, bias, **options)]
            return made[0](*arguments)

        return call

    found = {}
    for unit in (0.013, 1.3e-40):
        x, other = (qkern.QTensor(codes(1, 24, 12, 12), unit * n, 100) for n in (1, 1.7))
        out, bias = (unit * 3.3, 90), random.randn(24) * unit
        floats = random.randn(9, 12) * unit * 50
        made = {
            "QTensor": partial(qkern.QTensor, codes(24), random.rand(24) * unit + unit, 0, 0),
            "quantize": partial(qkern.quantize, floats),
            "quantize along": partial(qkern.quantize, floats, None, 0, np.int8, 0),
            "quantize to": partial(qkern.quantize, floats, *out),
            "dequantize": x.dequantize,
            "DynamicLinear": layer(qkern.DynamicLinear, weight(0.3, 24, 12), bias, floats),
            "leaky_relu": partial(qkern.leaky_relu, x, 0.3, *out),
            "elementwise": partial(qkern.elementwise, lambda v: v / 3, x, *out),
            "concat": partial(qkern.concat, [x, other], 1, *out),
            "pad": partial(qkern.pad, x, (1, 2), value=unit * 2.5),
            "softmax": partial(qkern.softmax, x),
            "interpolate": partial(qkern.interpolate, x, None, 1.7, "bilinear"),
            "max_pool1d": partial(qkern.max_pool1d, qkern.QTensor(x.codes[0], unit, 0), 2),
        }
        for name in ("relu", "sigmoid", "hardsigmoid", "tanh"):
            made[name] = partial(getattr(qkern, name), x)
        for name in ("hardswish", "silu", "gelu"):
            made[name] = partial(getattr(qkern, name), x, *out)
        for name in ("max_pool2d", "avg_pool2d", "adaptive_avg_pool2d"):
            made[name] = partial(getattr(qkern, name), x, 2)
        made["add"] = partial(qkern.add, x, other, *out)
        # With a denormal unit, this scale keeps the multiplier finite.
        wide = max(unit * 0.7, 2e-38), np.int32(90)
        made["mul"] = partial(qkern.mul, x, qkern.QTensor(other.codes, 0.03, 9), *wide)
        columns = qkern.QTensor(other.codes, 0.003, 99)
        made["matmul"] = partial(qkern.matmul, x, columns, *wide)
        filters = partial(weight, 0.001 if unit > 1e-30 else 0.2)
        row = qkern.QTensor(x.codes[0, :, 0], unit, 100)
        for name, shape, given in [
            ("Linear", (24, 12), x),
            ("Conv1d", (24, 24, 3), row),
            ("Conv2d", (24, 24, 3, 3), x),
            ("ConvTranspose1d", (24, 24, 3), row),
            ("ConvTranspose2d", (24, 24, 2, 2), x),
        ]:
            made[name] = layer(getattr(qkern, name), filters(*shape), bias, given, *wide)
        made["Model"] = partial(run_model, model_state(unit), x.dequantize()[:, :18])
        large = qkern.QTensor(codes(64, 256), unit, 100)
        made["threads"] = layer(qkern.Linear, filters(256, 256), None, large, *wide)
        found |= {f"{name} {unit}": call for name, call in made.items()}
    return found


CALLS = calls()


def content(result):
    parts = (
        (result.codes, result.scale, result.zero_point) if hasattr(result, "codes") else [result]
    )
    return [np.asarray(part).tobytes() for part in parts]


def in_python(mode):
    """The whole call is in the mode, as after `torch.set_flush_denormal`. The next is not."""
    results = {}
    for name, call in CALLS.items():
        with float_mode(*mode):
            first = call()
        results[name] = content(first), content(call())
    return results


def in_c(mode):
    """Only the foreign calls are, as for a caller in C."""
    run = _NativeCall.run

    def run_in_mode(*arguments):
        with float_mode(*mode):
            run(*arguments)

    _NativeCall.run = run_in_mode
    return in_python((0, 0))


def with_nothing_cached(function, mode):
    """Calls it in a forked child. This process must never have a second thread, as a pool of
    processes would give it: QEMU 7.2 then hangs when the child starts a thread of its own."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(function(mode)))
    child.start()
    sender.close()  # so that the child's death ends the wait
    results = receiver.recv()
    child.join()
    return results


if __name__ == "__main__":
    qkern.set_num_threads(3)
    expected = with_nothing_cached(in_python, (0, 0))
    for mode in MODES:
        for scope in (in_python, in_c):
            results = with_nothing_cached(scope, mode)
            if wrong := [name for name in expected if results[name] != expected[name]]:
                print(mode, scope.__name__, wrong)
    sys.stdout.write(f"{len(MODES)} modes\n")
