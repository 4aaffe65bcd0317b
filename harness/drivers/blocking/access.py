"""Knowing when a device can be given a job.

After a faulty job the next call goes at once. A device whose server is new, or that has failed a
good job, first gets probes, which are good jobs, until one returns. Each is judged like any call,
except those that it gets as it first starts.
"""

import math
import os
from collections import deque
from collections.abc import Callable
from contextlib import closing

import trio

from harness.drivers.async_driver import Stage
from harness.drivers.blocking.layout import Caller
from harness.drivers.blocking.session import CallerSession, Progress, connect
from harness.drivers.call import KernelCall, Measurement
from harness.drivers.errors import JobError
from harness.errors import WrongUse
from harness.history.events import ResourceCount
from harness.kernels.library import good
from harness.kernels.process_table import sight_here
from harness.targets.fleet import Device
from harness.targets.observer import Observer

_MOST_WARM_UPS = 16  # What still grows after these is a leak.
_JOBS_REMEMBERED = 16  # So that a call costs no more at the end of a soak.


class DeviceAccess:
    """Probes one device, and gives out its sessions."""

    def __init__(
        self,
        stage: Stage,
        device: Device,
        caller: Caller,
        next_probe_path: Callable[[], str],
        observer: Observer,
    ) -> None:
        self.asked_at = -math.inf
        self.complaint = "its caller does not answer"
        self.width = 1  # How many calls it may have at once.
        self._target = stage.target
        self._judged_probe = stage.probe
        self._device = device
        self._caller = caller
        self._next_probe_path = next_probe_path
        self._observer = observer
        self._has_served = self._is_warm = False
        self._unreturned: deque[str] = deque(maxlen=_JOBS_REMEMBERED)  # Their beat files.
        self._open: set[CallerSession] = set()
        self._progress = Progress()
        self._turn = trio.Lock()  # To open a session or to probe.
        # The top processes of the device and its caller, for as long as good jobs return.
        self._proved_pids: tuple[int | None, int | None] | None = None
        self._server_pid = device.machine.top_pid  # That the caller was started for.

    async def take(self, limit_s: float) -> CallerSession | None:
        """A session, if the device is free and ready now."""
        if self._turn.locked() or len(self._open) >= self.width:
            return None
        async with self._turn:
            self.asked_at = trio.current_time()
            # Beside other calls, a probe might rightly be turned away.
            if not (self._open or self._proved_pids == self._top_pids() or await self._probe()):
                return None
            if session := await self._connect(limit_s):
                self._open.add(session)
            else:
                self._proved_pids = None
            return session

    async def is_serving(self) -> bool:
        async with self._turn:
            await self._until_free()
            return await self._probe()

    async def warm_up(self) -> None:
        """Probe until that makes it hold no more, for a system may start workers as jobs come."""
        counts: list[ResourceCount] = []
        async with self._turn:
            await self._until_free()
            for _ in range(_MOST_WARM_UPS):
                await trio.sleep(self._target.limits.slack_s / 5)  # To let go of the last probe.
                counts.append(self._device.machine.count_resources())
                has_settled = len(counts) > 2 and not counts[-1].exceeds(counts[-3])
                if has_settled or not await self._probe():
                    break
            self._is_warm = True

    async def _until_free(self) -> None:
        while self._open:
            await trio.sleep(self._target.limits.slack_s / 20)

    async def _probe(self) -> bool:
        self._proved_pids = None
        if self._caller.broker and (ending := self._observer.ending(self._caller.broker.name)):
            raise WrongUse(f"the broker of {self._target.name} {ending}")
        await self._renew_caller()
        if not (session := await self._connect(self._target.limits.session_s)):
            await self._look_after_caller()
            return False
        if self._is_warm:
            ended = await self._judged_probe(session)
            complaint = "" if ended.outcome == "ok" else f"a good job failed: {ended.message}"
        else:
            complaint = await self._probe_unjudged(session)
        if complaint:
            self._complain(complaint)
            return False
        self._has_served, self._proved_pids = True, self._top_pids()
        self.complaint = "it runs a probe, but fails the next good job"
        self._observer.is_serving(self._device.name)
        for machine in filter(None, (self._caller.machine, self._caller.broker)):
            self._observer.is_serving(machine.name)
        return True

    async def _probe_unjudged(self, session: CallerSession) -> str:
        """Return what went wrong, if it may yet come right."""
        call = KernelCall(self._next_probe_path(), 0, 0, good.program(self._target.limits.hang_s))
        try:
            with closing(session):
                Measurement.from_reply(await session.run(call))
        except WrongUse as mistake:
            if self._has_served or not self._caller.has_server:
                raise
            return str(mistake)  # Its server may not be up yet.
        except JobError as error:
            outcome = error.failure.outcome
            is_broken = outcome == "error" and not self._has_served
            if is_broken or (self._is_waiting_useless and outcome != "timeout"):
                raise WrongUse(f"{self._target.name} cannot run a good job: {error}") from None
            return f"a good job failed: {error}"
        return ""

    async def _is_an_earlier_job_alive(self) -> bool:
        looks = [await sight_here(path, is_below_us=True) for path in self._unreturned]
        return any(len(seen.alive) > seen.daemons for seen in looks)

    @property
    def _is_waiting_useless(self) -> bool:
        """It has never worked, and there is no server that might still be starting."""
        return not (self._has_served or self._caller.has_server)

    async def _renew_caller(self) -> None:
        """A new server gets a new caller, since some clients are bound to the one that they met."""
        server_pid = self._device.machine.top_pid
        if self._caller.has_server and server_pid not in (None, self._server_pid):
            self._server_pid = server_pid
            await self._caller.machine.halt()

    async def _look_after_caller(self) -> None:
        ending = self._observer.ending(self._caller.machine.name)
        if ending and self._is_waiting_useless:
            raise WrongUse(f"the driver of {self._target.name} {ending}")
        if ending or self._has_served:
            self._complain(f"its caller {ending or 'does not answer'}")
        if self._caller.has_server:  # Then the caller is not under test.
            await self._caller.machine.boot()

    async def _connect(self, limit_s: float) -> CallerSession | None:
        is_busy = await self._is_an_earlier_job_alive()
        if not (stream := await connect(self._caller.socket, self._target.limits.slack_s)):
            return None
        session = CallerSession(
            self._target, self._device, self._caller, limit_s, stream, self._progress
        )
        session.may_need_a_spare, session.on_close = is_busy, lambda: self._release(session)
        return session

    def _release(self, session: CallerSession) -> None:
        self._open.discard(session)
        if session.call and not session.has_returned:
            self._unreturned.append(session.call.beat_path)
            if session.is_good or not os.path.exists(session.call.beat_path):
                self._proved_pids = None

    def _top_pids(self) -> tuple[int | None, int | None]:
        return self._device.machine.top_pid, self._caller.machine.top_pid

    def _complain(self, complaint: str) -> None:
        for program in self._device.programs:
            if ending := self._observer.ending(program.name):
                complaint = f"{program.name} {ending}"
        if complaint != self.complaint:
            self.complaint = complaint
            lane = self._target.words.batches
            self._observer.log(lane, f"{self._device.name} is not ready: {complaint}")
