"""Seeing whether a job runs, and whether it is still alive once its client has gone.

It is the same for every driver, and takes no driver's word.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import trio

from harness.drivers.async_driver import HeldSession, Session, Stage
from harness.history.events import JobSeen
from harness.kernels import Kernel, interpreter
from harness.kernels.beats import Sighting, sight
from harness.kernels.process_table import find_far_away, sight_here
from harness.targets.fleet import Device


@dataclass(eq=False)
class _FollowedJob:
    """A job whose client has gone."""

    job: int
    device: Device
    deadline: float  # On trio's clock.
    last: Sighting | None = None
    is_dead: trio.Event = field(default_factory=trio.Event)


class JobWatcher:
    """Looks at a job directly if it is on this machine, and else asks a later session about it."""

    def __init__(
        self, stage: Stage, beat_path: Callable[[int], str], nursery: trio.Nursery
    ) -> None:
        target, self._recorder, _, self._waits, *_ = stage
        self.beat_path = beat_path
        self._is_local = "local" in target.capabilities
        # A job belongs to its session. Without one, a queue may start it late, or a second time.
        self._may_run_again = not target.has_sessions
        self._limits = target.limits
        self._nursery = nursery
        self._followed: dict[_FollowedJob, None] = {}
        self._dead: list[_FollowedJob] = []
        self._concluded_at = -math.inf
        self._unasked: list[_FollowedJob] = []  # Their beat files are still on a remote device.

    def cares_about(self, kernel: Kernel) -> bool:
        """On a remote device, the last good job's beat file could never be removed."""
        return self._is_local or any(step.operation != "compute" for step in kernel.steps)

    async def until_running(self, device: Device) -> int | None:
        async def is_running() -> bool:
            job = device.running_job
            return bool(job and (not self._is_local or (await device.machine.sight(job)).alive))

        async with self._waits.bounded(f"no job ran on {device.name}", self._limits.recover_s):
            await self._waits.poll(is_running, bool, math.inf)
        if not self._is_local:  # It cannot be seen from here, so give the call time to arrive.
            await trio.sleep(self._limits.slack_s / 2)
        return device.running_job

    def let_go(self, job: int) -> None:
        """End its step `hold`, now or when it comes to that."""
        Path(self.beat_path(job) + interpreter.LET_GO).touch()

    def has_survivor(self, device: Device) -> bool:
        return any(one.device is device and one.last and one.last.alive for one in self._followed)

    def follow(self, job: int, device: Device, deadline: float) -> None:
        followed = _FollowedJob(job, device, deadline)
        if not self._is_local:
            self._unasked.append(followed)
        self._start_following(followed)

    async def ask_through(self, session: Session) -> None:
        """Look at the earlier jobs of a remote device. The session must have loaded a kernel."""
        earlier = [one for one in self._unasked if one.device is session.device]
        if not earlier:
            return
        assert isinstance(session, HeldSession), "only such a system has remote devices"
        find = partial(find_far_away, session.peek, await session.place())
        # The first look may meet its last moments, and it takes two more to see beats rise.
        for pauses in 0, 1, 1:
            if unsettled := [one for one in earlier if one in self._followed]:
                await trio.sleep(pauses * self._limits.slack_s / 4)
            for followed in unsettled:
                beat_file = await session.peek(self.beat_path(followed.job))
                self._note(followed, await sight(beat_file, find))
        for followed in earlier:
            self._followed.pop(followed, None)
            await session.erase(self.beat_path(followed.job))
            self._unasked = [one for one in self._unasked if one is not followed]

    async def conclude(self) -> None:
        """Wait until each job in sight is dead, or has been seen alive past any excuse."""
        dead, self._dead = self._dead, []
        for one in dead:  # Beats that have risen since overrule the process table.
            if (seen := await self._look(one)) and one.last and seen.beats > one.last.beats:
                self._start_following(one)
            else:
                self._dead.append(one)
        in_sight = [one for one in tuple(self._followed) if await self._look(one)]
        latest = max(trio.current_time(), *(one.deadline for one in in_sight), 0)
        with trio.move_on_at(latest + self._limits.grace_s + self._limits.slack_s):
            for followed in in_sight:
                await followed.is_dead.wait()
        for followed in in_sight:
            if followed in self._followed and (seen := await self._look(followed)):
                self._note(followed, seen)
        self._concluded_at = trio.current_time()

    async def conclude_new(self) -> None:
        """If any job has come to be followed since the last conclusion, and may yet be late."""
        if any(one.deadline > self._concluded_at for one in self._followed):
            await self.conclude()

    def give_up(self) -> None:
        """Record the jobs that no later session could be asked about."""
        for followed in tuple(self._followed):
            if not followed.last:
                self._note(followed, Sighting(is_hidden=True))

    def _start_following(self, followed: _FollowedJob) -> None:
        followed.is_dead = trio.Event()
        self._followed[followed] = None
        self._nursery.start_soon(self._keep_looking, followed)

    async def _keep_looking(self, followed: _FollowedJob) -> None:
        slack_s = self._limits.slack_s
        pause_s = slack_s / 16
        while followed in self._followed and (seen := await self._look(followed)):
            self._note(followed, seen)
            if followed.is_dead.is_set():
                return
            with trio.move_on_after(pause_s):
                await followed.is_dead.wait()
            if not self._may_run_again:
                pause_s = min(pause_s * 1.5, slack_s)
            else:  # With no session to end with it, only a look tells how late a job died.
                pause_s = slack_s / (16 if seen.alive else 4)

    async def _look(self, followed: _FollowedJob) -> Sighting | None:
        """None if it is out of sight. A device that is called remote may be a container here."""
        if self._is_local:
            return await followed.device.machine.sight(followed.job)
        seen = await sight_here(self.beat_path(followed.job), is_below_us=False)
        return seen if seen.beats else None

    def _note(self, followed: _FollowedJob, seen: Sighting) -> None:
        self._recorder.add(JobSeen(self._recorder.now(), followed.job, *seen))
        before, followed.last = followed.last, seen
        is_counting = before and not before.alive and seen.beats > before.beats
        may_live = seen.alive or seen.is_hidden or is_counting
        if not may_live and trio.current_time() >= self._watched_until(followed, seen):
            self._followed.pop(followed, None)
            followed.is_dead.set()
            self._dead.append(followed)

    def _watched_until(self, followed: _FollowedJob, seen: Sighting) -> float:
        """Until when a job that is not running may yet start."""
        if self._may_run_again and not seen.returned:
            return followed.deadline + self._limits.grace_s
        return followed.deadline if self._is_local and not seen.beats else -math.inf
