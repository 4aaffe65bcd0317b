"""Connections and listening ports, on any host."""

from typing import Protocol

from rpcstack.protocol.address import Address

CHUNK_BYTES = 1 << 18


class Stream(Protocol):
    """Bytes, both ways. Every failure is an OSError."""

    async def send(self, data: bytes) -> None:
        """Send all of it, waiting while the peer does not read."""

    async def receive(self, max_bytes: int = CHUNK_BYTES) -> bytes:
        """Some bytes, or none once the peer has closed."""

    def close(self) -> None: ...


class Connection(Stream, Protocol):
    """A TCP connection."""

    @property
    def local(self) -> Address: ...

    @property
    def peer(self) -> Address: ...

    def send_last_words(self, data: bytes) -> None:
        """A few bytes before closing. It never waits or fails, so they may be lost."""

    async def wait_closed(self) -> None:
        """Return once the peer has gone, without reading anything."""

    def keep_alive(self, probe_s: int, fail_s: int) -> None:
        """Probe the peer's machine after `probe_s` of silence, and fail after `fail_s`."""

    def silent_s(self) -> float:
        """How long it is since the peer's machine was heard from, if only to answer a probe."""


class Listener(Protocol):
    """A listening TCP port."""

    @property
    def address(self) -> Address: ...

    async def accept(self) -> Connection: ...

    def close(self) -> None: ...
