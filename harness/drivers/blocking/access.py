"""Knowing when a device can be given a job.

After a start or a failure it gets probes, good jobs that no check judges, until one returns. So a
system has `recover_s` to mend itself.
"""

import math
from collections import deque
from collections.abc import Callable
from contextlib import closing, nullcontext, suppress

import trio

from harness.drivers.blocking.layout import Caller
from harness.drivers.blocking.session import CallerSession, connect
from harness.drivers.call import KernelCall, Measurement
from harness.drivers.errors import JobError
from harness.errors import WrongUse
from harness.history.description import Description
from harness.history.events import ResourceCount
from harness.kernels import BEAT_S
from harness.kernels.library import good, slow
from harness.kernels.process_table import sight_here
from harness.targets.fleet import Device
from harness.targets.observer import Observer
from rpcstack.tasks import background, together

_MOST_WARM_UPS = 16  # What still grows after these is a leak.
_JOBS_REMEMBERED = 16  # So that a probe costs no more at the end of a soak.
_TRIES_TO_OVERLAP = 3  # The first may only make it start a second worker.


class DeviceAccess:
    """Probes one device, and gives out its sessions one at a time."""

    def __init__(
        self,
        target: Description,
        device: Device,
        caller: Caller,
        next_probe_path: Callable[[], str],
        observer: Observer,
    ) -> None:
        self.asked_at = -math.inf
        self.complaint = "its caller does not answer"
        self._target = target
        self._device = device
        self._caller = caller
        self._next_probe_path = next_probe_path
        self._observer = observer
        self._has_served = False
        self._unreturned: deque[str] = deque(maxlen=_JOBS_REMEMBERED)  # Their beat files.
        self._turn = trio.Semaphore(1)  # For one job or probe at a time, until `overlap_jobs`.
        # The top processes of the device and its caller, for as long as their jobs return.
        self._proved_pids: tuple[int | None, int | None] | None = None
        self._server_pid = device.machine.top_pid  # That the caller was started for.

    async def take(self, limit_s: float) -> CallerSession | None:
        """A session, if the device is free and ready now."""
        if not self._turn.value:
            return None
        self._turn.acquire_nowait()
        session, self.asked_at = None, trio.current_time()
        try:
            if self._proved_pids == self._top_pids() or await self._probe():
                session = await self._connect(limit_s)
        finally:
            if session:
                session.on_close = lambda: self._release(session)
            else:
                self._release(None)
        return session

    async def is_serving(self) -> bool:
        async with self._turn:
            return await self._probe()

    async def warm_up(self) -> None:
        """Probe until that makes it hold no more, for a system may start workers as jobs come."""
        counts: list[ResourceCount] = []
        async with self._turn:
            for _ in range(_MOST_WARM_UPS):
                await trio.sleep(self._target.limits.slack_s / 5)  # To let go of the last probe.
                counts.append(self._device.machine.count_resources())
                has_settled = len(counts) > 2 and not counts[-1].exceeds(counts[-3])
                if has_settled or not await self._probe():
                    return

    async def overlap_jobs(self) -> bool:
        for _ in range(_TRIES_TO_OVERLAP):
            async with self._turn:
                overlaps = await self._probe() and await self._probe_twice_at_once()
            if overlaps:
                self._turn.release()
                return True
        return False

    async def _probe_twice_at_once(self) -> bool:
        limits, paths = self._target.limits, [self._next_probe_path() for _ in range(2)]
        program, overlaps = slow(limits.session_s / 3).program(limits.hang_s), False

        async def send(path: str) -> None:
            if session := await self._connect(limits.session_s):
                with closing(session), suppress(JobError):
                    await session.run(KernelCall(path, 0, 0, program))

        async def watch() -> None:
            nonlocal overlaps
            # The first is looked at again, in case it gave way to the second between two looks.
            while not overlaps:
                await trio.sleep(BEAT_S)
                looks = [await sight_here(path, is_below_us=True) for path in (*paths, paths[0])]
                overlaps = all(seen.alive for seen in looks)

        async with background(watch), together() as nursery:
            for path in paths:
                nursery.start_soon(send, path)
        return overlaps

    async def _probe(self) -> bool:
        limits, self._proved_pids = self._target.limits, None
        if self._caller.broker and (ending := self._observer.ending(self._caller.broker.name)):
            raise WrongUse(f"the broker of {self._target.name} {ending}")
        await self._renew_caller()
        if not (session := await self._connect(limits.session_s)):
            await self._look_after_caller()
            return False
        call = KernelCall(self._next_probe_path(), 0, 0, good.program(limits.hang_s))
        try:
            is_busy = await self._is_an_earlier_job_alive()
            with (
                closing(session),
                self._caller.device.starting_spares() if is_busy else nullcontext(),
            ):
                Measurement.from_reply(await session.run(call))
        except WrongUse as mistake:
            if self._has_served or not self._caller.has_server:
                raise
            self._complain(str(mistake))  # Its server may not be up yet.
            return False
        except JobError as error:
            outcome = error.failure.outcome
            is_broken = outcome == "error" and not self._has_served
            if is_broken or (self._is_waiting_useless and outcome != "timeout"):
                raise WrongUse(f"{self._target.name} cannot run a good job: {error}") from None
            self._complain(f"a good job failed: {error}")
            return False
        self._has_served, self._proved_pids = True, self._top_pids()
        self.complaint = "it runs a probe, but fails the next good job"
        self._observer.is_serving(self._device.name)
        for machine in filter(None, (self._caller.machine, self._caller.broker)):
            self._observer.is_serving(machine.name)
        return True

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
        stream = await connect(self._caller.socket, self._target.limits.slack_s)
        if not stream:
            return None
        return CallerSession(self._target, self._device, self._caller.machine, limit_s, stream)

    def _release(self, session: CallerSession | None) -> None:
        self._turn.release()
        if not (session and session.has_returned):
            self._proved_pids = None
            if session and session.call:
                self._unreturned.append(session.call.beat_path)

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
