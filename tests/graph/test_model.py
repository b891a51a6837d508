"""A loaded model: its calls, its memory, its copies, threads and signals."""

import copy
import ctypes
import gc
import pickle
import pickletools
import platform
import signal
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx_models import Builder, classifier
from random_graphs import random_graph
from toolbox import run

import qkern
from qkern._backends import native
from qkern._graph.runner import MOST_PROGRAMS
from qkern._ops.context import current_backend


@pytest.fixture
def foreign_calls(monkeypatch):
    """The name of each function that is looked up in the library."""
    names, real = [], native.library()

    class Spy:
        def __getattr__(self, name):
            names.append(name)
            return getattr(real, name)

        __getitem__ = __getattr__

    monkeypatch.setattr(current_backend(), "library", Spy())
    monkeypatch.setattr(native, "library", Spy)
    gc.collect()
    names.clear()
    return names


def test_a_model_of_known_sizes_is_planned_at_load_and_a_run_is_one_call(foreign_calls):
    model, feeds = classifier(symbolic=False)
    loaded = qkern.load(model)
    assert foreign_calls.count("qk_program_create") == 1
    foreign_calls.clear()
    loaded.run(feeds)
    assert foreign_calls == ["qk_program_run"]


def test_a_warm_run_allocates_only_its_outputs():
    model, _ = classifier()
    loaded, x = qkern.load(model), np.ones((1, 3, 300, 300), np.float32)
    for image in x, np.moveaxis(np.ones((1, 300, 300, 3), np.float32), -1, 1):
        loaded.run(image)
        tracemalloc.start()
        loaded.run(image)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 8000


def test_outputs_are_new_arrays():
    b = Builder()
    x = b.input(np.uint8([1, 2]))
    y, same = b.node("Add", x, x), b.constant(np.uint8([7]))
    model = qkern.load(b.model(x, y, b.node("Identity", y), same))
    first = model.run(b.feeds)
    for array in first:
        assert array.flags.owndata and array.flags.c_contiguous
        array += 100
    assert [array.tolist() for array in model.run(b.feeds)] == [[1, 2], [2, 4], [2, 4], [7]]
    assert [array.tolist() for array in first] == [[101, 102], [102, 104], [102, 104], [107]]


def test_a_bare_array_will_do_for_one_input():
    model, feeds = classifier()
    loaded = qkern.load(model)
    assert type(loaded) is qkern.Model is qkern.onnx.Model
    for bare in feeds["x"], feeds["x"].tolist():
        np.testing.assert_array_equal(loaded.run(bare)[0], loaded.run(feeds)[0])
    b = Builder()
    two = qkern.load(b.model(b.qdq(b.image(2)), b.qdq(b.image(2))))
    with pytest.raises(TypeError, match=r"must be a dict with the keys \['x', 'x1'\]"):
        two.run(np.zeros(2))


@pytest.mark.parametrize("seed", range(3))
def test_pickles_and_copies(seed):
    model, feeds = random_graph(seed)
    loaded = qkern.load(model)
    data = pickle.dumps(loaded)
    texts = [text for _, text, _ in pickletools.genops(data) if isinstance(text, str)]
    assert [text for text in texts if "qkern" in text] == ["qkern"]
    for twin in pickle.loads(data), copy.deepcopy(loaded), copy.copy(loaded):
        assert (twin.inputs, twin.outputs, twin.target) == (
            loaded.inputs,
            loaded.outputs,
            loaded.target,
        )
        assert [y.tobytes() for y in twin.run(feeds)] == [y.tobytes() for y in loaded.run(feeds)]


def test_a_pickle_keeps_a_chosen_target_and_needs_no_onnx(tmp_path):
    model, feeds = classifier()
    with qkern.target("portable"):
        loaded = qkern.load(model)
    (tmp_path / "m").write_bytes(pickle.dumps((loaded, feeds)))
    script = """import pickle, sys
sys.modules["onnx"] = None
model, feeds = pickle.load(open(sys.argv[1], "rb"))
print(model.target, model.run(feeds)[0].tobytes().hex())"""
    expected = ["portable", loaded.run(feeds)[0].tobytes().hex()]
    assert run(sys.executable, "-c", script, tmp_path / "m").split() == expected
    with pytest.raises(ValueError, match="a later version"):
        qkern.Model.__new__(qkern.Model).__setstate__(loaded.__getstate__() | {"version": 2})


def test_programs_are_cached_by_shape_within_a_bound(foreign_calls):
    loaded = qkern.load(classifier()[0])
    for width in [*range(5, 15 + MOST_PROGRAMS), 14 + MOST_PROGRAMS, 15]:
        loaded.run(np.zeros((1, 3, 5, width)))
    assert foreign_calls.count("qk_program_create") == 10 + MOST_PROGRAMS
    assert foreign_calls.count("qk_program_destroy") == 10
    assert foreign_calls.count("qk_layer_create") == 3
    del loaded
    assert foreign_calls.count("qk_program_destroy") == 10 + MOST_PROGRAMS
    assert foreign_calls.count("qk_layer_destroy") == 3


class MallocInfo(ctypes.Structure):
    _fields_ = [("fields", ctypes.c_size_t * 10)]


def bytes_in_use():
    gc.collect()
    (info := ctypes.CDLL(None).mallinfo2).restype = MallocInfo
    fields = info().fields
    return fields[4] + fields[7]  # mapped, and on the heap


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it asks glibc's allocator")
def test_a_weight_is_kept_once_as_it_is_and_once_packed(threads):
    """Though two layers use it, and however the model is run."""
    b = Builder()
    x, weights = b.qdq(b.image(2, 2048)), b.weights(2048, 2048)
    y = b.qdq(b.node("Relu", b.node("MatMul", b.qdq(b.node("MatMul", x, weights)), weights)))
    data = b.model(y).SerializeToString()
    qkern.load(classifier()[0])
    before = bytes_in_use()
    model = qkern.load(data)
    for count, x in (1, b.feeds["x"]), (2, b.feeds["x"]), (2, np.asfortranarray(b.feeds["x"])):
        threads(count)
        model.run(x)
    assert 2 < (bytes_in_use() - before) / 2048**2 < 2.3


def test_threads_share_a_model():
    loaded, random = qkern.load(classifier()[0]), np.random.default_rng(0)
    images = [random.normal(size=(1, 3, 20 + i % 40, 50)) for i in range(200)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(loaded.run, images))
    np.testing.assert_array_equal(together, [loaded.run(image) for image in images])


def test_a_guest_that_has_died_is_planned_for_again():
    model, feeds = classifier(symbolic=False)
    with qkern.target("aarch64-neon" if platform.machine() != "aarch64" else "x86_64-sse2"):
        loaded, backend = qkern.load(model), current_backend()
    [before] = loaded.run(feeds)
    backend.close()
    np.testing.assert_array_equal(loaded.run(feeds)[0], before)


def test_ctrl_c_ends_a_run_between_steps_and_the_model_still_works(tmp_path):
    """Left alone, the long run would take minutes."""
    b = Builder()
    y, weights = b.qdq(b.image(1, 1024, symbolic=("rows", 1024))), b.weights(1024, 1024)
    for _ in range(400):
        y = b.qdq(b.node("MatMul", y, weights))
    onnx.save(b.model(y), tmp_path / "m.onnx")
    script = """import signal, sys, numpy as np, qkern
signal.signal(signal.SIGINT, signal.default_int_handler)
qkern.set_num_threads(1)
with qkern.target("portable"):
    model = qkern.load(sys.argv[1])
x = np.ones((2000, 1024), np.float32)
model._runner.prepare(x)
try:
    print(flush=True)
    model.run(x)
except KeyboardInterrupt as error:
    print(error.__traceback__.tb_next is not None, model.run(x[:1])[0].shape)"""
    command = [sys.executable, "-c", script, tmp_path / "m.onnx"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        try:
            child.stdout.readline()
            time.sleep(0.5)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=30)[0] == b"True (1, 1024)\n"
        finally:
            child.kill()


def test_an_index_that_is_out_of_range_names_its_node(target):
    b = Builder()
    y = b.node("Gather", np.uint8([[1, 2], [3, 4], [5, 6]]), b.input(np.int64([0, 0])), name="pick")
    model = qkern.load(b.model(y))
    assert model.run([-3, 2])[0].tolist() == [[1, 2], [5, 6]]
    for index in 3, -4, 2**40:
        with pytest.raises(ValueError, match=rf"node 'pick' \(Gather\): index {index} is out of"):
            model.run([0, index])


def test_an_input_may_decide_shapes():
    b = Builder()
    x, ends = b.input(np.arange(6, dtype=np.uint8)), b.input(np.int64([2]))
    model = qkern.load(b.model(b.node("Slice", x, [0], b.node("Add", ends, [1]))))
    for end in 2, 4, 2:
        assert model.run({"x": b.feeds["x"] + end, "x1": [end]})[0].tolist() == [
            *range(end, 2 * end + 1)
        ]


def test_strings_may_be_inputs():
    b = Builder()
    b.input(np.uint8([3]))
    y = b.node("Concat", b.input(np.array(["1.5", "2"], object)), np.array(["7"], object), axis=0)
    model = qkern.load(b.model(y, b.node("Cast", y, to=1)))
    for texts in ["1.5", "2"], ["4", "-1"]:
        joined, numbers = model.run({"x": [3], "x1": np.array(texts, object)})
        assert joined.tolist() == [*texts, "7"] and numbers.tolist() == [*map(float, texts), 7]
