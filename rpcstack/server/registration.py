"""The source through a tracker: stay registered, and keep one fresh match key on offer."""

import ipaddress
from contextlib import closing
from functools import partial

import trio

from rpcstack.client import TrackerClient, TrackerLost
from rpcstack.events import Disconnected, GrantExpired, Registered
from rpcstack.host import Host
from rpcstack.protocol.address import Address
from rpcstack.protocol.tracker import ServerInfo
from rpcstack.server.acceptor import Acceptor, AdmittedClient
from rpcstack.server.link import LauncherLink, Listed
from rpcstack.server.settings import ServerSettings
from rpcstack.tasks import background

# A key that has been missing from this many polls was granted to a client that is not coming.
_POLLS_FOR_A_GRANT = 4
_FAILURE_CHARACTERS = 300


class Registration:
    """Keeps a server listed with its tracker, and offers it whenever it is free."""

    def __init__(
        self,
        host: Host,
        settings: ServerSettings,
        tracker: Address,
        launcher: LauncherLink,
        restarts: int,
    ) -> None:
        self._launcher = launcher
        self._host = host
        self._settings = settings
        self._tracker = tracker
        self._restarts = restarts
        self._acceptor = Acceptor(host, settings)
        self._counter = 0
        self._last_failure: str | None = None
        self._changed = trio.Event()

    async def open(self, nursery: trio.Nursery) -> None:
        if self._settings.host:
            await self._acceptor.open(self._settings.host, nursery)
        nursery.start_soon(self._reconnect_for_ever, nursery)

    async def next_client(self, counter: int, last_failure: str | None) -> AdmittedClient:
        self._counter = counter
        self._last_failure = last_failure and last_failure[:_FAILURE_CHARACTERS]
        self._changed.set()
        return await self._acceptor.next_client()

    async def _reconnect_for_ever(self, nursery: trio.Nursery) -> None:
        said = None
        while True:
            try:
                tracker = await TrackerClient.connect(
                    self._host, self._tracker, self._settings.silence_s
                )
                with closing(tracker):
                    addr = await self._listen(tracker.connection.local.host, nursery)
                    await self._launcher.send(Listed(addr))
                    await tracker.update_info(info := self._info(addr))
                    self._host.log(Registered(str(self._tracker), self._settings.key))
                    said = None
                    async with background(partial(_notice_close, tracker)):
                        await self._keep_offering(tracker, addr, info)
            except TrackerLost as error:
                if str(error) != said:
                    self._host.log(Disconnected(said := str(error)))
            await trio.sleep(self._settings.heartbeat_s / 2)

    async def _listen(self, facing_tracker: str, nursery: trio.Nursery) -> tuple[str | None, int]:
        """Return the address to advertise. None is the one that the tracker sees."""
        # A device may be given another address during the night.
        name, port = await self._acceptor.open(facing_tracker, nursery)
        is_obvious = name == facing_tracker or ipaddress.ip_address(name).is_unspecified
        return self._settings.custom_addr or (None if is_obvious else name), port

    def _info(self, addr: tuple[str | None, int]) -> ServerInfo:
        key = f"server:{self._settings.key}"
        return ServerInfo(key, addr, self._settings.heartbeat_s, self._restarts, self._last_failure)

    async def _keep_offering(
        self, tracker: TrackerClient, addr: tuple[str | None, int], told: ServerInfo
    ) -> None:
        acceptor, key = self._acceptor, self._settings.key
        # An offer made on an earlier connection may have been granted, or lost with it.
        misses = _POLLS_FOR_A_GRANT
        while True:
            self._changed = trio.Event()
            if told != self._info(addr):
                await tracker.update_info(told := self._info(addr))
            if acceptor.is_vacant and (acceptor.match_key is None or misses >= _POLLS_FOR_A_GRANT):
                # The counter rides in the key, where a client can see it.
                acceptor.match_key = f"{key}:{self._counter}-{self._host.secret()}"
                misses = 0
                await tracker.put(key, addr[1], acceptor.match_key, addr[0])
            with trio.move_on_after(self._settings.heartbeat_s) as quiet:
                await self._changed.wait()
            if quiet.cancelled_caught:
                pending = await tracker.pending_keys()
                misses = 0 if acceptor.match_key in pending else misses + 1
                if acceptor.is_vacant and acceptor.match_key and misses == _POLLS_FOR_A_GRANT:
                    self._host.log(GrantExpired(misses * self._settings.heartbeat_s))


async def _notice_close(tracker: TrackerClient) -> None:
    await tracker.connection.wait_closed()
    raise TrackerLost(f"no tracker at {tracker.address}: it closed the connection")
