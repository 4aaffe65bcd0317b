"""Finding where packets begin and end, in a stream that is only being passed on."""

import struct
from typing import NamedTuple

_HEAD = struct.Struct("<Qi")  # The length counts the code.
_KEPT_BYTES = 8192  # Enough for any file's name.


class Passed(NamedTuple):
    """A whole packet that has gone by."""

    number: int  # From 0. A reply has the number of its request.
    start: bytes  # Of the packet, from its length on.
    size: int

    @property
    def code(self) -> int:
        return int(_HEAD.unpack_from(self.start)[1])


class PacketBoundaries:
    """Follows one direction of a session. It keeps only the start of a packet."""

    def __init__(self) -> None:
        self.count = 0  # Of whole packets.
        self.last_code: int | None = None
        self._start = b""
        self._size = _HEAD.size
        self._seen = 0

    @property
    def is_midway(self) -> bool:
        return bool(self._seen)

    def feed(self, data: bytes) -> list[Passed]:
        """Return the packets that this completes."""
        passed, position = [], 0
        while position < len(data):
            taken = min(self._size - self._seen, len(data) - position)
            self._start += data[position : position + min(taken, _KEPT_BYTES - len(self._start))]
            self._seen += taken
            position += taken
            if self._seen == _HEAD.size:
                length, self.last_code = _HEAD.unpack(self._start)
                self._size += max(0, length - 4)
            if self._seen == self._size:
                passed.append(Passed(self.count, self._start, self._size))
                self._start, self._size, self._seen = b"", _HEAD.size, 0
                self.count += 1
        return passed
