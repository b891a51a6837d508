"""Debian's Python and NumPy for another architecture, unpacked in the cache and run by QEMU.

apt works on a private state here, so this needs no root and changes nothing on the system.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

QEMU = {"arm64": "qemu-aarch64", "armhf": "qemu-arm"}
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "qkern-sysroots"


def _run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, f"{command[0]} failed:\n{done.stdout}{done.stderr}"


def _download(architecture, state):
    for folder in ("lists/partial", "archives/partial"):
        (state / folder).mkdir(parents=True)
    (state / "status").touch()
    settings = {
        "APT::Architecture": architecture,
        "APT::Architectures::": architecture,
        "Dir::State": state,
        "Dir::State::status": state / "status",
        "Dir::Cache": state,
        "Debug::NoLocking": "true",
        "Acquire::Languages": "none",
        "Acquire::Retries": 3,
    }
    # The system's hooks would act on the system's own cache.
    (state / "apt.conf").write_text(
        "#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n"
        "#clear APT::Architectures;\n"
    )
    apt = ["apt-get", "-qy", "-c", state / "apt.conf"]
    apt += [f"-o{name}={value}" for name, value in settings.items()]
    _run(*apt, "update")
    _run(*apt, "install", "--download-only", "--no-install-recommends", "python3-numpy")
    return sorted((state / "archives").glob("*.deb"))


def _unpack(packages, root):
    for package in packages:
        _run("dpkg", "-x", package, root)
    for link in [path for path in root.rglob("*") if path.is_symlink()]:
        if (destination := os.readlink(link)).startswith("/"):
            link.unlink()
            link.symlink_to(os.path.relpath(root / destination[1:], link.parent))
    # What the packages' install scripts would do.
    for name in ("blas", "lapack"):
        for library in root.glob(f"usr/lib/*/{name}/lib{name}.so.3"):
            (library.parent.parent / library.name).symlink_to(f"{name}/{library.name}")


def sysroot(architecture):
    """Fetched on first use. It appears whole or not at all."""
    root = CACHE / architecture
    if not root.is_dir():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            _unpack(_download(architecture, Path(scratch, "apt")), Path(scratch, "root"))
            try:
                Path(scratch, "root").rename(root)
            except OSError:
                assert root.is_dir()  # another process was quicker
    return root


def python(architecture, cpu):
    """The command that starts that Python, deaf to this one's environment."""
    root = sysroot(architecture)
    return [QEMU[architecture], "-cpu", cpu, "-L", root, root / "usr/bin/python3", "-E", "-s"]


if __name__ == "__main__":
    for name in sys.argv[1:] or QEMU:
        print(sysroot(name))
