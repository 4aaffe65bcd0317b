"""What a command has printed by the time it exits."""

import os
import secrets
import threading


class Capture:
    """A pipe that is read up to a mark of our own, since a daemon may never close it."""

    def __init__(self) -> None:
        source, self.sink = os.pipe()
        self._mark = secrets.token_hex().encode() + b"\n"
        self._lines: list[bytes] = []
        self._is_read = threading.Event()
        threading.Thread(target=self._read, args=(source,), daemon=True).start()

    def finish(self) -> str:
        """All that has been written to `sink` so far."""
        os.set_blocking(self.sink, True)  # The command shares this setting.
        os.write(self.sink, self._mark)
        os.close(self.sink)
        self._is_read.wait()
        return b"".join(self._lines).decode(errors="replace")

    def _read(self, source: int) -> None:
        with open(source, "rb") as pipe:
            for line in pipe:
                self._lines.append(line.removesuffix(self._mark))
                if line.endswith(self._mark):
                    break
            self._is_read.set()
            while pipe.read1():  # A closed pipe would kill a survivor that prints, and so hide it.
                pass
