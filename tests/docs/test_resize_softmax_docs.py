"""Runs the code of docs/resize-softmax.md, which checks its own results."""

import re

from toolbox import ROOT


def test_the_example_holds():
    page = (ROOT / "docs/resize-softmax.md").read_text(encoding="utf-8")
    (example,) = re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)
    assert example.count("assert ") == 3
    exec(example, {})
