"""Runs one case under gdb, which stops at the kernel's entry."""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from .._backends.guest import GuestBackend
from .._backends.runners import Runner
from .._build.cache import guest_program
from .._build.targets import HOST_ARCHITECTURE
from .._build.toolchain import Sources
from .._errors import TargetError
from .._ops.context import using
from .case import Case
from .runner import Check, attempt, placements, prepare

_PATIENCE_SECONDS = 10**6


def debug(runner: Runner, sources: Sources, check: Check, case: Case, number: int) -> None:
    """Returns when the user leaves gdb."""
    target = runner.target
    if not runner.can_be_debugged:
        raise TargetError(f"gdb cannot reach {target.name} under {runner.description}")
    is_foreign = target.architecture != HOST_ARCHITECTURE
    names = ["gdb-multiarch"] if is_foreign else ["gdb", "gdb-multiarch"]
    gdb = target.find_tool([named] if (named := os.environ.get("QKERN_GDB")) else names, names[0])
    program = guest_program(target, sources, with_lines=check.name)
    with closing(runner.start(program)) as guest, using(guest):  # to find the run that fails
        prepare(guest, check)
        at_front = next((f for f in placements(case) if attempt(guest, case, number, f)), False)

    def serve(guest: GuestBackend) -> None:
        guest.timeout = _PATIENCE_SECONDS
        with using(guest):
            prepare(guest, check)
            process = guest.process()
            attempt(guest, case, number, at_front)
            process.finish()

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(1) as pool:
        socket, ready = Path(scratch, "socket"), Path(scratch, "ready")
        if runner.emulator:  # QEMU waits for gdb before the guest starts
            waiting = replace(runner, emulator=(*runner.emulator, "-g", str(socket)))
            started = pool.submit(waiting.start, program)
            _wait_for(socket, started.done)
            connect = "target remote ./socket"
        else:
            started = pool.submit(runner.start, program)
            started.result().call().run("qk_allow_debugger", os.getpid())
            connect = f"attach {started.result().process().pid}"
        commands = ["handle SIGILL nostop noprint pass"] * runner.traps
        commands += ["set confirm off", connect, f"break *qk_{check.name}"]
        commands += ["shell touch ready", f"cd {os.getcwd()}", "continue"]
        words = [gdb, "-q", *(word for text in commands for word in ("-ex", text)), str(program)]
        previous = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for gdb
        try:
            with subprocess.Popen(words, cwd=scratch) as session:
                _wait_for(ready, lambda: session.poll() is not None)
                pool.submit(lambda: serve(started.result()))
        finally:
            signal.signal(signal.SIGINT, previous)
            if not started.exception():
                started.result().close()


def _wait_for(file: Path, has_given_up: Callable[[], bool]) -> None:
    while not file.exists() and not has_given_up():
        time.sleep(0.02)
