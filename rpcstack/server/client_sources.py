"""The ways in which a server meets its next client."""

from typing import Protocol

import trio

from rpcstack.events import Disconnected
from rpcstack.host import Connection, Host
from rpcstack.host.network import reason, receive_exactly, receive_greeting
from rpcstack.protocol import handshake
from rpcstack.protocol.address import Address
from rpcstack.protocol.framing import ProtocolError
from rpcstack.protocol.tracker import ServerInfo
from rpcstack.server.acceptor import Acceptor, AdmittedClient
from rpcstack.server.settings import LOOPBACK, ServerSettings

_PROXY_KEEPALIVE_S = 4, 9


class ClientSource(Protocol):
    """Gives the serving loop its next client."""

    async def open(self, nursery: trio.Nursery) -> None:
        """Start. Cancelling the nursery stops it."""

    async def next_client(self, counter: int, status: ServerInfo) -> AdmittedClient: ...


class Direct:
    """Takes clients that know the address and the key, with no tracker."""

    def __init__(self, host: Host, settings: ServerSettings) -> None:
        self._acceptor = Acceptor(host, settings)

    async def open(self, nursery: trio.Nursery) -> None:
        await self._acceptor.open(LOOPBACK, nursery)

    async def next_client(self, counter: int, status: ServerInfo) -> AdmittedClient:
        return await self._acceptor.next_client()


class ThroughProxy:
    """The server dials out, and the proxy pairs it with a client."""

    def __init__(self, host: Host, settings: ServerSettings) -> None:
        self._host = host
        self._settings = settings
        self._proxy = Address(settings.host or LOOPBACK, settings.port)

    async def open(self, nursery: trio.Nursery) -> None:
        pass

    async def next_client(self, counter: int, status: ServerInfo) -> AdmittedClient:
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

    async def _be_paired(self, connection: Connection) -> AdmittedClient:
        connection.keep_alive(*_PROXY_KEEPALIVE_S)
        greeting = handshake.Greeting("server", self._settings.key, device=self._settings.name)
        await connection.send(handshake.encode(greeting))
        code = await receive_exactly(connection, 4)
        if code != handshake.ACCEPTED:
            problems = {
                handshake.DUPLICATE_KEY: "another server there has this key",
                handshake.WRONG_KEY: "none asked for this key",
            }
            raise ProtocolError(problems.get(code, "what listens there is not a proxy"))
        return AdmittedClient(connection, (await receive_greeting(connection)).limit_s)
