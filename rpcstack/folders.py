"""Folders that a kernel may have removed, locked or nested without end.

It stands outside `host` so that a small process can use it without importing trio.
"""

import itertools
import os
import stat
from contextlib import suppress
from pathlib import Path


def make_private(folder: Path) -> None:
    """Make it if it has gone. In /tmp, another user may have taken its name meanwhile."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.geteuid() or not stat.S_ISDIR(found.st_mode):
        raise PermissionError(f"the folder {folder} has been replaced by somebody else's")
    if stat.S_IMODE(found.st_mode) != 0o700:
        folder.chmod(0o700)


def remove_tree(root: Path) -> bool:
    """Remove all that can be removed, and return whether that was everything.

    shutil recurses, and a deep tree's paths are too long to use. So each folder is first moved up
    into the root. A mount point cannot be moved, so it is never entered.
    """
    if root.is_symlink() or not root.is_dir():
        with suppress(OSError):
            root.unlink()
        return not os.path.lexists(root)
    stem = os.urandom(8).hex()
    places = (root / f"{stem}-{number}" for number in itertools.count())
    with suppress(OSError):
        root.chmod(0o700)
    unemptied = [root]
    while unemptied:
        folder = unemptied.pop()
        for entry in _entries(folder):
            with suppress(OSError):
                if entry.is_dir(follow_symlinks=False):
                    if not os.access(entry, os.R_OK | os.W_OK | os.X_OK):
                        os.chmod(entry, 0o700)
                    os.rename(entry, place := next(places))
                    unemptied.append(place)
                else:
                    os.unlink(entry)
        if folder != root:
            with suppress(OSError):
                folder.rmdir()
    with suppress(OSError):
        root.rmdir()
    return not os.path.lexists(root)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """Files first, which makes room on a full disk."""
    with suppress(OSError), os.scandir(folder) as entries:
        return sorted(entries, key=lambda entry: entry.is_dir(follow_symlinks=False))
    return []
