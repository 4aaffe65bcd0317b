"""One connection to a tracker, for a client or a server."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

import msgspec
import trio

from rpcstack.client.errors import TrackerLost
from rpcstack.host import Connection, Host
from rpcstack.host.network import reason, receive_exactly
from rpcstack.protocol import limits, tracker
from rpcstack.protocol.address import Address
from rpcstack.protocol.framing import I32, FrameReader, ProtocolError
from rpcstack.protocol.tracker import Grant, ServerInfo, Summary


class TrackerClient:
    """A connection to a tracker.

    For one task at a time. After any error or cancellation, close it and connect again.
    """

    def __init__(self, connection: Connection, address: Address, reply_s: float) -> None:
        self.connection = connection
        self.address = address
        self._reply_s = reply_s
        self._reader = FrameReader(I32, limits.TRACKER_REPLY_BYTES)

    @classmethod
    async def connect(cls, host: Host, address: Address, reply_s: float = 5.0) -> Self:
        with _within(reply_s, address):
            connection = await host.connect(address)
            try:
                await connection.send(tracker.MAGIC)
                if await receive_exactly(connection, 4) != tracker.MAGIC:
                    raise ProtocolError("what listens there is not a tracker")
            except BaseException:
                connection.close()
                raise
        return cls(connection, address, reply_s)

    def close(self) -> None:
        """Also withdraws this connection's requests and offers."""
        self.connection.close()

    async def summary(self) -> Summary:
        with _within(self._reply_s, self.address):
            return tracker.convert(await self._ask(tracker.GetSummary()), tuple[int, Summary])[1]

    async def pending_keys(self) -> list[str]:
        with _within(self._reply_s, self.address):
            return tracker.convert(await self._ask(tracker.GetPendingKeys()), list[str])

    async def put(self, key: str, port: int, match_key: str, host: str | None = None) -> None:
        await self._tell(tracker.Put(key, (port, match_key), host))

    async def update_info(self, info: ServerInfo) -> None:
        await self._tell(tracker.UpdateInfo(msgspec.to_builtins(info)))

    async def request(
        self, key: str, *, priority: int = 1, on_wait: Callable[[], None] = lambda: None
    ) -> Grant:
        """Queue for a device. While it waits it pings the tracker, and calls `on_wait`."""
        try:
            # This cannot block, since the tracker has answered all that went before.
            await self.connection.send(tracker.encode(tracker.Request(key, "", priority)))
            while True:
                with trio.move_on_after(self._reply_s / 2):
                    return _read_grant(await self._receive())
                on_wait()
                with _within(self._reply_s, self.address):
                    if (reply := await self._ask(tracker.Ping())) != tracker.SUCCESS:
                        # The grant overtook the ping's answer, which must not stay behind.
                        await self._receive()
                        return _read_grant(reply)
        except (OSError, ProtocolError) as error:
            raise _lost(self.address, reason(error)) from None

    async def _tell(self, message: tracker.Message) -> None:
        with _within(self._reply_s, self.address):
            if (reply := await self._ask(message)) != tracker.SUCCESS:
                raise ProtocolError(f"it answered {reply!r}")

    async def _ask(self, message: tracker.Message) -> object:
        await self.connection.send(tracker.encode(message))
        return await self._receive()

    async def _receive(self) -> object:
        while (body := self._reader.next()) is None:
            data = await self.connection.receive()
            if not data:
                raise ConnectionError("it closed the connection")
            self._reader.feed(data)
        return tracker.decode_reply(body)


def _read_grant(reply: object) -> Grant:
    return tracker.convert(reply, tuple[int, Grant])[1]


@contextmanager
def _within(seconds: float, address: Address) -> Iterator[None]:
    with trio.move_on_after(seconds) as scope:
        try:
            yield
        except (OSError, ProtocolError) as error:
            raise _lost(address, reason(error)) from None
    if scope.cancelled_caught:
        raise _lost(address, "it did not answer in time")


def _lost(address: Address, why: str) -> TrackerLost:
    return TrackerLost(f"no tracker at {address}: {why}")
