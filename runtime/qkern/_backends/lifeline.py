"""Ends a child process when this one ends, however that happens and whatever the child is doing.

Linux can signal a process when a pipe's last writer goes away. That needs nothing of the child,
which may be an emulator. PR_SET_PDEATHSIG would not do: it fires when the *thread* that started the
child ends.
"""

from __future__ import annotations

import os
import signal
import weakref

_lifelines: weakref.WeakSet[Lifeline] = weakref.WeakSet()


class Lifeline:
    """The child must inherit `far_end`, and keep it open."""

    def __init__(self) -> None:
        reading, writing = os.pipe()
        self.far_end, self._near_end = open(reading, "rb", 0), open(writing, "wb", 0)  # noqa: SIM115
        _lifelines.add(self)

    def tie(self, pid: int) -> None:
        import fcntl  # Windows has none, and imports this module

        fcntl.fcntl(self.far_end, fcntl.F_SETOWN, pid)
        fcntl.fcntl(self.far_end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(self.far_end, fcntl.F_SETFL, os.O_ASYNC)
        self.far_end.close()

    def close(self) -> None:
        self.far_end.close()
        self._near_end.close()


def _let_go() -> None:
    """A fork of this process must not keep its parent's children alive."""
    for lifeline in _lifelines:
        lifeline.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go)
