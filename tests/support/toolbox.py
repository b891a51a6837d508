"""Running compilers and the `qkern` command from tests."""

import fcntl
import json
import os
import select
import shutil
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
from click.testing import CliRunner

import qkern
from qkern._build.targets import HOST_ARCHITECTURE, TARGETS
from qkern._build.toolchain import GUEST_SOURCES, Sources
from qkern.cli import main
from qkern.codegen.catalog.targets import TARGETS as CATALOG
from qkern.codegen.catalog.targets import with_bases

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples/conv_block.c"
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


def ends_soon(pid):
    """Whether that process, which need not be our child, is gone or goes. If not, it is killed."""
    try:
        handle = os.pidfd_open(pid)
    except ProcessLookupError:
        return True
    with open(handle):
        if not (ended := bool(select.select([handle], [], [], 20)[0])):
            os.kill(pid, signal.SIGKILL)
    return ended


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


def copy_checkout(folder):
    """Returns the options with which `run` makes Python use the copy."""
    for name in ("cli", "codegen", "generated", "runtime", "templates"):
        shutil.copytree(ROOT / name, folder / name)
    for package in ("cli", "codegen"):  # what an editable install arranges
        (folder / "runtime/qkern" / package).symlink_to(folder / package)
    return {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(folder / "runtime")}}


def made_once(tmp_path_factory, name, fill):
    """A folder that `fill` makes for all tests and workers of a run. Its path has a space."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    folder, done = base / f"shared {name}", base / f"{name}.done"
    with open(base / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)
            fill(folder)
            done.touch()
    return folder


def generated_library(tmp_path_factory, form="asm"):
    """What `qkern generate -o` writes. Copy it before changing or building it."""

    def generate(folder):
        if form == "asm":  # the kernels are in generated/ already
            qkern_command("generate", "--target", "portable", "-o", folder)
            for name in assembly_targets():
                shutil.copytree(SOURCES.generated / name, folder / name)
        else:
            qkern_command("generate", "--format", form, "-o", folder)

    return made_once(tmp_path_factory, f"library-{form}", generate)


def copy_of_library(tmp_path_factory, folder, targets):
    """As if it had been generated for these targets, which takes far longer."""
    kept = {target.name for target in with_bases([CATALOG[name] for name in targets])}
    others = shutil.ignore_patterns(*set(TARGETS) - kept)
    return shutil.copytree(generated_library(tmp_path_factory), folder, ignore=others)


def joined(files):
    """Kernels as one file, since starting clang is most of the cost of assembling one."""
    return "".join(
        file.read_text().replace("L##label", f"L{number}_##label") + "#undef NAME\n#undef L\n"
        for number, file in enumerate(files)
    )


def copy_for_clang(tmp_path_factory, folder):
    """The generated library, with each target's kernels joined."""
    shutil.copytree(generated_library(tmp_path_factory), folder)
    for name in assembly_targets():
        files = sorted((folder / name).glob("*.S"))
        (folder / name / f"{name}.S").write_text(joined(files))
        for file in files:
            file.unlink()
    return folder


def make(folder, *words):
    """Runs make, deaf to the make that may be running the tests, and returns what it printed."""
    deaf = ("MAKEFLAGS", "MFLAGS", "MAKELEVEL", "CFLAGS", "CPPFLAGS", "LDFLAGS")
    environment = {name: value for name, value in os.environ.items() if name not in deaf}
    return run("make", "-s", "-j2", "-C", folder, *words, env=environment)


def exercise_sources():
    """The compiler's arguments for tests/c/exercise.c, all but the library."""
    names = ",".join(f'"{name}"' for name in TARGETS)
    files = [ROOT / "tests/c" / name for name in ("exercise.c", "layers.c", "operations.c")]
    return ["-pthread", f"-I{SOURCES.include}", f"-DTARGET_NAMES={names}", *files]


HARDENED = "-Wl,-z,text,-z,defs,--fatal-warnings"
# Debian's start-up files and libgcc have no BTI marks, and pthread_atfork is linked statically.
BTI_LINK = f"-nostdlib {HARDENED},-z,force-bti,--no-as-needed -lc"
MAKE_OPTIONS = {
    "x86_64": ["CFLAGS=-Werror -fcf-protection"],
    "aarch64": [
        "CFLAGS=-Werror -mbranch-protection=standard -mno-outline-atomics",
        f"LDFLAGS={BTI_LINK}",
        "THREADS=0",
    ],
    "aarch32": ["CFLAGS=-Werror", f"LDFLAGS={HARDENED}"],
}


def built_library(tmp_path_factory, architecture):
    """That folder, with both libraries built by Make and gcc, and linked strictly."""

    def build(folder):
        shutil.copytree(generated_library(tmp_path_factory), folder)
        options = [f"CC={gcc(architecture)}", *MAKE_OPTIONS[architecture]]
        assert make(folder, *options, "libqkern.a", "libqkern.so") == ""

    return made_once(tmp_path_factory, f"built-{architecture}", build)


@cache
def example_output():
    """What the example must print, worked out by the Python package."""
    state, data = 1, []
    for _ in range(8 * 8 * 3 + 20 * 27):
        state = (state * 1664525 + 1013904223) % 2**32
        data.append(state >> 24)
    image = np.uint8(data[:192]).reshape(1, 8, 8, 3).transpose(0, 3, 1, 2)
    weights = (np.array(data[192:]) - 128).astype(np.int8).reshape(20, 3, 3, 3)
    channels = np.arange(20)
    weight = qkern.QTensor(weights.transpose(0, 3, 1, 2), (channels + 16) / 8192, 0, axis=0)
    layer = qkern.Conv2d(weight, (channels - 10) / 8, padding=1)
    y = qkern.hardswish(layer(qkern.QTensor(image, 1 / 64, 128), 1 / 16, 128), 1 / 32, 12)
    codes = qkern.max_pool2d(y, 2).codes.transpose(0, 2, 3, 1).reshape(16, 20)
    assert len(np.unique(codes)) > 50
    return "".join(" ".join(f"{code:3}" for code in row) + "\n" for row in codes)


def lay_out_package(folder, library):
    """Lays qkern out in a folder as a wheel does, with the scripts that another Python can run."""
    package = shutil.copytree(ROOT / "runtime/qkern", folder / "qkern")
    for source in (SOURCES.generated, SOURCES.include, SOURCES.src, GUEST_SOURCES):
        (package / source.name).symlink_to(source)
    shutil.copy(library, package)
    for script in ("every_operator.py", "float_modes.py"):
        shutil.copy(ROOT / "tests/support" / script, folder)


@cache
def operator_digests():
    """What every_operator.py finds here."""
    return json.loads(run(sys.executable, ROOT / "tests/support/every_operator.py"))[-1]
