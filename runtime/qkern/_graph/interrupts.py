"""Lets Ctrl-C end a long program between two of its steps."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

_WATCH = ctypes.CFUNCTYPE(ctypes.c_int32)


@contextmanager
def watching_for_signals() -> Iterator[int]:
    """Gives the address of a qk_watch. What a signal's handler raises there is raised later."""
    raised: list[BaseException] = []
    answers = _answers(raised)
    next(answers)
    watch = _WATCH(answers.__next__)
    try:
        yield ctypes.cast(watch, ctypes.c_void_p).value or 0
    finally:
        if raised:
            raise raised.pop() from None


def _answers(raised: list[BaseException]) -> Iterator[int]:
    """Python runs the handlers as soon as it runs any code, and ctypes would drop their exceptions.

    A function would meet them before it reached its `try`. A generator resumes inside it.
    """
    try:
        yield 0  # in some versions, an exception at a loop's jump counts as from the line before it
        while True:
            yield 0
    except GeneratorExit:
        raise
    except BaseException as error:
        raised.append(error)
    while True:
        yield 1
