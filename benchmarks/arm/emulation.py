"""ARM machines under QEMU, with Python, qkern and LiteRT on them, and the traces that they make."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qkern._backends.backend import Array
from qkern._build import cache, toolchain
from qkern._build.targets import TARGETS

from .. import debian_python
from .traced import START, STOP

WINDOW = 1500  # instructions
_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Core:
    name: str  # of llvm-mca's model
    target: str  # the one that qkern chooses on it
    qemu: str
    part: int  # XNNPACK chooses kernels by this number in /proc/cpuinfo
    indicative: bool = False  # the model ranks well-tuned kernels backwards

    @property
    def architecture(self) -> str:
        return TARGETS[self.target].architecture

    @property
    def has_peer(self) -> bool:
        """LiteRT has no wheel for 32-bit ARM."""
        return self.architecture == "aarch64"


CORES = {
    core.name: core
    for core in (
        Core("cortex-a72", "aarch64-neon", "cortex-a72", 0xD08),
        Core("neoverse-n1", "aarch64-dot", "neoverse-n1", 0xD0C),
        Core("neoverse-v2", "aarch64-i8mm", "max,sme=off,sve=off,pauth=off", 0xD4F),
        Core("cortex-a53", "aarch64-neon", "cortex-a53", 0xD03, indicative=True),
        Core("cortex-a57", "aarch32-neon", "cortex-a15", 0xD07),
    )
}
_DEBIAN = {"aarch64": "arm64", "aarch32": "armhf"}


class Job(NamedTuple):
    name: str
    file: bytes  # TFLite's
    inputs: list[Array]


class Trace(NamedTuple):
    instructions: int
    addresses: Array  # [windows, WINDOW]
    bits: Array
    outputs: list[bytes]
    maps: str  # the text of /proc/self/maps


def library(architecture: str) -> Path:
    """As a wheel has it, but with line numbers, and in 32 bits with no Thumb code."""
    sources = toolchain.Sources.bundled()
    compiler = next(t for t in TARGETS.values() if t.architecture == architecture).compiler()
    files = sources.runtime_files() + sources.kernel_files(architecture)
    flags = ["-g", *["-marm"] * (architecture == "aarch32")]
    objects = cache.compile_cached(compiler, flags, sources, files)
    return cache.cached(
        toolchain.LIBRARY_NAME,
        map(str, objects),
        lambda output: toolchain.link_library(compiler, objects, output),
    )


def _plugin(windows: int) -> Path:
    numbers = {"START": START, "STOP": STOP, "WINDOW": WINDOW, "WINDOWS": windows}
    command: list[str | Path] = [*toolchain.host_compiler(), "-O2", "-Wall", "-Wextra", "-shared"]
    command += ["-fPIC", *(f"-D{name}={value}" for name, value in numbers.items())]
    command += [_HERE / "trace.c"]
    return cache.cached("trace.so", command, lambda output: toolchain.run([*command, "-o", output]))


def _litert() -> Path:
    """The ARM wheel of the version that is installed here, unpacked."""
    wanted = f"ai-edge-litert=={importlib.metadata.version('ai-edge-litert')}"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--only-binary=:all:"]
    pip += ["--python-version=3.11", "--platform=manylinux_2_27_aarch64"]
    return debian_python.fetched(
        f"arm64-{wanted}", lambda folder: toolchain.run([*pip, "--target", folder, wanted])
    )


def prepare(cores: Sequence[Core]) -> None:
    """Fetches and builds what their traces need, so that those can then run side by side."""
    for core in cores:
        debian_python.sysroot(_DEBIAN[core.architecture])
        library(core.architecture)
        if core.has_peer:
            _litert()


def _lay_out_root(core: Core, root: Path) -> None:
    """QEMU looks here first for every file, which lets it describe a CPU of our choice."""
    cpus = root / "sys/devices/system/cpu"
    cpus.mkdir(parents=True)
    for name in ("possible", "present", "online", "kernel_max"):
        (cpus / name).write_text("0\n")
    (root / "proc").mkdir()
    (root / "proc/cpuinfo").write_text(
        "processor\t: 0\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x0\n"
        f"CPU part\t: {core.part:#x}\nCPU revision\t: 0\n\n"
    )
    for name in ("etc", "lib", "usr"):
        (root / name).symlink_to(debian_python.sysroot(_DEBIAN[core.architecture]) / name)


def _lay_out_packages(core: Core, folder: Path) -> None:
    """qkern as a wheel has it, and the pure Python that reads TFLite files."""
    sources, package = toolchain.Sources.bundled(), folder / "qkern"
    shutil.copytree(toolchain.PACKAGE, package)
    for path in (sources.generated, sources.include, sources.src, toolchain.GUEST_SOURCES):
        shutil.copytree(path, package / path.name, dirs_exist_ok=True)
    shutil.copy(library(core.architecture), package / toolchain.LIBRARY_NAME)
    for name in ("tflite", "flatbuffers"):
        spec = importlib.util.find_spec(name)
        assert spec and spec.origin
        (folder / name).symlink_to(Path(spec.origin).parent)


def trace(core: Core, contender: str, jobs: Sequence[Job], windows: int) -> list[Trace | None]:
    """None for a job that the contender refuses. A long run gets `windows`, or up to twice it."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        root, packages, numbers = scratch / "root", scratch / "packages", scratch / "trace"
        _lay_out_root(core, root)
        _lay_out_packages(core, packages)
        plain = [
            {"file": job.file, "inputs": [(x.tobytes(), x.dtype.str, x.shape) for x in job.inputs]}
            for job in jobs
        ]
        (scratch / "jobs").write_bytes(pickle.dumps(plain))
        numbers.touch()
        qemu, *python = debian_python.python(_DEBIAN[core.architecture], core.qemu, root)
        command = [qemu, "-plugin", _plugin(windows), *python]
        command += [_HERE / "traced.py", contender, scratch / "jobs", scratch / "report", packages]
        command += [_litert()] if core.has_peer else []
        environment = {"QKERN_TRACE": str(numbers), "PATH": os.environ["PATH"]}
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
        if done.returncode:
            raise OSError(f"{contender} failed on {core.name} under {qemu}:\n{done.stderr[-2000:]}")
        outputs, maps = pickle.loads((scratch / "report").read_bytes())
        rest = np.fromfile(numbers, np.uint64)

    traces: list[Trace | None] = []
    for found in outputs:
        if found is None:
            traces.append(None)
            continue
        (count, kept), rest = rest[:2].tolist(), rest[2:]
        pairs, rest = np.split(rest, [2 * WINDOW * kept])
        addresses, bits = np.moveaxis(pairs.reshape(kept, WINDOW, 2), -1, 0)
        traces.append(Trace(count, addresses, bits, found, maps))
    return traces
