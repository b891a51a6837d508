"""Debian's Python and NumPy for another architecture, unpacked in the cache and run by QEMU.

mmdebstrap fetches them from Debian whatever the host's own distribution is. It only extracts them,
so this needs no root and changes nothing on the system.
"""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

QEMU = {"arm64": "qemu-aarch64", "armhf": "qemu-arm", "s390x": "qemu-s390x"}
RELEASE = "bookworm"
PACKAGES = ("python3-numpy", "libstdc++6")  # the second is for LiteRT
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "qkern-sysroots"


def _unpack(architecture: str, root: Path) -> None:
    command = ["mmdebstrap", "--variant=extract", "--mode=chrootless", f"--arch={architecture}"]
    # Only the release itself: its security updates leave out some architectures.
    command += ['--setup-hook=sed -i 1!d "$1/etc/apt/sources.list"']
    command += [f"--include={package}" for package in PACKAGES]
    done = subprocess.run([*command, RELEASE, root], capture_output=True, text=True)
    if done.returncode:
        raise OSError(f"mmdebstrap failed:\n{done.stdout}{done.stderr}")
    for link in [path for path in root.rglob("*") if path.is_symlink()]:
        if (destination := os.readlink(link)).startswith("/"):
            link.unlink()
            link.symlink_to(os.path.relpath(root / destination[1:], link.parent))
    # What the packages' install scripts would do.
    for name in ("blas", "lapack"):
        for library in root.glob(f"usr/lib/*/{name}/lib{name}.so.3"):
            (library.parent.parent / library.name).symlink_to(f"{name}/{library.name}")


def fetched(name: str, fetch: Callable[[Path], object]) -> Path:
    """A folder in the cache, which `fetch` makes on first use. It appears whole or not at all."""
    folder = CACHE / name
    if not folder.is_dir():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            fetch(Path(scratch, "draft"))
            try:
                Path(scratch, "draft").rename(folder)
            except OSError:
                assert folder.is_dir()  # another process was quicker
    return folder


def sysroot(architecture: str) -> Path:
    return fetched("-".join([RELEASE, architecture, *PACKAGES]), partial(_unpack, architecture))


def python(architecture: str, cpu: str, root: Path | None = None) -> list[str | Path]:
    """The command that starts that Python, deaf to this one's environment."""
    root = root or sysroot(architecture)
    return [QEMU[architecture], "-cpu", cpu, "-L", root, root / "usr/bin/python3", "-E", "-s"]
