"""The files of one session. Reading may go anywhere; writing stays in the session's folders."""

import errno
import zlib
from pathlib import Path


class WorkFolder:
    """The files that a session uploads, loads and removes.

    A name is relative to the work folder, or absolute, as on a stock server.
    """

    def __init__(self, root: Path, keep_dir: Path | None) -> None:
        self.root = root
        self._writable = [root, keep_dir] if keep_dir else [root]

    def path(self, name: str) -> Path:
        return self.root / name

    def upload(self, name: str, data: bytes) -> None:
        """All or nothing: a later session must never find half a file."""
        path = self._vet(name, self.path(name).resolve())
        if path in self._writable:
            raise IsADirectoryError(f"{name!r} is a folder")
        draft = path.with_name(f".{zlib.crc32(bytes(path)):x}.part")
        try:
            draft.write_bytes(data)
            draft.replace(path)
        except OSError as error:
            draft.unlink(missing_ok=True)
            raise OSError(error.errno, error.strerror, str(path)) from None

    def download(self, name: str) -> bytes:
        return self.path(name).read_bytes()

    def remove(self, name: str) -> None:
        """A file or an empty folder. MetaSchedule also names what was never made, and the root."""
        named = self.path(name)
        path = named.parent.resolve() / named.name if named.is_symlink() else named.resolve()
        if self._vet(name, path) in self._writable:
            return
        try:
            (path.rmdir if path.is_dir() and not path.is_symlink() else path.unlink)()
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTEMPTY):
                raise

    def listdir(self, name: str) -> str:
        return ",".join(sorted(entry.name for entry in self.path(name).iterdir()))

    def _vet(self, name: str, path: Path) -> Path:
        if not any(path.is_relative_to(folder) for folder in self._writable):
            raise PermissionError(
                f"{name!r} is outside the session's work folder and the server's --keep-dir"
            )
        return path
