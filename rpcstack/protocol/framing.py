"""Cutting a byte stream into length-prefixed frames."""

import struct

I32 = struct.Struct("<i")
U64 = struct.Struct("<Q")


class ProtocolError(Exception):
    """The peer sent something that the protocol does not allow."""


def frame(header: struct.Struct, *parts: bytes) -> bytes:
    return b"".join((header.pack(sum(map(len, parts))), *parts))


class FrameReader:
    """Takes bytes in any chunking and gives whole frames. A bad length fails before its body."""

    def __init__(self, header: struct.Struct, limit_bytes: int) -> None:
        self._header = header
        self._limit_bytes = limit_bytes
        self._buffer = bytearray()

    @property
    def is_midway(self) -> bool:
        return bool(self._buffer)

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def next(self) -> bytes | None:
        buffer, start = self._buffer, self._header.size
        if len(buffer) < start:
            return None
        (length,) = self._header.unpack_from(buffer)
        if not 0 < length <= self._limit_bytes:
            raise ProtocolError(f"a frame of {length} bytes is outside 1 to {self._limit_bytes}")
        if len(buffer) < (end := start + length):
            return None
        body = bytes(memoryview(buffer)[start:end])
        del buffer[:end]
        return body
