"""docs/tflite.md works as written, and lists the operators that there are."""

import re
import shlex

import numpy as np
from tflite_models import small_network
from toolbox import ROOT, qkern_command

from qkern.tflite._lower import LOWERINGS

PAGE = (ROOT / "docs/tflite.md").read_text(encoding="utf-8")


def test_the_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.tflite").write_bytes(small_network().to_bytes())
    np.save("image.npy", np.zeros((1, 8, 8, 3), np.int8))
    [source] = re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
    exec(source, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"\)  # (.*)", source)
    lines = re.findall(r"^qkern (run .*)", PAGE, re.MULTILINE)
    profile, compared = (qkern_command(*shlex.split(line)) for line in lines)
    assert "CONV_2D+ADD" in profile and "bytes agree" in compared


def test_the_table_of_operators_is_complete():
    section = PAGE.partition("\n## Operators\n")[2].partition("\n## ")[0]
    cells = re.findall(r"^\| ([A-Z0-9_, ]+) \|", section, re.MULTILINE)
    assert sorted(", ".join(cells).split(", ")) == sorted(LOWERINGS)
