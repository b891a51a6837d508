"""C names for models and their tensors, from whatever their files call them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

_LONGEST = 100
# NAME.h lies on the caller's include path, where it must not hide a header of the system's.
_SYSTEM_HEADERS = """
    aio alloca assert complex cpuid ctype dirent dlfcn elf endian err errno error fcntl features
    fenv float getopt glob intrin inttypes io iso646 libgen limits link locale malloc math memory
    netdb newlib poll process pthread regex reent sched search semaphore setjmp signal spawn
    stdalign stdarg stdatomic stdbit stdbool stddef stdint stdio stdlib stdnoreturn string strings
    syscall syslog termios tgmath threads time uchar unistd values wait wchar wctype windows
"""
# With _create, _run or _destroy, these are functions of C libraries.
_SYSTEM_PREFIXES = "clnt cnd epoll memfd mtx sem svc thrd timer timerfd tss"
# Windows has no files by these names, and kernels.h is the runtime's.
_OTHER_NAMES = "aux con nul prn kernels"
_TAKEN = set(f"{_SYSTEM_HEADERS} {_SYSTEM_PREFIXES} {_OTHER_NAMES}".split())
_TAKEN_START = re.compile(r"\d|(qk|qkern|pthread|com\d|lpt\d)(_|$)")


def identifier(text: str) -> str:
    """Accents are dropped, other letters are spelled by number, and the rest become underscores."""
    plain = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    spelled = "".join(f"u{ord(c):04x}" if c.isalnum() and not c.isascii() else c for c in plain)
    return re.sub(r"[^A-Za-z0-9]+", "_", spelled)[:_LONGEST].strip("_")


def model_names(paths: Sequence[Path]) -> list[str]:
    """They differ in more than case, as their macros and some file systems need."""
    owners: dict[str, Path] = {}
    names = []
    for path in paths:
        name = identifier(path.stem) or "model"
        if name.lower() in _TAKEN or _TAKEN_START.match(name.lower()):
            name = f"model_{name}"
        if name.lower() in owners:
            other = owners[name.lower()]
            raise ValueError(f"{other} and {path} would both be {name} in C; rename one of them")
        owners[name.lower()] = path
        names.append(name)
    return names


def unused(wish: str, taken: set[str]) -> str:
    """The wish or, if that is taken, the wish with a number. It is then taken."""
    name, number = wish, 1
    while name in taken:
        number += 1
        name = f"{wish}_{number}"
    taken.add(name)
    return name
