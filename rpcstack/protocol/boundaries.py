"""Finding where packets begin and end, in a stream that is only being passed on."""

import struct

_HEAD = struct.Struct("<Qi")  # The length counts the code.


class PacketBoundaries:
    """Follows one direction of a session. It keeps no packet's body."""

    def __init__(self) -> None:
        self.count = 0  # Of whole packets.
        self.last_code: int | None = None
        self._head = b""
        self._body_bytes = 0  # Still to come.

    @property
    def is_midway(self) -> bool:
        return bool(self._head or self._body_bytes)

    def feed(self, data: bytes) -> None:
        position = 0
        while position < len(data):
            if self._body_bytes:
                taken = min(self._body_bytes, len(data) - position)
                self._body_bytes -= taken
            else:
                taken = _HEAD.size - len(self._head)
                self._head += data[position : position + taken]
                if len(self._head) == _HEAD.size:
                    length, self.last_code = _HEAD.unpack(self._head)
                    self._head, self._body_bytes = b"", max(0, length - 4)
            position += taken
            self.count += not self.is_midway
