"""Which parts of the runtime a program needs, found without a compiler.

This reads C as a linker reads objects: a definition needs whatever it names. It takes every branch
of an #if, so it can find too much, but not too little.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

_NOT_CODE = re.compile(r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])+'""", re.DOTALL)
_DIRECTIVE = re.compile(r"^ *#.*", re.MULTILINE)
_ATTRIBUTE = re.compile(r"__attribute__\(\(.*?\)\)")
_NAME_IN_HEAD = re.compile(r"(\w+) *(?:\(|(?:\[[^]]*\])* *=)")


@dataclass(eq=False)
class Definition:
    """A function, a variable or a macro."""

    file: str
    words: list[str] = field(default_factory=list)  # its names and numbers


class Links:
    def __init__(self, files: Mapping[str, str]) -> None:
        """`files` has the text of each .c and .h file, by the path with which it is included."""
        self._includes = {
            file: [name for name in re.findall(r'#include "(.*)"', text) if name in files]
            for file, text in files.items()
        }
        self._own: dict[str, dict[str, Definition]] = {file: {} for file in files}
        self._shared: dict[str, Definition] = {}
        for file, text in files.items():
            for name, is_private, body in _definitions(text):
                definition = self._own[file].setdefault(name, Definition(file))
                definition.words += re.findall(r"\w+", body)
                if file.endswith(".h") or not is_private:
                    self._shared[name] = definition

    def definitions(self, names: Iterable[str]) -> set[Definition]:
        """All that is left for these if a linker drops the functions that are never called."""
        return self._reach([self._shared[name] for name in names], whole_files=False)

    def files(self, names: Iterable[str], also: Iterable[str]) -> set[str]:
        """The files that define the names, those in `also`, and all that they need to be linked."""
        found = {self._shared[name].file for name in names} | set(also)
        roots = [item for file in found if file.endswith(".c") for item in self._own[file].values()]
        found |= {item.file for item in self._reach(roots, whole_files=True)}
        waiting = list(found)
        while waiting:
            new = set(self._includes[waiting.pop()]) - found
            found |= new
            waiting += new
        return found

    def _reach(self, waiting: list[Definition], whole_files: bool) -> set[Definition]:
        found: set[Definition] = set()
        while waiting:
            if (item := waiting.pop()) in found:
                continue
            found.add(item)
            own = self._own[item.file]
            waiting += filter(None, (own.get(w) or self._shared.get(w) for w in set(item.words)))
            if whole_files and item.file.endswith(".c"):
                waiting += own.values()
        return found


def _definitions(text: str) -> Iterator[tuple[str, bool, str]]:
    """The name of each, whether other files cannot see it, and its text. Types are left out."""
    code = _NOT_CODE.sub(" ", text.replace("\\\n", ""))
    for name, body in re.findall(r"^ *# *define (\w+)(.*)", code, re.MULTILINE):
        yield name, True, body
    code = " ".join(_ATTRIBUTE.sub("", _DIRECTIVE.sub("", code)).split())
    start = depth = 0
    for mark in re.finditer(r"[{};]", code):
        depth += {"{": 1, "}": -1, ";": 0}[mark[0]]
        if depth:
            continue
        item = code[start : mark.end()]
        head = item.partition("{")[0].strip()
        is_function = mark[0] == "}" and head.endswith(")")
        if is_function or mark[0] == ";":
            start = mark.end()
            if (is_function or "=" in head) and (name := _NAME_IN_HEAD.search(head)):
                yield name[1], "static" in head.split(), item
