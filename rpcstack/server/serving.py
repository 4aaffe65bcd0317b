"""The server process: a loop that serves one session at a time."""

import itertools
import math
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import trio
from msgspec import structs

from rpcstack.events import SessionBegan, SessionFailed
from rpcstack.host import CannotStart, Host, Job, Stream
from rpcstack.protocol.endings import Expired, count_failure
from rpcstack.protocol.tracker import ServerInfo
from rpcstack.server import link
from rpcstack.server.acceptor import AdmittedClient
from rpcstack.server.client_sources import ClientSource, Direct, ThroughProxy
from rpcstack.server.policies import find_policy
from rpcstack.server.registration import Registration
from rpcstack.server.session import NewServingLoop, Session, describe_failure
from rpcstack.server.settings import ServerSettings
from rpcstack.server.watchdog import Watchdog
from rpcstack.tasks import background, together


async def serve(host: Host, settings: ServerSettings, to_launcher: Stream) -> None:
    """Serve until the policy ends the process, or the machine fails us."""
    launcher = link.LauncherLink(to_launcher)
    try:
        order = await launcher.receive()
        assert isinstance(order, link.Launch)
        await _Server(host, settings, launcher, order).run()
    except (CannotStart, OSError) as error:
        cannot_start, may_pass = isinstance(error, CannotStart), getattr(error, "may_pass", False)
        with suppress(OSError):
            await launcher.send(link.Failing(str(error), cannot_start, may_pass))
        await host.exit(1, run_hooks=False)


class _Server:
    """Serves one session after another, each under the watchdog."""

    def __init__(
        self, host: Host, settings: ServerSettings, launcher: link.LauncherLink, order: link.Launch
    ) -> None:
        self._host = host
        self._settings = settings
        self._launcher = launcher
        self._policy = find_policy(settings.on_timeout)()
        self._status = ServerInfo(
            restarts=order.restarts,
            last_failure=order.last_failure,
            instance=order.instance,
            boot=settings.boot,
            failures=order.failures,
        )

    async def run(self) -> None:
        async with background(self._show_life) as self._farewells:
            while True:
                with suppress(NewServingLoop):
                    await self._serving_loop()

    async def _show_life(self) -> None:
        while True:
            await self._launcher.send(link.Alive())
            await trio.sleep(self._settings.heartbeat_s)

    async def _serving_loop(self) -> None:
        source = self._choose_source()
        self._leaving, self._left = trio.Event(), trio.Event()
        async with together() as nursery:
            for counter in itertools.count():
                async with AsyncExitStack() as cleanup:
                    folder = await cleanup.enter_async_context(self._host.work_folder())
                    job = await self._prepare_job()
                    if not counter:  # A device that cannot run jobs never shows itself.
                        nursery.start_soon(self._keep_open, source)
                    admitted = await source.next_client(counter, self._status)
                    await self._serve(counter, admitted, job, folder, cleanup)
                if self._left.is_set():
                    raise NewServingLoop

    async def _serve(
        self,
        counter: int,
        admitted: AdmittedClient,
        job: Job,
        folder: Path,
        cleanup: AsyncExitStack,
    ) -> None:
        connection = admitted.connection
        watchdog = await self._arm(counter, admitted)
        await job.start(connection, folder)
        ending = await watchdog.watch(job, connection)
        session = Session(
            self._host,
            job,
            connection,
            self._settings.grace_s,
            self._farewells,
            leave_tracker=self._leave,
            clean_up=cleanup.aclose,
            ending=ending,
        )
        await self._conclude(counter, session, job, watchdog.job_ended)

    def _choose_source(self) -> ClientSource:
        host, settings = self._host, self._settings
        if settings.through_proxy:
            return ThroughProxy(host, settings)
        if settings.tracker:
            return Registration(
                host,
                settings,
                self._status,
                lambda addr: self._launcher.send(link.Listed(addr)),
            )
        return Direct(host, settings)

    async def _keep_open(self, source: ClientSource) -> None:
        async with background() as nursery:
            await source.open(nursery)
            await self._leaving.wait()
        self._left.set()

    async def _leave(self) -> None:
        self._leaving.set()
        await self._left.wait()

    async def _prepare_job(self) -> Job:
        with trio.move_on_after(self._settings.start_s):
            return await self._host.prepare_job(self._policy.isolated)
        raise TimeoutError("a worker hung while it was starting")

    async def _arm(self, counter: int, admitted: AdmittedClient) -> Watchdog:
        limit_s = admitted.begin(self._settings)
        watchdog = Watchdog(self._settings, limit_s)
        shown_s = limit_s if limit_s < math.inf else None
        # A job on a thread may starve our heartbeat, so then even "never" is worth saying.
        if shown_s or not self._policy.isolated:
            await self._launcher.send(link.SessionDue(shown_s))
        self._host.log(SessionBegan(counter, str(admitted.connection.peer), shown_s))
        return watchdog

    async def _conclude(self, counter: int, session: Session, job: Job, job_ended: bool) -> None:
        if session.ending or not job_ended:
            reason = describe_failure(session.ending)
            failures = count_failure(self._status.failures, session.ending)
            self._status = structs.replace(self._status, last_failure=reason, failures=failures)
            self._host.log(SessionFailed(counter, reason))
            await self._launcher.send(link.Counted(failures))
        if not job_ended:
            await self._launcher.send(link.SessionDue(0))
            await self._launcher.send(link.Failing(describe_failure(session.ending)))
            # Under a policy that says nothing, the client would blame its candidate.
            if session.ending == Expired(starved=True):
                await session.tell_client()
            await self._policy.terminate(session)
            await job.wait()
        await self._launcher.send(link.SessionOver())
        await session.tell_client()
