""".ci/packages, on a pretend machine whose every program is a stub."""

import shutil

import pytest
from toolbox import ROOT, attempt

CROSS = {"arm-linux-gnueabihf-gcc", "aarch64-linux-gnu-gcc", "x86_64-linux-gnu-gcc"}
QEMU = {"qemu-arm", "qemu-aarch64", "qemu-x86_64"}


@pytest.fixture
def packages(tmp_path):
    """Runs the script. Gives its result, and the words of the install command, if it ran one."""

    def run(level, present=(), machine="x86_64", user=0, debian=True, **environment):
        stubs = dict.fromkeys(["python3", "cc", *present], "")
        stubs |= dict.fromkeys(CROSS.intersection(present), 'echo "$0"')  # as the path of libc.a
        stubs |= {"uname": f"echo {machine}", "id": f"echo {user}"}
        if debian:
            stubs |= {"apt-get": 'echo "$@" > "$LOG"', "dpkg-query": "echo ok installed"}
        if "sudo" in present:
            stubs["sudo"] = '"$@"; echo by-sudo >> "$LOG"'
        for name, body in stubs.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)
        for name in ("env", "find", "grep", "tr"):
            (tmp_path / name).symlink_to(shutil.which(name))
        log = tmp_path / "log"
        environment |= {"PATH": str(tmp_path), "LOG": str(log)}
        done = attempt("/bin/sh", ROOT / ".ci/packages", level, env=environment)
        return done, set(log.read_text().split()) if log.exists() else None

    return run


def test_nothing_is_installed_when_nothing_is_missing(packages):
    done, installed = packages("verify", CROSS | QEMU | {"bochs"})
    assert (done.returncode, done.stdout, installed) == (0, "", None)


@pytest.mark.parametrize(
    ("machine", "wanted", "own"),
    [
        ("x86_64", {"gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"}, "gcc-x86-64-linux-gnu"),
        ("aarch64", {"gcc-x86-64-linux-gnu", "libc6-dev-amd64-cross"}, "gcc-aarch64-linux-gnu"),
    ],
)
def test_verifying_needs_the_other_architectures_and_no_more(packages, machine, wanted, own):
    done, installed = packages("verify", machine=machine)
    assert done.returncode == 0
    assert wanted | {"qemu-user", "gcc-arm-linux-gnueabihf", "libc6-dev-armhf-cross"} <= installed
    assert not installed & {own, "clang-19", "cmake", "gcc"}


def test_a_user_installs_through_sudo(packages):
    _, installed = packages("test", {"sudo"}, user=1000)
    assert {"by-sudo", "bochs", "clang-19", "llvm-19", "lld-19", "cmake", "g++"} <= installed


@pytest.mark.parametrize(
    ("machine", "advice"), [({"user": 1000}, "As root, run"), ({"debian": False}, "equivalents")]
)
def test_otherwise_it_says_what_to_install(packages, machine, advice):
    done, installed = packages("verify", **machine)
    assert (done.returncode, installed) == (1, None)
    assert advice in done.stderr
    assert "qemu-user" in done.stderr


def test_it_can_be_turned_off(packages):
    done, installed = packages("test", QKERN_SKIP_PACKAGES="1")
    assert (done.returncode, installed) == (0, None)


def test_other_platforms_need_their_toolchains(packages):
    _, installed = packages("platforms", {"micromamba"})
    assert {"mmdebstrap", "wine", "gcc-i686-linux-gnu", "libnewlib-arm-none-eabi"} <= installed


@pytest.mark.parametrize(("machine", "cause"), [("x86_64", "micromamba"), ("aarch64", "x86-64")])
def test_what_apt_cannot_supply_for_them_is_named(packages, machine, cause):
    done, installed = packages("platforms", machine=machine)
    assert (done.returncode, installed) == (1, None)
    assert cause in done.stderr
