"""The listening port. Strangers shake hands side by side, so none can hold up the right client."""

import hmac
import math
from contextlib import suppress
from typing import NamedTuple

import trio

from rpcstack.events import PeerRefused
from rpcstack.host import Connection, Host, Listener
from rpcstack.host.network import listen_in_range, own_address, receive_exactly, receive_greeting
from rpcstack.protocol import handshake, limits
from rpcstack.protocol.address import Address
from rpcstack.protocol.framing import ProtocolError
from rpcstack.server.settings import ServerSettings

_CLIENT_KEEPALIVE_S = 30, 60


class AdmittedClient(NamedTuple):
    """A client that has shaken hands, and the limit that it asked for."""

    connection: Connection
    limit_s: float | None

    def begin(self, settings: ServerSettings) -> float:
        """Start watching for its machine's death, and return the limit that its session gets."""
        self.connection.keep_alive(*_CLIENT_KEEPALIVE_S)
        return min(self.limit_s or math.inf, settings.max_session_s or math.inf)


class Acceptor:
    """Listens on the server's port, and admits the client that has the match key."""

    def __init__(self, host: Host, settings: ServerSettings) -> None:
        # With a tracker a key admits one client. Without, clients with the key wait their turn.
        self.match_key = None if settings.tracker else settings.key
        self.is_vacant = False
        self._host = host
        self._settings = settings
        self._names: list[str] = []
        self._listeners: list[Listener] = []
        self._callers: dict[trio.CancelScope, None] = {}  # Oldest first.
        self._admit, self._admitted = trio.open_memory_channel[AdmittedClient](0)

    async def open(self, usual: str, nursery: trio.Nursery) -> Address:
        """Listen on --host, or else on this address and --custom-addr, and on no earlier one."""
        settings = self._settings
        names = [settings.host or usual]
        if settings.custom_addr and not settings.host:
            with trio.move_on_after(settings.silence_s):
                custom = await own_address(self._host, settings.custom_addr)
                names += [custom] if custom and custom != usual else []
        if names != self._names:
            for listener in self._listeners:
                listener.close()
            ports = range(settings.port, settings.port_end)
            self._listeners = await listen_in_range(
                self._host, "server", names, ports, settings.name
            )
            self._names = names
            for listener in self._listeners:
                nursery.start_soon(self._accept, listener, nursery)
        return self._listeners[0].address

    async def next_client(self) -> AdmittedClient:
        self.is_vacant = True
        admitted = await self._admitted.receive()
        welcome = handshake.encode(handshake.Greeting("server", self._settings.key))
        # If it has gone, its job will find that out. A cancellation here would strand it.
        with suppress(OSError), trio.CancelScope(shield=True):
            await admitted.connection.send(welcome)
        return admitted

    def turn_away(self) -> None:
        """Admit nobody until `next_client` is called again, not even one who has shaken hands."""
        self.is_vacant, self.match_key = False, None
        with suppress(trio.WouldBlock):
            self._admitted.receive_nowait().connection.close()

    async def _accept(self, listener: Listener, nursery: trio.Nursery) -> None:
        try:
            with suppress(OSError):  # It was closed.
                while True:
                    nursery.start_soon(self._answer, await listener.accept())
        finally:
            listener.close()

    async def _answer(self, connection: Connection) -> None:
        # Turning the newcomer away instead would let silent peers lock the right client out.
        if len(self._callers) >= limits.SERVER_CONNECTIONS:
            oldest = next(iter(self._callers))
            oldest.cancel()
            del self._callers[oldest]
        is_admitted = False
        with trio.move_on_after(limits.HANDSHAKE_S) as caller, suppress(OSError):
            self._callers[caller] = None
            try:
                limit_s = await self._challenge(connection)
                caller.relative_deadline = math.inf
                if self._settings.tracker:  # Its key is spent, so it must not be pushed out.
                    self._callers.pop(caller, None)
                await self._admit.send(AdmittedClient(connection, limit_s))
                is_admitted = True
            except ProtocolError as error:
                self._host.log(PeerRefused(str(connection.peer), str(error)), self._settings.name)
                await connection.send(handshake.WRONG_KEY)
            finally:
                self._callers.pop(caller, None)
                if not is_admitted:
                    connection.close()

    async def _challenge(self, connection: Connection) -> float | None:
        if not connection.peer.is_allowed(self._settings.allow):
            raise ProtocolError("its address is outside --allow")
        if await receive_exactly(connection, 4) != handshake.ACCEPTED:
            raise ProtocolError("it does not speak TVM's RPC protocol")
        role, key, limit_s, _ = await receive_greeting(connection)
        expected = self.match_key
        if role != "client" or expected is None or not _same(key, expected):
            raise ProtocolError("it has a wrong key, or a grant that is stale or used")
        if self._settings.tracker:
            self.match_key, self.is_vacant = None, False
        return limit_s


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())
