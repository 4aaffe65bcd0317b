"""The tracker that a device's server registers with. Its only client is the gateway."""

import math
from contextlib import closing, suppress

import trio

from rpcstack.host import Connection, Listener
from rpcstack.host.network import receive_exactly
from rpcstack.protocol import limits, tracker
from rpcstack.protocol.framing import I32, FrameReader, ProtocolError
from rpcstack.tasks import together
from rpcstack.tracker.lease import Lease


class Offers:
    """Keeps a server's latest offer pending until the gateway takes it."""

    def __init__(self) -> None:
        self._offer: tuple[int, str] | None = None  # A port and a match key.
        self._lease: Lease | None = None  # Of the connection that offered last, while it lasts.
        self._changed = trio.Event()

    @property
    def is_offered(self) -> bool:
        return self._offer is not None

    def take(self) -> tuple[int, str] | None:
        offer, self._offer = self._offer, None
        return offer

    async def until_offered(self) -> None:
        while not self._offer:
            await self._changed.wait()

    async def until_offered_or_gone(self) -> None:
        while self._lease and not self._offer:
            await self._changed.wait()

    async def until_withdrawn(self) -> None:
        """Or until a server that used to poll has stopped."""
        while self._offer and self._lease:
            if (expires_at := self._lease.expires_at(is_offering=True)) <= trio.current_time():
                return
            with trio.move_on_at(expires_at):
                await self._changed.wait()

    async def serve(self, listener: Listener) -> None:
        places = trio.Semaphore(limits.SERVER_CONNECTIONS)
        async with together() as nursery:
            while True:
                await places.acquire()
                nursery.start_soon(self._converse, await listener.accept(), places)

    async def _converse(self, connection: Connection, places: trio.Semaphore) -> None:
        lease, reader = Lease(trio.current_time()), FrameReader(I32, limits.INFO_BYTES * 2)
        with (
            closing(connection),
            suppress(OSError, ProtocolError),
            trio.move_on_after(limits.HANDSHAKE_S) as scope,
        ):
            if await receive_exactly(connection, 4) != tracker.MAGIC:
                raise ProtocolError("it is not a server")
            scope.deadline = math.inf
            await connection.send(tracker.MAGIC)
            while data := await connection.receive(limits.INFO_BYTES):
                lease.heard(trio.current_time())
                reader.feed(data)
                while body := reader.next():
                    reply = self._answer(tracker.decode_message(body), lease)
                    await connection.send(tracker.encode(reply))
                    self._announce()
        if lease is self._lease:
            self._offer = self._lease = None
            self._announce()
        places.release()

    def _answer(self, message: tracker.Message, lease: Lease) -> object:
        lease.note_message(isinstance(message, tracker.GetPendingKeys))
        match message:
            case tracker.Put():
                self._offer, self._lease = message.offer, lease
            case tracker.GetPendingKeys():
                return [self._offer[1]] if self._offer and lease is self._lease else []
            case tracker.Request() | tracker.GetSummary() | tracker.Stop():
                raise ProtocolError("this tracker has no other client")
        return tracker.SUCCESS

    def _announce(self) -> None:
        self._changed.set()
        self._changed = trio.Event()
