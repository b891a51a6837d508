"""A file that is replaced by renaming another over it would lose its permissions."""

from __future__ import annotations

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path


def copy_permissions(old: Path, new: Path) -> None:
    """The mode and any access list, and the owner and the group as far as this user may."""
    if sys.platform != "win32":
        status = old.stat()
        for owner, group in (-1, status.st_gid), (status.st_uid, -1):
            with suppress(OSError):
                os.chown(new, owner, group)
    shutil.copystat(old, new)
    os.utime(new)  # copystat copies the times too, and make must see that the file has changed
