"""A job's end of its connection, with a page of memory that tells the watchdog what it is doing."""

import errno
import mmap
import os
import socket
import tempfile
import time

from rpcstack.host.linux.sockets import acknowledge_now

_REPLYING, _RECLAIMED, _FINISHED, _WAITED_S, _WAITING_SINCE = range(5)
_PAGE_BYTES = 5 * 8
_READ_BYTES = 1 << 16  # A larger buffer would be mapped, and faulted in, anew for each read.


class Activity:
    """What a job is doing with its connection.

    Shared between a job and its watchdog, and still readable once the job has been killed.
    """

    def __init__(self, descriptor: int | None = None) -> None:
        """Between processes it needs a descriptor from `allocate`."""
        page = bytearray(_PAGE_BYTES) if descriptor is None else mmap.mmap(descriptor, _PAGE_BYTES)
        self.slots = memoryview(page).cast("d")

    @staticmethod
    def allocate() -> int:
        """A file without a name: not every Python has memfd_create."""
        with tempfile.TemporaryFile(buffering=0) as file:
            file.write(bytes(_PAGE_BYTES))  # Now, so that a full disk cannot fault the mapping.
            return os.dup(file.fileno())

    def clear(self) -> None:
        for slot in range(len(self.slots)):
            self.slots[slot] = 0

    def copy(self) -> "Activity":
        """The present values, which the next job will not change."""
        copy = Activity()
        copy.slots[:] = self.slots
        return copy

    @property
    def finished(self) -> bool:
        return bool(self.slots[_FINISHED])

    def waited_s(self) -> float:
        since = self.slots[_WAITING_SINCE]
        return self.slots[_WAITED_S] + (time.monotonic() - since if since else 0)

    def reclaim(self) -> bool:
        # The job raises its flag and then reads ours, so at most one of us goes on to write.
        self.slots[_RECLAIMED] = 1
        return not self.slots[_REPLYING]


class SocketChannel:
    """A job's blocking connection to its client, which keeps its Activity up to date."""

    def __init__(self, sock: socket.socket, activity: Activity) -> None:
        sock.setblocking(True)
        self._socket = sock
        self._slots = activity.slots
        self._pid = os.getpid()
        self._unread = b""
        self._is_midway = False
        self.is_cut = False

    def receive(self, max_bytes: int) -> bytes:
        slots = self._slots
        # A runtime reads again only once its whole reply is out.
        slots[_REPLYING] = 0
        if not self._unread:
            if self._is_midway:
                acknowledge_now(self._socket)
            self._is_midway = True
            slots[_WAITING_SINCE] = began = time.monotonic()
            try:
                self._unread = self._socket.recv(_READ_BYTES)
            except OSError:
                self._unread = b""
            slots[_WAITING_SINCE] = 0
            slots[_WAITED_S] += time.monotonic() - began
        data, self._unread = self._unread[:max_bytes], self._unread[max_bytes:]
        self.is_cut = not data or bool(slots[_RECLAIMED])
        return b"" if self.is_cut else data

    def send(self, data: bytes) -> int:
        if os.getpid() != self._pid:  # A kernel has forked, and has returned in both processes.
            os._exit(0)
        slots = self._slots
        slots[_REPLYING] = 1
        self.is_cut = True  # Until the reply is out.
        if slots[_RECLAIMED]:
            raise BrokenPipeError(errno.EPIPE, "the watchdog has ended this session")
        self._is_midway = False
        slots[_WAITING_SINCE] = began = time.monotonic()
        self._socket.sendall(data)
        self.is_cut = False
        slots[_WAITING_SINCE] = 0
        slots[_WAITED_S] += time.monotonic() - began
        return len(data)

    def finish(self) -> None:
        self._slots[_FINISHED] = 1
        self._slots[_REPLYING] = 0
