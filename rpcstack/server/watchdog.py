"""The watchdog: one deadline for each session."""

from typing import Protocol

import trio

from rpcstack.host import Connection
from rpcstack.protocol.endings import Ending, Expired
from rpcstack.server.settings import ServerSettings
from rpcstack.tasks import background


class WatchedJob(Protocol):
    """A job in this server, or one on a device behind a gateway."""

    async def wait(self) -> Ending | None: ...

    def waited_s(self) -> float: ...


class Watchdog:
    """Keeps the deadline of one session."""

    def __init__(self, settings: ServerSettings, limit_s: float) -> None:
        self._settings = settings
        self._began_at = trio.current_time()
        self._limit_s = limit_s
        self._deadline = self._began_at + limit_s
        self._client_left = False
        self.job_ended = False

    async def watch(self, job: WatchedJob, connection: Connection) -> Ending | None:
        """Wait until the job ends or must be ended, and return what its client should hear."""
        stalled_s = 0.0
        async with background(lambda: self._notice_client_leaving(connection)):
            while (now := trio.current_time()) < self._deadline:
                tick = min(self._deadline, now + self._settings.heartbeat_s / 2)
                with trio.move_on_at(tick):
                    ending = await job.wait()
                    self.job_ended = True
                    return ending
                # A late tick means that the device stood still, which is not the job's doing.
                stalled_s += trio.current_time() - tick
        if self._client_left:
            return None
        ran_s = trio.current_time() - self._began_at - job.waited_s() - stalled_s
        return Expired(starved=ran_s < self._limit_s / 2)

    async def _notice_client_leaving(self, connection: Connection) -> None:
        await connection.wait_closed()
        self._client_left = True
        # A job that is not stuck sees the close too, and ends by itself.
        self._deadline = min(self._deadline, trio.current_time() + self._settings.grace_s / 2)
