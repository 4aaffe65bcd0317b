"""Serving sessions through one device's server, for as long as that server is of use."""

import math
from functools import partial

import trio

from rpcstack.events import SessionBegan
from rpcstack.gateway.device_server import DeviceServer
from rpcstack.gateway.ladder import Ladder
from rpcstack.gateway.relay import Relay
from rpcstack.gateway.status import Status
from rpcstack.gateway.uploads import Uploads
from rpcstack.host import Host
from rpcstack.host.board import BoardError
from rpcstack.protocol.endings import Ending, Expired, Lost
from rpcstack.server.acceptor import AdmittedClient
from rpcstack.server.backoff import longer_backoff
from rpcstack.server.registration import Registration
from rpcstack.server.session import describe_failure
from rpcstack.server.settings import ServerSettings
from rpcstack.server.watchdog import Watchdog
from rpcstack.tasks import background

_HEARTBEATS_FOR_HEALTH = 15
_WORKER_GONE = Lost("the job's process has crashed or exited")
_DEVICE_GONE = Lost("the gateway has stopped, or has lost the device or its server")


class ServingLoop:
    """Offers the device, relays one session under the watchdog, and has it cleared up."""

    def __init__(
        self,
        host: Host,
        settings: ServerSettings,
        registration: Registration,
        status: Status,
        ladder: Ladder,
        farewells: trio.Nursery,
    ) -> None:
        self._host = host
        self._settings = settings
        self._registration = registration
        self._status = status
        self._ladder = ladder
        self._farewells = farewells  # Which outlasts a server, as a client that is told must.

    async def next_client(self, server: DeviceServer) -> AdmittedClient:
        while True:
            await self._await_health(server)
            self._status.note_ready()
            self._ladder.note_ready()
            if admitted := await self._offer(server):
                return admitted

    async def serve(self, server: DeviceServer, admitted: AdmittedClient) -> None:
        limit_s, client = admitted.begin(self._settings), admitted.connection
        shown_s = limit_s if limit_s < math.inf else None
        self._host.log(
            SessionBegan(self._status.sessions, str(client.peer), shown_s), self._settings.name
        )
        relay, failure = Relay(client, Uploads(server.encoding, server.is_cut_short)), None
        try:
            ending: Ending | None = _DEVICE_GONE
            try:
                ending = await self._watch(server, relay, admitted, limit_s)
            finally:
                self._farewells.start_soon(relay.dismiss_client, ending, server.encoding)
                if ending or relay.is_job_running:
                    failure = describe_failure(ending)
                    self._status.note_failed_session(ending)
                self._status.sessions += 1
            # A server that is about to report its own timeout must find its client there.
            if not relay.is_job_running:
                relay.leave_server()
            if not failure and relay.has_worked:
                self._ladder.note_good_job()
            await server.clear_up(is_orderly=not failure)
        except BoardError as error:
            raise type(error)(f"{failure}; then {error}") if failure else error from None
        finally:
            relay.leave_server()

    async def _offer(self, server: DeviceServer) -> AdmittedClient | None:
        """None means that the device has become unhealthy meanwhile."""

        async def notice_ill_health() -> None:
            while True:
                await trio.sleep(_HEARTBEATS_FOR_HEALTH * self._settings.heartbeat_s)
                if await server.commands.check_health():
                    offering.cancel()

        status, admitted = self._status, None
        try:
            with trio.CancelScope() as offering:
                async with background(server.watch_while_idle, notice_ill_health):
                    admitted = await self._registration.next_client(status.sessions, status.info)
                return admitted
        except BaseException:
            self._take_back(admitted)
            raise
        self._take_back(admitted)
        return None

    def _take_back(self, admitted: AdmittedClient | None) -> None:
        self._registration.withdraw()
        if admitted:
            admitted.connection.close()

    async def _watch(
        self, server: DeviceServer, relay: Relay, admitted: AdmittedClient, limit_s: float
    ) -> Ending | None:
        async def notice_worker_ending() -> None:
            await relay.has_replied.wait()
            self._ladder.reset()  # A kernel that fells it now says nothing of its health.
            await server.until_worker_is_gone(limit_s)
            relay.end(_WORKER_GONE)

        watchdog = Watchdog(self._settings, limit_s)
        run_relay = partial(relay.run, partial(server.open_session, limit_s))
        async with background(run_relay, notice_worker_ending):
            ending = await watchdog.watch(relay, admitted.connection)
        if ending == Expired() and await server.is_stalled():
            return Expired(starved=True)
        return ending

    async def _await_health(self, server: DeviceServer) -> None:
        """A hot or flat phone needs time, and no reboot."""
        backoff = 0
        while complaint := await server.commands.check_health():
            backoff = longer_backoff(backoff)
            self._status.note_out(complaint, "unhealthy", backoff * self._settings.heartbeat_s)
            await server.commands.clear_after_health()
            await trio.sleep(backoff * self._settings.heartbeat_s)
        await server.commands.clear_after_health()
