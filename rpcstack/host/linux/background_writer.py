"""Writing to a stream that may never be read."""

import select
import threading
from collections import deque
from contextlib import suppress
from io import FileIO


class BackgroundWriter:
    """Writes from a thread. Past a backlog, what is offered is dropped and counted."""

    def __init__(self, file: FileIO) -> None:
        self.dropped = 0
        self._file = file
        self._backlog: deque[bytes] = deque()
        self._bytes = 0
        self._changed = threading.Condition()
        threading.Thread(target=self._keep_writing, name="log", daemon=True).start()

    def offer(self, data: bytes, most_bytes: int) -> bool:
        with self._changed:
            if self._bytes > most_bytes:
                self.dropped += data.count(b"\n")
                return False
            self._backlog.append(data)
            self._bytes += len(data)
            self._changed.notify_all()
            return True

    def flush(self, within_s: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._bytes, within_s)

    def _keep_writing(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._backlog)
                data = self._backlog.popleft()
            with suppress(OSError):  # A full disk or a closed pipe costs lines, and nothing else.
                rest = memoryview(data)
                while rest:
                    select.select([], [self._file], [])  # Whoever shares it may have unblocked it.
                    rest = rest[self._file.write(rest) or 0 :]
            with self._changed:
                self._bytes -= len(data)
                self._changed.notify_all()
