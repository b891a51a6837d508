"""`qkern verify`, in full, on every target."""

import json

import pytest
from toolbox import SOURCES, qkern_command

import qkern
from qkern._backends.native import runs_natively
from qkern._build.manifest import read_kernels
from qkern._verify import suites


def marks_of(name):
    """Without the hardware, VNNI takes a trap for each instruction, or Bochs."""
    return [pytest.mark.slow] if "vnni" in name and not runs_natively(name) else []


@pytest.mark.parametrize("name", [pytest.param(n, marks=marks_of(n)) for n in qkern.targets()])
def test_every_kernel_and_operator_is_exact_even_under_a_timer_signal(name):
    (report,) = json.loads(qkern_command("verify", "--json", "--target", name))
    assert (report["target"], report["verdict"]) == (name, "passed")
    kernels = {row["name"]: row for row in report["outcomes"] if row["is_kernel"]}
    operators = {row["name"] for row in report["outcomes"] if not row["is_kernel"]}
    assert operators == set(suites.load()[1])
    assert kernels and set(kernels) == {k.name for k in read_kernels(SOURCES.generated, name)}
    if name != "portable":
        assert set(kernels) == {file.stem for file in (SOURCES.generated / name).glob("*.S")}
        assert [kernel for kernel, row in kernels.items() if not row["interruptions"]] == []
