"""A temporary folder that lasts as long as one server."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rpcstack.folders import remove_tree


class TemporaryFolders:
    """Makes a temporary folder for each of one launcher's servers, and removes it."""

    def __init__(self) -> None:
        self._prefix = f"rpcstack-{secrets.token_hex(4)}-"
        self.folder: Path | None = None  # As the present server inherits it.

    @contextmanager
    def for_one_server(self) -> Iterator[None]:
        """Make it the home of all temporary files, so that a killed server leaves none."""
        parent = self.folder = None
        with suppress(OSError):  # On a full disk, the server fails to make a work folder too.
            parent = tempfile.gettempdir()
            os.makedirs(parent, exist_ok=True)
            os.environ["TMPDIR"] = tempfile.tempdir = tempfile.mkdtemp(prefix=self._prefix)
            self.folder = Path(tempfile.tempdir).resolve()
        try:
            yield
        finally:
            tempfile.tempdir = parent
            self.sweep()

    def sweep(self) -> None:
        with suppress(OSError):
            for folder in Path(tempfile.gettempdir()).glob(f"{self._prefix}*"):
                if folder.lstat().st_uid == os.geteuid():
                    remove_tree(folder)
