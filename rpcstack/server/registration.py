"""The source through a tracker: stay registered, and keep one fresh match key on offer."""

import ipaddress
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial

import trio
from msgspec import structs

from rpcstack.client import TrackerClient, TrackerLost
from rpcstack.events import AnyEvent, Disconnected, GrantExpired, Registered
from rpcstack.host import Host
from rpcstack.protocol.tracker import ServerInfo
from rpcstack.server.acceptor import Acceptor, AdmittedClient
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
        status: ServerInfo,
        on_listed: Callable[[tuple[str | None, int]], Awaitable[None]],
    ) -> None:
        assert settings.tracker
        self._on_listed = on_listed
        self._host = host
        self._settings = settings
        self._tracker = settings.tracker
        self._status = status
        self._acceptor = Acceptor(host, settings)
        self._counter = 0
        self._is_withdrawn = False
        self._changed = trio.Event()

    async def open(self, nursery: trio.Nursery) -> None:
        if self._settings.host:
            await self._acceptor.open(self._settings.host, nursery)
        nursery.start_soon(self._reconnect_for_ever, nursery)

    async def next_client(self, counter: int, status: ServerInfo) -> AdmittedClient:
        self._counter = counter
        self.report(status)
        return await self._acceptor.next_client()

    def report(self, status: ServerInfo) -> None:
        """Change what the tracker shows of this device."""
        self._status = status
        self._changed.set()

    def withdraw(self) -> None:
        """Take back the offer that a cancelled `next_client` has left with the tracker."""
        self._is_withdrawn |= self._acceptor.match_key is not None
        self._acceptor.turn_away()
        self._changed.set()

    async def _reconnect_for_ever(self, nursery: trio.Nursery) -> None:
        said = None
        while True:
            try:
                tracker = await TrackerClient.connect(
                    self._host, self._tracker, self._settings.silence_s
                )
                with closing(tracker):
                    addr = await self._listen(tracker.connection.local.host, nursery)
                    await self._on_listed(addr)
                    await tracker.update_info(info := self._info(addr))
                    self._log(Registered(str(self._tracker), self._settings.key))
                    said = None
                    async with background(partial(_notice_close, tracker)):
                        await self._keep_offering(tracker, addr, info)
                continue  # The protocol withdraws an offer only with its connection.
            except TrackerLost as error:
                if str(error) != said:
                    self._log(Disconnected(said := str(error)))
            await trio.sleep(self._settings.heartbeat_s / 2)

    async def _listen(self, facing_tracker: str, nursery: trio.Nursery) -> tuple[str | None, int]:
        """Return the address to advertise. None is the one that the tracker sees."""
        # A device may be given another address during the night.
        name, port = await self._acceptor.open(facing_tracker, nursery)
        is_obvious = name == facing_tracker or ipaddress.ip_address(name).is_unspecified
        return self._settings.custom_addr or (None if is_obvious else name), port

    def _info(self, addr: tuple[str | None, int]) -> ServerInfo:
        settings, failure = self._settings, self._status.last_failure
        info = structs.replace(self._status, last_failure=failure and failure[:_FAILURE_CHARACTERS])
        if settings.name:  # A stock tracker would show no state.
            info = structs.replace(info, state="idle" if self._acceptor.is_vacant else "busy")
        key = f"server:{settings.key}"
        return structs.replace(info, key=key, addr=addr, heartbeat_s=settings.heartbeat_s)

    def _log(self, event: AnyEvent) -> None:
        self._host.log(event, self._settings.name)

    async def _keep_offering(
        self, tracker: TrackerClient, addr: tuple[str | None, int], told: ServerInfo
    ) -> None:
        """Return once the offer has been withdrawn."""
        acceptor, key = self._acceptor, self._settings.key
        # An offer made on an earlier connection may have been granted, or lost with it.
        misses = _POLLS_FOR_A_GRANT
        self._is_withdrawn = False
        while not self._is_withdrawn:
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
                    self._log(GrantExpired(misses * self._settings.heartbeat_s))


async def _notice_close(tracker: TrackerClient) -> None:
    await tracker.connection.wait_closed()
    raise TrackerLost(f"no tracker at {tracker.address}: it closed the connection")
