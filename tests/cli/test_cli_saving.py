"""What becomes of whatever is at the path that a command writes to."""

import errno
import os
import stat
import tempfile
from pathlib import Path

import numpy as np
import pytest
from released import DATA
from toolbox import qkern_command

MODEL = DATA / "onnx/exact/unet.onnx"
# The words before the path, and how what is written there begins.
COMMANDS = {
    "run": (["run", MODEL, "x.npy", "-o"], b"\x93NUMPY"),
    "verify": (["verify", "-t", "portable", "--only", "flip*", "--junit"], b"<?xml"),
}


@pytest.fixture(params=COMMANDS)
def command(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", np.ones((1, 4, 6, 8), np.float32))
    return COMMANDS[request.param]


def permissions(path):
    status = path.stat()
    return stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid


def make_private(path, mode=0o600):
    path.touch()
    path.chmod(mode)
    os.utime(path, (0, 0))
    if os.geteuid() == 0:  # only root can give a file away
        os.chown(path, 1234, 5678)
    return permissions(path)


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_file_keeps_its_permissions(command, mode):
    (words, start), path = command, Path("result")
    before = make_private(path, mode)
    qkern_command(*words, path)
    assert path.read_bytes().startswith(start)
    assert permissions(path) == before
    assert path.stat().st_mtime > 0


def test_a_new_file_has_the_usual_permissions(command):
    qkern_command(*command[0], "result")
    assert permissions(Path("result")) == permissions(Path("x.npy"))


@pytest.mark.parametrize("exists", [True, False])
def test_a_link_is_followed(command, exists):
    (words, start), link, path = command, Path("link"), Path("result")
    before = make_private(path) if exists else permissions(Path("x.npy"))
    link.symlink_to(path)
    qkern_command(*words, link)
    assert link.is_symlink() and path.read_bytes().startswith(start)
    assert permissions(path) == before


def test_a_named_pipe_is_written_to(command):
    words, start = command
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        qkern_command(*words, "pipe")
        assert reader.read().startswith(start)
    assert Path("pipe").is_fifo()


def test_an_open_file_is_written_to_by_its_descriptor(command):
    words, start = command
    with open("result", "w+b") as file:
        qkern_command(*words, f"/dev/fd/{file.fileno()}")
        assert file.read().startswith(start)


def test_a_full_disk_leaves_the_old_file(command, monkeypatch):
    (words, start), path, real = command, Path("result"), Path.write_bytes

    def fill_up(file, data):
        if not data.startswith(start):
            return real(file, data)
        real(file, data[:20])
        raise OSError(errno.ENOSPC, "No space left on device")

    path.write_bytes(start)
    monkeypatch.setattr(Path, "write_bytes", fill_up)
    assert "cannot write result: No space left" in qkern_command(*words, path, fails=True)
    assert path.read_bytes() == start
    assert sorted(os.listdir()) == ["result", "x.npy"]


def test_a_file_in_a_folder_that_is_closed_is_written_where_it_is(command, monkeypatch):
    """No folder is closed to root, so the refusal is played."""
    (words, start), path, real = command, Path("result"), tempfile.mkdtemp

    def refuse(suffix=None, prefix=None, dir=None):
        if dir == Path.cwd():
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(suffix, prefix, dir)

    path.touch()
    inode = path.stat().st_ino
    monkeypatch.setattr(tempfile, "mkdtemp", refuse)
    qkern_command(*words, path)
    assert path.read_bytes().startswith(start) and path.stat().st_ino == inode


def test_a_regenerated_file_keeps_its_permissions(tmp_path):
    header = tmp_path / "qkern_kernels.h"
    qkern_command("generate", "-k", "flip_x86_64_sse2", "-o", tmp_path)
    before = make_private(header)
    qkern_command("generate", "-k", "clamp_x86_64_sse2", "-o", tmp_path)
    assert "qk_clamp_x86_64_sse2" in header.read_text()
    assert permissions(header) == before
    assert header.stat().st_mtime > 0
