"""The importers' pages and their example work as written."""

import re
import shlex
import subprocess
import sys

import pytest
from toolbox import ROOT, qkern_command


def code(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE))


def test_the_onnx_page(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    printed = subprocess.check_output([sys.executable, ROOT / "examples/classify.py"], text=True)
    assert printed.count("Egyptian cat") == 2 and "the same bytes" in printed
    exec(code("onnx.md", "python"), {})
    assert capsys.readouterr().out == "285\n"
    lines = re.findall(r"^qkern (.*)", code("onnx.md", "sh"), re.MULTILINE)
    plain, profile, compared = (qkern_command(*shlex.split(line)) for line in lines)
    assert "largest: [285]" in plain and "GMAC/s" in profile and "bytes agree" in compared


def test_the_transformers_page():
    """Its checksum is the same on whatever CPU runs this."""
    printed = subprocess.check_output([sys.executable, ROOT / "examples/embed.py"], text=True)
    assert printed.split(None, 1)[1] == code("transformers.md", "text").split(None, 1)[1]


@pytest.mark.filterwarnings("ignore:(?s).*deprecated")
def test_the_pytorch_page(capsys):
    exec(code("pytorch.md", "python"), {})
    error, *same = capsys.readouterr().out.splitlines()
    assert error.startswith("tensor(0.0") and same == ["True"] * 3
