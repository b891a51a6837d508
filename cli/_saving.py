"""Writes a result to the path that the user named, whatever is there."""

from __future__ import annotations

import errno
import os
import sys
import tempfile
from pathlib import Path

import click

from ..codegen.permissions import copy_permissions

_STDOUT = 1
# A path in one of these stands for a file that somebody has open, and who would not see a new one.
_DESCRIPTOR_FOLDERS = Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd")
# The folder is closed to us, or the file is mounted on its own, as in a container.
_CANNOT_REPLACE = errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY


def is_standard_output(path: Path) -> bool:
    """Whether it is the pipe or the file that this process prints to."""
    try:
        return os.path.samestat(path.stat(), os.fstat(_STDOUT)) and not path.is_char_device()
    except OSError:
        return False


def save(path: Path, data: bytes) -> None:
    """A file appears whole or not at all, and keeps its permissions. A link is followed."""
    try:
        if is_standard_output(path):
            sys.stdout.flush()
            with open(_STDOUT, "wb", closefd=False) as stream:  # opening it anew would empty a file
                stream.write(data)
        elif _is_stream(path) or not _replace(Path(os.path.realpath(path)), data):
            path.write_bytes(data)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise click.ClickException(f"cannot write {path}: {error.strerror}") from None


def _is_stream(path: Path) -> bool:
    return os.path.lexists(path) and (
        path.parent in _DESCRIPTOR_FOLDERS or (path.exists() and not path.is_file())
    )


def _replace(path: Path, data: bytes) -> bool:
    """False if the file can only be written where it is."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".qkern-") as folder:
            new = Path(folder, path.name)
            new.write_bytes(data)
            if os.path.lexists(path):
                copy_permissions(path, new)
            os.replace(new, path)
    except OSError as error:
        if error.errno in _CANNOT_REPLACE:
            return False
        raise
    return True
