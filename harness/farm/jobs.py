"""Seeing whether a job runs, and whether it is still alive once its client has gone.

It is the same for every driver, and takes no driver's word.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import trio

from harness.drivers.async_driver import Session
from harness.farm.waits import Waits
from harness.history.description import Description
from harness.history.events import JobSeen
from harness.history.recorder import Recorder
from harness.kernels import Kernel
from harness.kernels.beats import Sighting, sight
from harness.targets.fleet import Device


@dataclass(eq=False)
class _FollowedJob:
    """A job that has not been seen dead yet."""

    job: int
    device: Device
    deadline: float  # On trio's clock.
    is_dead: trio.Event = field(default_factory=trio.Event)


class JobWatcher:
    """Looks at a local job directly, and asks about a remote one in a later session."""

    def __init__(
        self,
        target: Description,
        beat_path: Callable[[int], str],
        waits: Waits,
        recorder: Recorder,
        nursery: trio.Nursery,
    ) -> None:
        self.beat_path = beat_path
        self._is_local = "local" in target.capabilities
        # A job belongs to its session. Without one, a queue may start it late, or a second time.
        self._may_run_again = "sessions" not in target.capabilities
        self._waits = waits
        self._limits = target.limits
        self._recorder = recorder
        self._nursery = nursery
        self._followed: dict[_FollowedJob, None] = {}
        self._unfinished: dict[_FollowedJob, int] = {}  # Dead before their end, with their beats.

    def cares_about(self, kernel: Kernel) -> bool:
        """On a remote device, the last good job's beat file could never be removed."""
        return self._is_local or any(step.operation != "compute" for step in kernel.steps)

    async def until_running(self, device: Device) -> int | None:
        async def is_running() -> bool:
            job = device.running_job
            return bool(job and (not self._is_local or (await device.machine.sight(job)).alive))

        async with self._waits.bounded(f"no kernel ran on {device.name}", self._limits.recover_s):
            await self._waits.poll(is_running, bool, math.inf)
        if not self._is_local:  # It cannot be seen from here, so give the call time to arrive.
            await trio.sleep(self._limits.slack_s / 2)
        return device.running_job

    def follow(self, job: int, device: Device, deadline: float) -> None:
        followed = _FollowedJob(job, device, deadline)
        self._followed[followed] = None
        if self._is_local:
            self._nursery.start_soon(self._keep_looking, followed)

    async def ask_through(self, session: Session) -> None:
        """Look at the earlier jobs of a remote device. The session must have loaded a kernel."""
        if self._is_local:
            return
        for followed in [one for one in self._followed if one.device is session.device]:
            path = self.beat_path(followed.job)
            self._note(followed, seen := await sight(session.peek, path))
            if seen.alive:  # It may have been in its last moments.
                await trio.sleep(self._limits.slack_s / 4)
                self._note(followed, await sight(session.peek, path))
            if followed not in self._followed:
                await session.erase(path)

    async def conclude(self) -> None:
        """Wait until each local job is dead, or has been seen alive past any excuse."""
        if not self._is_local:
            return
        for dead, beats in tuple(self._unfinished.items()):
            if (await dead.device.machine.sight(dead.job)).beats > beats:
                del self._unfinished[dead]
                self.follow(dead.job, dead.device, dead.deadline)
        latest = max(trio.current_time(), *(one.deadline for one in self._followed), 0)
        with trio.move_on_at(latest + self._limits.grace_s + self._limits.slack_s):
            for followed in tuple(self._followed):
                await followed.is_dead.wait()
        for followed in tuple(self._followed):
            self._note(followed, await followed.device.machine.sight(followed.job))

    async def _keep_looking(self, followed: _FollowedJob) -> None:
        pause_s = self._limits.slack_s / 16
        while followed in self._followed:
            self._note(followed, await followed.device.machine.sight(followed.job))
            with trio.move_on_after(pause_s):
                await followed.is_dead.wait()
            pause_s = min(pause_s * 1.5, self._limits.slack_s)

    def _note(self, followed: _FollowedJob, seen: Sighting) -> None:
        now = self._recorder.now()
        self._recorder.add(JobSeen(now, followed.job, seen.beats, seen.alive, seen.returned))
        if seen.alive or trio.current_time() < self._watched_until(followed, seen):
            return
        self._followed.pop(followed, None)
        followed.is_dead.set()
        if self._may_run_again and not seen.returned:
            self._unfinished[followed] = seen.beats

    def _watched_until(self, followed: _FollowedJob, seen: Sighting) -> float:
        """Until when a job that is not running may yet start."""
        if self._may_run_again and not seen.returned:
            return followed.deadline + self._limits.grace_s
        return followed.deadline if self._is_local and not seen.beats else -math.inf
