"""Running compilers and the `qkern` command from tests."""

import fcntl
import os
import shutil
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


def coff_to_elf(source, destination, prefix=""):
    """The same machine code in an object that Linux can link."""
    options = ["-I", "pe-x86-64", "-O", "elf64-x86-64", "-R", ".pdata", "-R", ".xdata"]
    options += ["--add-section", ".note.GNU-stack=/dev/null", f"--prefix-symbols={prefix}"]
    run("x86_64-linux-gnu-objcopy", *options, source, destination)
    return destination


def qkern_command(*words, fails=False):
    """What it printed."""
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert (result.exit_code != 0) == fails, result.output
    return result.output


def made_once(tmp_path_factory, name, make):
    """A folder that `make` fills, shared by all tests and workers of a run. Its path has a space."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    folder, done = base / f"shared {name}", base / f"{name}.done"
    with open(base / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            done.touch()
    return folder


def generated_library(tmp_path_factory, form="asm"):
    """What `qkern generate -o` writes. Copy it before changing or building it."""

    def generate(folder):
        qkern_command("generate", "--format", form, "-o", folder)

    return made_once(tmp_path_factory, f"library-{form}", generate)


def make(folder, *words):
    """Runs make, deaf to the make that may be running the tests, and returns all that it printed."""
    deaf = ("MAKEFLAGS", "MFLAGS", "MAKELEVEL", "CFLAGS", "CPPFLAGS", "LDFLAGS")
    environment = {name: value for name, value in os.environ.items() if name not in deaf}
    return run("make", "-s", "-j2", "-C", folder, *words, env=environment)
