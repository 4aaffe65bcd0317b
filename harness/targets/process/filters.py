"""Keeping Linux from answering, by itself, for a machine that is cut off."""

import ctypes
import socket
import struct
from contextlib import suppress

import trio

_ATTACH_FILTER, _DETACH_FILTER, _MEMORY_INFO = 26, 27, 55
_DROPS = struct.Struct("32xI")  # In that information.
_DROP, _ACCEPT = (0x06, 0, 0, 0), (0x06, 0, 0, 0xFFFFFFFF)


def _assemble(*instructions: tuple[int, int, int, int]) -> ctypes.Array[ctypes.c_char]:
    """Classic BPF, which is run over each TCP segment."""
    code = b"".join(struct.pack("HBBI", *one) for one in instructions)
    return ctypes.create_string_buffer(code, len(code))


# A keepalive probe is a bare acknowledgement.
_NO_PROBES = _assemble(
    (0x30, 0, 0, 13),  # Load the flags.
    (0x15, 0, 7, 0x10),  # Unless they are ACK alone, accept.
    (0x30, 0, 0, 12),  # Load the header's length,
    (0x74, 0, 0, 4),  # which is the upper four bits,
    (0x64, 0, 0, 2),  # in words,
    (0x07, 0, 0, 0),  # and keep it.
    (0x80, 0, 0, 0),  # Load the segment's length.
    (0x2D, 1, 0, 0),  # If that is more, accept.
    _DROP,
    _ACCEPT,
)
_NO_DIALS = _assemble(
    (0x30, 0, 0, 13),  # Load the flags.
    (0x45, 0, 1, 0x02),  # Unless SYN is among them, accept.
    _DROP,
    _ACCEPT,
)


def answer_probes(sock: trio.socket.SocketType, answers: bool) -> None:
    if sock.family != socket.AF_UNIX:
        _set_filter(sock, None if answers else _NO_PROBES)


def answer_dials(listener: trio.socket.SocketType, answers: bool) -> None:
    _set_filter(listener, None if answers else _NO_DIALS)


def count_dropped(sock: trio.socket.SocketType) -> int:
    return int(_DROPS.unpack(sock.getsockopt(socket.SOL_SOCKET, _MEMORY_INFO, _DROPS.size))[0])


def _set_filter(sock: trio.socket.SocketType, code: ctypes.Array[ctypes.c_char] | None) -> None:
    if code:
        program = struct.pack("HP", len(code) // 8, ctypes.addressof(code))
        sock.setsockopt(socket.SOL_SOCKET, _ATTACH_FILTER, program)
    else:
        with suppress(FileNotFoundError):  # It had none.
            sock.setsockopt(socket.SOL_SOCKET, _DETACH_FILTER, 0)
