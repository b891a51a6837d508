"""Running compilers and the `qkern` command from tests."""

import subprocess
from functools import cache
from pathlib import Path

from click.testing import CliRunner

from qkern._targets import HOST_ARCHITECTURE, TARGETS
from qkern._toolchain import Sources
from qkern.cli import main

ROOT = Path(__file__).resolve().parent.parent
SOURCES = Sources.bundled()
TRIPLES = {
    "x86_64": "x86_64-linux-gnu",
    "aarch64": "aarch64-linux-gnu",
    "aarch32": "arm-linux-gnueabihf",
}
_QEMU = {"x86_64": "qemu-x86_64", "aarch64": "qemu-aarch64", "aarch32": "qemu-arm"}


def attempt(*command, **options):
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=600, **options
    )


def run(*command, **options):
    """Its standard output. It must succeed."""
    done = attempt(*command, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout[-3000:]}{done.stderr[-6000:]}"
    return done.stdout


def gcc(architecture):
    return f"{TRIPLES[architecture]}-gcc"


def emulator(architecture, cpu="max"):
    """What goes in front of a program of that architecture."""
    root = "/" if architecture == HOST_ARCHITECTURE else f"/usr/{TRIPLES[architecture]}"
    return [_QEMU[architecture], "-cpu", cpu, "-L", root]


def launcher(architecture):
    return [] if architecture == HOST_ARCHITECTURE else emulator(architecture)


@cache
def assembly_targets(architecture=None):
    names = [name for name in TARGETS if name != "portable"]
    return [name for name in names if architecture in (None, TARGETS[name].architecture)]


def qkern_command(*words, fails=False):
    """What it printed."""
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert (result.exit_code != 0) == fails, result.output
    return result.output
