"""The tracker's record of one connection."""

import math
from contextlib import suppress
from typing import Any

import trio

from rpcstack.host import Connection
from rpcstack.protocol import tracker
from rpcstack.protocol.address import Address
from rpcstack.protocol.tracker import ServerInfo
from rpcstack.tracker.lease import Lease

_BACKLOG_BYTES = 1 << 16
_UNANSWERED_S = 9
_USER_CHARACTERS = 100


class Peer:
    """A server or a client that is connected to the tracker.

    Replies go through an outbox, so that a peer that never reads delays only itself.
    """

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.lease = Lease(trio.current_time())
        self.scope = trio.CancelScope()
        self.fields: dict[str, Any] = {}  # As the peer sent them.
        self.info = ServerInfo()  # The ones that we understand.
        self.has_offered = False
        self.device = self.key = ""  # Of a server, once its true address is known.
        self.client = connection.peer.host  # With its user, if it has given one.
        self.held: tuple[str, float] | None = None  # By which client, and since when.
        self.last_status: object = None  # That was recorded.
        self._alias: str | None = None
        self._outbox = bytearray()
        self._filled = trio.Event()
        self._emptied: trio.Event | None = None

    def __str__(self) -> str:
        host, port = self.info.addr or self.connection.peer
        return f"{self.info.name or self.info.key or 'the peer'} at {Address(host or '', port)}"

    @property
    def is_server(self) -> bool:
        return self.info.key.startswith("server")

    @property
    def is_behind(self) -> bool:
        return len(self._outbox) > _BACKLOG_BYTES

    @property
    def is_probed(self) -> bool:
        """Whether only its machine's answers to TCP keepalive may show that it is there."""
        return self.has_offered and self.info.heartbeat_s is None

    def unreachable_at(self) -> float:
        if not self.is_probed:
            return math.inf
        return trio.current_time() + (_UNANSWERED_S - self.connection.silent_s())

    def update(self, news: dict[str, Any]) -> None:
        fields = self.fields | news | ({"name": self._alias} if self._alias else {})
        host, port = tracker.read_info(fields).addr or (None, 0)
        # TVM's own summary needs an address on every server.
        self.fields = fields | {"addr": [host or self.connection.peer.host, port]}
        self.info = tracker.convert(self.fields, ServerInfo)
        self.lease.promised_s = self.info.heartbeat_s

    def name_device(self, key: str, address: Address, is_name_taken: bool) -> None:
        if is_name_taken:
            self._alias = f"{self.info.name}@{address}"
            self.update({})
        self.key, self.device = key, self.info.name or str(address)

    def name_user(self, user: str) -> None:
        self.client = f"{user[:_USER_CHARACTERS]}@{self.connection.peer.host}"

    def reply(self, data: bytes) -> None:
        self._outbox += data
        self._filled.set()

    async def flushed(self) -> None:
        self._emptied = trio.Event()
        self._filled.set()
        await self._emptied.wait()

    async def write(self) -> None:
        """Send the outbox, all of it in one write, for as long as the connection lasts."""
        with suppress(OSError):
            while True:
                await self._filled.wait()
                self._filled = trio.Event()
                data, self._outbox = bytes(self._outbox), bytearray()
                await self.connection.send(data)
                if self._emptied is not None and not self._outbox:
                    self._emptied.set()
        self.scope.cancel()
