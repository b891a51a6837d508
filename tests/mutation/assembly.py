"""Reading a generated kernel."""

import re

_INSTRUCTION = re.compile(r" {4}((?:\{vex\} )?[a-z][\w.]*)(?: +(.*?))? *(?://.*)?")
_LANDING_PAD = "hint"  # does nothing unless BTI is enforced, which the assembly tests do


def instructions(text):
    """(mnemonic, operands) by line number."""
    matches = enumerate(map(_INSTRUCTION.fullmatch, text.splitlines()))
    return {n: (m[1], m[2] or "") for n, m in matches if m and m[1] != _LANDING_PAD}
