"""Reads a small part of C from headers, and refuses the rest, since a guess would corrupt memory.

It skips only what Python never uses: variables, static assertions and unexported functions.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from .c_constants import evaluate
from .c_types import POINTER, SCALARS, Array, CType, Scalar, Struct, Text

_EXPORT_MARKS = ("QKERN_API", "QK_PRIVATE_API")
_COMMENT_OR_STRING = re.compile(r'/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_QUALIFIER = re.compile(r"\b(?:const|restrict)\b")
_TYPE_AND_REST = re.compile(r" *((?:struct )? *\w+)\b(.*)")
_DECLARATOR = re.compile(r"([ *]*)(\w+) *((?:\[[^][]+\] *)*)")
_FUNCTION_POINTER = re.compile(r"[\w *]+\( *\* *(\w+) *\) *\([^()]*\) *")
_PROTOTYPE = re.compile(r"([\w *]+[ *])(\w+) *\(([^()]*)\)")


class DeclarationError(Exception):
    pass


class Function(NamedTuple):
    """Types are spelled as in the header. Each is a pointer, or an integer that fits in one."""

    result: str
    parameters: list[str]
    returns: Scalar | None  # the result's type, or None for void
    header: Path


class Headers:
    """The structs, enum constants and exported functions of some files, read in the order given."""

    def __init__(self, files: Iterable[Path]) -> None:
        self.structs: dict[str, Struct] = {}
        self.constants: dict[str, int] = {}
        self.functions: dict[str, Function] = {}
        self._types: dict[str, CType] = dict(SCALARS)
        for file in files:
            for declaration in _declarations(file):
                try:
                    self._read(declaration, file)
                except ValueError as reason:
                    raise _refusal(file, declaration, str(reason)) from None

    def _read(self, declaration: str, file: Path) -> None:
        first, _, rest = declaration.partition(" ")
        if first in _EXPORT_MARKS:
            self._read_function(rest, file)
        elif any(mark in declaration for mark in _EXPORT_MARKS):
            raise ValueError("the mark that exports a function must come first")
        elif found := re.fullmatch(r"enum(?: \w+)? ?\{([^{}]*)\}", declaration):
            self._read_enum(found[1])
        elif found := re.fullmatch(r"(typedef )?struct ?(\w*) ?\{(.*)\} ?(\w*)", declaration):
            self._read_struct(tag=found[2], body=found[3], alias=found[4] if found[1] else "")
        elif first == "typedef":
            self._read_typedef(rest)
        elif not _is_of_no_use_to_python(declaration):
            raise ValueError("it is not an enum, a struct, a typedef or a function")

    def _read_enum(self, body: str) -> None:
        value = -1
        for item in filter(str.strip, body.split(",")):
            name, _, expression = map(str.strip, item.partition("="))
            if not name.isidentifier():
                raise ValueError(f"`{name}` is not a name")
            value = evaluate(expression or str(value + 1), self.constants)
            self.constants[name] = value

    def _read_struct(self, tag: str, body: str, alias: str) -> None:
        if "{" in body:
            raise ValueError("an inner struct needs a typedef of its own, and a union cannot be read")
        members = filter(str.strip, body.split(";"))
        fields = {name: ctype for member in members for name, ctype in self._declared(member)}
        if not (fields and (alias or tag)):
            raise ValueError("a struct needs a name and a field")
        pointees = tuple((name, to) for to, name in re.findall(r"(\w+) \*(\w+)", body))
        struct = self.structs[alias or tag] = Struct(alias or tag, fields, pointees)
        self._types[alias or f"struct {tag}"] = self._types[f"struct {tag}"] = struct

    def _read_typedef(self, text: str) -> None:
        opaque = re.fullmatch(r"(struct \w+) \w+", text)
        if not opaque or opaque[1] in self._types:  # an opaque struct is only ever pointed to
            self._types.update(self._declared(text))

    def _read_function(self, text: str, file: Path) -> None:
        if not (found := _PROTOTYPE.fullmatch(text)):
            raise ValueError("it is not a plain prototype; give a function pointer a typedef")
        result, name, inside = map(str.strip, found.groups())
        items = [] if inside == "void" else [item.strip() for item in inside.split(",")]
        parameters = [self._parameter(item) for item in items]
        returns = None if result == "void" else self._word(f"{result} result")
        self.functions[name] = Function(result, parameters, returns, file)

    def _parameter(self, text: str) -> str:
        """Its type, spelled so that a word can be cast to it."""
        named, bracket, lengths = text.partition("[")
        if "[" in lengths:
            raise ValueError(f"`{text}` has two dimensions")
        ctype = re.sub(r"\w+ *$", "", named).strip()
        if not _QUALIFIER.sub("", ctype).strip():
            raise ValueError("each parameter needs a type and a name, and none is written (void)")
        ctype += " *" if bracket else ""  # an array is passed as a pointer
        self._word(f"{ctype} parameter")
        return ctype

    def _word(self, text: str) -> Scalar:
        """Both back ends pass each argument, and the result, in one integer register."""
        ((_, ctype),) = self._declared(text)
        if not isinstance(ctype, Scalar) or ctype.narrow in "qQfd":
            raise ValueError("pass floats, 64-bit integers and structs through a pointer")
        return ctype

    def _declared(self, text: str) -> Iterator[tuple[str, CType]]:
        """The names and types in something like `const float *a, b[2]`."""
        text = _QUALIFIER.sub("", text)
        if "(" in text and (function := _FUNCTION_POINTER.fullmatch(text)):
            yield function[1], POINTER
            return
        whole = _TYPE_AND_REST.fullmatch(text)
        for declarator in whole[2].split(",") if whole else [""]:
            if not (whole and (found := _DECLARATOR.fullmatch(declarator))):
                raise ValueError(f"`{text.strip()}` is not a one-word type followed by names")
            stars, name, brackets = found.groups()
            lengths = [self._length(part) for part in brackets.replace("[", "").split("]")[:-1]]
            ctype: CType
            if "*" in stars:
                ctype = POINTER
            elif whole[1] == "char" and lengths:
                ctype = Text(lengths.pop())
            elif whole[1] in self._types:
                ctype = self._types[whole[1]]
            else:
                raise ValueError(f"the size of `{whole[1]}` is not known on every platform")
            for length in reversed(lengths):
                ctype = Array(ctype, length)
            yield name, ctype

    def _length(self, expression: str) -> int:
        if (length := evaluate(expression, self.constants)) < 1:
            raise ValueError(f"an array has the length {length}")
        return length


def _is_of_no_use_to_python(declaration: str) -> bool:
    """A variable, an assertion or a function that is not exported, which defines no type."""
    is_kind = re.match(r"extern \w|static |_Static_assert\b|struct \w+$|[\w *]+[ *]\w+ ?\(", declaration)
    return bool(is_kind) and "{" not in declaration and "typedef" not in declaration


def _refusal(file: Path, declaration: str, reason: str) -> DeclarationError:
    shown = declaration if len(declaration) < 200 else declaration[:200] + " ..."
    return DeclarationError(f"{file}: cannot read `{shown}`: {reason}")


def _declarations(file: Path) -> Iterator[str]:
    """Each on one line, without its semicolon. A static function loses its body."""
    code = " ".join(" ".join(_code_lines(file)).split())
    start = depth = 0
    for mark in re.finditer(r"[{};]", code):
        depth += {"{": 1, "}": -1, ";": 0}[mark[0]]
        if depth == 0:
            declaration = code[start : mark.start()].strip()
            head = declaration.partition("{")[0].strip()
            is_function = mark[0] == "}" and head.startswith("static ") and head.endswith(")")
            if is_function or mark[0] == ";":
                start = mark.end()
                yield head if is_function else declaration
    if rest := code[start:].strip():
        raise _refusal(file, rest, "it does not end")


def _code_lines(file: Path) -> Iterator[str]:
    """Without comments, directives, and what only C++ sees."""
    text = file.read_text(encoding="utf-8").replace("\\\n", "")
    text = _COMMENT_OR_STRING.sub(lambda found: '""' if found[0][0] == '"' else " ", text)
    if guard := re.match(r"\s*#ifndef (\w+)\s+#define \1\s*\n(.*)#endif\s*$", text, re.DOTALL):
        text = guard[2]
    conditions: list[str] = []
    for line in filter(None, map(str.strip, text.splitlines())):
        if line[0] != "#":
            if not conditions:
                yield line
            elif conditions != ["#ifdef __cplusplus"]:
                raise _refusal(file, line, f"it depends on `{conditions[-1]}`")
            continue
        directive = line[1:].lstrip()
        if directive.startswith("if"):
            conditions.append(line)
        elif directive.startswith(("elif", "else")) and conditions:
            conditions[-1] = line
        elif directive.startswith("endif") and conditions:
            conditions.pop()
        elif not directive.startswith(("include", "define", "undef", "error")):
            raise _refusal(file, line, "a directive like this may change how structs are laid out")
