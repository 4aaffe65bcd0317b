"""TCP on trio, tuned for short requests and replies."""

import errno
import os
import select
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import trio

from rpcstack.host import CHUNK_BYTES
from rpcstack.protocol.address import Address

_EXHAUSTED = {errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM}
_LAST_HEARD = struct.Struct("=52xII")  # In tcp_info: milliseconds since data, and since an ACK.


@contextmanager
def _closing_is_an_os_error() -> Iterator[None]:
    try:
        yield
    except trio.ClosedResourceError:
        raise OSError(errno.EBADF, os.strerror(errno.EBADF)) from None


class SocketStream:
    """A Stream over a real socket."""

    def __init__(self, sock: trio.socket.SocketType) -> None:
        self.socket = sock

    async def send(self, data: bytes) -> None:
        rest = memoryview(data)
        with _closing_is_an_os_error():
            while rest:
                rest = rest[await self.socket.send(rest) :]

    async def receive(self, max_bytes: int = CHUNK_BYTES) -> bytes:
        with _closing_is_an_os_error():
            return await self.socket.recv(max_bytes)

    def send_last_words(self, data: bytes) -> None:
        with suppress(OSError):
            os.write(self.socket.fileno(), data)

    async def wait_closed(self) -> None:
        # trio can only wait for "readable", which every byte would wake.
        with select.epoll() as hang_up:
            if self.socket.fileno() >= 0:
                hang_up.register(self.socket, select.EPOLLRDHUP)
                await trio.lowlevel.wait_readable(hang_up)

    def close(self) -> None:
        self.socket.close()


class TcpConnection(SocketStream):
    """A real TCP connection."""

    def __init__(self, sock: trio.socket.SocketType) -> None:
        super().__init__(sock)
        self.local = _address(sock.getsockname())
        self.peer = _address(sock.getpeername())
        self._unanswered = False
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    async def send(self, data: bytes) -> None:
        self._unanswered = False
        await super().send(data)

    async def receive(self, max_bytes: int = CHUNK_BYTES) -> bytes:
        if self._unanswered:
            acknowledge_now(self.socket)
        data = await super().receive(max_bytes)
        self._unanswered = True
        return data

    def keep_alive(self, probe_s: int, fail_s: int) -> None:
        for level, option, value in (
            (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
            (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, probe_s),
            (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 1),
            # It decides when probing gives up, and covers data that is never acknowledged too.
            (socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, fail_s * 1000),
        ):
            self.socket.setsockopt(level, option, value)

    def silent_s(self) -> float:
        info = self.socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_HEARD.size)
        return float(min(_LAST_HEARD.unpack(info))) / 1000


def acknowledge_now(sock: trio.socket.SocketType | socket.socket) -> None:
    """TVM's peers hold a body back until its length is acknowledged, which Linux delays 40 ms."""
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


def _address(name: tuple[str, int]) -> Address:
    # A listener on "::" sees IPv4 peers in this disguise.
    return Address(name[0].removeprefix("::ffff:") if "." in name[0] else name[0], name[1])


class TcpListener:
    """A real listening port."""

    def __init__(self, sock: trio.socket.SocketType) -> None:
        self.socket = sock
        self.address = _address(sock.getsockname())

    async def accept(self) -> TcpConnection:
        while True:
            try:
                with _closing_is_an_os_error():
                    sock, _ = await self.socket.accept()
            except OSError as error:
                if error.errno == errno.EBADF:
                    raise
                # accept(2) also reports the errors of the new connection, which cost only it.
                await trio.sleep(0.05 if error.errno in _EXHAUSTED else 0)
                continue
            with suppress(OSError):  # It may have been reset already.
                return TcpConnection(sock)
            sock.close()

    def close(self) -> None:
        self.socket.close()


@contextmanager
def _bad_names_are_os_errors() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise OSError(errno.EINVAL, f"not a host name: {error}") from None


async def listen(address: Address) -> TcpListener:
    with _bad_names_are_os_errors():
        found = await trio.socket.getaddrinfo(*address, type=socket.SOCK_STREAM)
    # Where a name has both, IPv4 is the one that every TVM peer can reach.
    family, kind, _, _, name = min(found, key=lambda candidate: candidate[0])
    sock = trio.socket.socket(family, kind)
    try:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        await sock.bind(name)
        sock.listen(socket.SOMAXCONN)
    except BaseException:
        sock.close()
        raise
    return TcpListener(sock)


async def connect(address: Address) -> TcpConnection:
    try:
        with _bad_names_are_os_errors():
            stream = await trio.open_tcp_stream(*address)
    except OSError as error:
        if isinstance(error.__cause__, ExceptionGroup):  # One for each address of the name.
            code = getattr(error.__cause__.exceptions[-1], "errno", errno.EIO)
            raise OSError(code, os.strerror(code)) from None
        raise
    try:
        return TcpConnection(stream.socket)
    except OSError:
        stream.socket.close()
        raise
