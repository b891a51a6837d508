"""Editing a generated folder as a user might, and undoing it."""

import json
import re
from contextlib import contextmanager

from toolbox import qkern_command

_RETURN = re.compile(r"^    (?:ret|bx +lr)$", re.MULTILINE)


def kernel_file(folder, target, role="gemm_i32"):
    """The target's narrowest one-row kernel of that role."""
    files = (folder / target).glob(f"{role}_1x*.S")
    return min(files, key=lambda file: ("c16" in file.name, file.stat().st_size))


def spliced(text, on_entry="", on_return=""):
    """Instructions are separated by semicolons."""
    text, returns = _RETURN.subn(lambda m: f"    {on_return}\n{m[0]}", text)
    text, entries = re.subn("^NAME:$", lambda m: f"{m[0]}\n    {on_entry}", text, flags=re.M)
    assert (entries, returns) == (1, 1)
    return text


@contextmanager
def rewritten(file, text):
    original = file.read_bytes()
    file.write_text(text)
    try:
        yield
    finally:
        file.write_bytes(original)


def failure_of(file, fails=True):
    """What `qkern verify --from` says of this kernel."""
    options = ["--from", file.parent.parent, "-t", file.parent.name, "--only", file.stem]
    (report,) = json.loads(qkern_command("verify", "--json", *options, fails=fails))
    assert report["verdict"] == ("FAILED" if fails else "passed"), report
    (outcome,) = report["outcomes"]
    assert outcome["name"] == file.stem
    return outcome["failure"]
