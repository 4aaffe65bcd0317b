"""The ways in which a server meets its next client."""

from typing import Protocol

import trio

from rpcstack.events import Disconnected
from rpcstack.host import Connection, Host
from rpcstack.host.network import reason, receive_exactly, receive_greeting
from rpcstack.protocol import handshake
from rpcstack.protocol.address import Address
from rpcstack.protocol.framing import ProtocolError
from rpcstack.server.door import Arrival, Door
from rpcstack.server.settings import LOOPBACK, ServerSettings

_PROXY_KEEPALIVE_S = 4, 9


class Entrance(Protocol):
    async def open(self, nursery: trio.Nursery) -> None:
        """Start. Cancelling the nursery shuts the entrance."""

    async def next_client(self, counter: int, last_failure: str | None) -> Arrival: ...


class Direct:
    """No tracker: clients know the address and the key."""

    def __init__(self, host: Host, settings: ServerSettings) -> None:
        self._door = Door(host, settings)

    async def open(self, nursery: trio.Nursery) -> None:
        await self._door.open(LOOPBACK, nursery)

    async def next_client(self, counter: int, last_failure: str | None) -> Arrival:
        return await self._door.next_client()


class ThroughProxy:
    """The server dials out, and the proxy pairs it with a client."""

    def __init__(self, host: Host, settings: ServerSettings) -> None:
        self._host = host
        self._settings = settings
        self._proxy = Address(settings.host or LOOPBACK, settings.port)

    async def open(self, nursery: trio.Nursery) -> None:
        pass

    async def next_client(self, counter: int, last_failure: str | None) -> Arrival:
        said = None
        while True:
            try:
                with trio.fail_after(self._settings.silence_s):
                    connection = await self._host.connect(self._proxy)
                try:
                    return await self._be_paired(connection)
                except BaseException:
                    connection.close()
                    raise
            except (OSError, ProtocolError, trio.TooSlowError) as error:
                problem = f"no client from the proxy at {self._proxy}: {reason(error) or 'silent'}"
            if problem != said:
                self._host.log(Disconnected(said := problem))
            await trio.sleep(self._settings.heartbeat_s / 2)

    async def _be_paired(self, connection: Connection) -> Arrival:
        connection.keep_alive(*_PROXY_KEEPALIVE_S)
        await connection.send(handshake.encode(handshake.Greeting("server", self._settings.key)))
        code = await receive_exactly(connection, 4)
        if code != handshake.ACCEPTED:
            problems = {
                handshake.DUPLICATE_KEY: "another server there has this key",
                handshake.WRONG_KEY: "none asked for this key",
            }
            raise ProtocolError(problems.get(code, "what listens there is not a proxy"))
        return Arrival(connection, (await receive_greeting(connection)).limit_s)
