"""Following a page of the docs, as its reader would."""

import re

from toolbox import ROOT


def steps(page):
    """Each block of code: its language, the file to save it as, if any, and its text."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    found = re.findall(
        r"(?:^`([\w.]+)`\n\n)?^```(sh|python)\n(.*?)^```", text, re.DOTALL | re.MULTILINE
    )
    return [(language, file, code) for file, language, code in found]


def save_files(page, folder):
    for _, file, code in steps(page):
        if file:
            (folder / file).write_text(code)
