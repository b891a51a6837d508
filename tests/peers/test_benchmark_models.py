"""The benchmark of whole models runs, and is fair to each thread count. No time is asserted."""

import hashlib
import json
import os
import sys
import threading

import pytest
from toolbox import ROOT, run

import qkern
from benchmarks import footprint, thread_counts
from benchmarks.models import Result, goals


def test_a_model_is_timed_with_each_thread_count(tmp_path):
    words = ["-m", "tiny1x1", "--threads", 1, "--threads", 2, "--seconds", 0, "-t", "portable"]
    run(sys.executable, "-m", "benchmarks.models", *words, "-o", tmp_path, cwd=ROOT)
    [result] = json.loads((tmp_path / "portable-models.json").read_text())["results"]
    assert list(result["seconds"]) == ["1", "2"]
    for figures in *result["seconds"].values(), result["load_seconds"], result["errors"]:
        assert list(figures) == list(footprint.LOADERS)
    assert "gain, 2 threads" in (tmp_path / "portable-models.md").read_text()


def test_the_goals_of_resnet50():
    one, two, loading = (
        dict(zip(footprint.LOADERS, figures, strict=True))
        for figures in ((12, 18, 32), (8, 15, 20), (4, 1, 2))
    )
    results = [Result("resnet50", "QDQ", {1: one, 2: two}, load_seconds=loading)]
    found = list(goals(results, "x86_64-avx2"))
    assert [goal.value for goal in found] == pytest.approx([1.5, 1.5, 4, 1.5])
    assert [goal.limit for goal in found] == [1.4, 1.6, 3, 0.97]
    assert [goal.met for goal in found] == [True, False, False, True]
    assert [goal.limit for goal in goals(results, "x86_64-avx512vnni")] == [1.25]


def test_each_turn_has_its_threads_and_cpus(monkeypatch):
    allowed, seen, counts = os.sched_getaffinity(0), {1: set(), 2: set()}, []
    monkeypatch.setattr(qkern, "set_num_threads", counts.append)

    def note(count):
        return lambda: seen[count].add((counts[-1], len(os.sched_getaffinity(0))))

    thread_counts.fastest({count: {"qkern": note(count)} for count in seen}, 0)
    assert seen == {1: {(1, 1)}, 2: {(2, len(allowed))}}
    assert os.sched_getaffinity(0) == allowed


def test_a_thread_that_keeps_running_is_noticed(monkeypatch):
    monkeypatch.setattr(thread_counts, "_PATIENCE_SECONDS", 0)
    # It computes without the interpreter's lock, like a pool's thread.
    busy = threading.Thread(target=hashlib.pbkdf2_hmac, args=("sha256", b"", b"", 10**6))
    busy.start()
    with pytest.raises(OSError, match="spinning"):
        while busy.is_alive():
            thread_counts.wait_for_idle_threads()
    busy.join()
