"""Appending entries to a file that rotates, from a thread, so that no disk can delay the caller."""

import errno
import fcntl
import os
import stat
import threading
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from itertools import pairwise
from pathlib import Path

import msgspec

from rpcstack.host import CannotStart
from rpcstack.protocol import record

_BACKLOG_ENTRIES = 200_000
_WRITE_EVERY_S = 0.2
_PARTING_S = 2
_encoder = msgspec.json.Encoder()


class RecordFile:
    """What cannot be written, or waits behind too much else, is dropped and counted."""

    def __init__(
        self, path: Path, on_trouble: Callable[[str], None], part_bytes: int = record.PART_BYTES
    ) -> None:
        self._parts = record.parts_of(path.resolve() if path.is_file() else path.absolute())
        self._path = self._parts[0]
        self._on_trouble = on_trouble
        self._part_bytes = part_bytes
        self._file: FileIO | None = None
        self._needs_header = True
        self._latest = record.LatestStates()
        self._backlog: list[record.Entry] = []
        # Each count has one writer, so that neither thread needs a lock.
        self._refused = self._unwritten = self._noted = 0
        self._is_closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_writing, name="record", daemon=True)
        self._claim()
        self._thread.start()

    @property
    def dropped(self) -> int:
        return self._refused + self._unwritten

    def add(self, entry: record.Entry) -> None:
        if len(self._backlog) < _BACKLOG_ENTRIES:
            self._backlog.append(entry)
        else:
            self._refused += 1

    def close(self) -> None:
        self._is_closing.set()
        self._thread.join(_PARTING_S)

    def _claim(self) -> None:
        """Refuse what is not ours to append to or to rotate away. A pipe is opened later."""
        try:
            for part in self._parts:
                _vet(part)
            if self._path.is_file() or self._path.is_dir() or not self._path.exists():
                self._file = self._open()
        except BlockingIOError:
            raise CannotStart(f"another tracker is recording to {self._path}") from None
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise CannotStart(
                    f"cannot record to {error.filename or self._path}: {error.strerror}"
                ) from None

    def _keep_writing(self) -> None:
        is_last, problem = False, None
        while not is_last:
            is_last = self._is_closing.wait(_WRITE_EVERY_S)
            batch = self._backlog[:]
            del self._backlog[: len(batch)]
            dropped = self.dropped
            missing = dropped - self._noted
            notice = [record.Dropped(batch[0].ms, missing)] if batch and missing else []
            try:
                if batch:
                    self._write(_encoder.encode_lines(notice + batch), batch[0].ms)
                    self._noted, problem = dropped, None
            except OSError as error:
                self._unwritten += len(batch)
                self._close_file()
                if problem != error.strerror:
                    problem = error.strerror
                    self._on_trouble(f"cannot write to {error.filename or self._path}: {problem}")
            self._latest.note(batch)
        self._close_file()

    def _write(self, lines: bytes, first_ms: int) -> None:
        if self._file and stat.S_ISREG((opened := os.fstat(self._file.fileno())).st_mode):
            if not self._path.exists() or not os.path.samestat(opened, self._path.stat()):
                self._close_file()  # Somebody has moved or removed it.
            elif opened.st_size and opened.st_size + len(lines) > self._part_bytes:
                self._rotate()
        self._file = file = self._file or self._open()
        is_empty = file.seekable() and not os.fstat(file.fileno()).st_size
        if self._needs_header or is_empty:
            top = record.Header(first_ms, record.FORMAT), *self._latest.repeat(first_ms)
            lines = b"\n" * self._is_torn(file) + _encoder.encode_lines(top) + lines
        rest = memoryview(lines)
        while rest:
            rest = rest[file.write(rest) :]
        self._needs_header = False

    def _open(self) -> FileIO:
        _vet(self._path)  # Another file may have been moved there.
        file = FileIO(self._path, "a")
        try:
            if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            file.close()
            raise
        self._needs_header = True
        return file

    def _is_torn(self, file: FileIO) -> bool:
        if not (size := os.fstat(file.fileno()).st_size):
            return False
        with self._path.open("rb") as written:
            written.seek(size - 1)
            return written.read(1) != b"\n"

    def _rotate(self) -> None:
        for part in self._parts:
            _vet(part)
        for newer, older in reversed(list(pairwise(self._parts))):
            with suppress(FileNotFoundError):
                newer.replace(older)
        self._close_file()

    def _close_file(self) -> None:
        if file := self._file:
            self._file = None
            with suppress(OSError):
                file.close()


def _vet(part: Path) -> None:
    if part.is_file():
        with part.open("rb") as file:
            if problem := record.find_problem(file.read(record.HEAD_BYTES)):
                raise OSError(errno.EEXIST, f"{problem}; move it, or name another file", str(part))
