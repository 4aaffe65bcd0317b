"""The verbs of a scenario."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from random import Random
from typing import TypeVar

import trio
from msgspec import structs

from harness.checks.check import Check
from harness.drivers.capabilities import Grant
from harness.errors import Stuck, Unsupported, WrongUse
from harness.farm.attempt import Attempt
from harness.farm.injection import Injection
from harness.farm.policies import choose_policy
from harness.farm.running import RunningFarm
from harness.farm.tuning import Tuning, TuningPlan
from harness.farm.visit import Visit
from harness.faults.device import Reboot
from harness.faults.fault import Fault, vet
from harness.history import TableRow
from harness.history.description import Capability
from harness.history.events import Event, JobEnded, Logged
from harness.history.flags import Flags, Route
from harness.history.recorder import Recorder
from harness.kernels import Kernel
from harness.targets.fleet import Device
from harness.targets.interface import Layout, Profile, Target, Testbed
from harness.targets.observer import Observer
from rpcstack.server import Policy
from rpcstack.tasks import background
from rpcstack.tuner import Shape

E = TypeVar("E", bound=Event)
UNLIMITED = math.inf


class Farm:
    """The devices of one scenario. Whatever it does with them, all checks then judge."""

    def __init__(self, target: Target, seed: int = 0) -> None:
        self.target = target.description
        self.limits = self.target.limits
        self.seed = seed
        self.random = Random(f"{seed} scenario")
        self.extra_checks: list[Check] = []
        self.must_violate: list[str] = []
        self.figures: dict[str, float] = {}
        self.notes: list[str] = []
        self.row: TableRow | None = None
        self._target = target
        self._running: RunningFarm | None = None

    # Setting up

    def needs(self, *capabilities: Capability) -> None:
        """Skip the scenario on a target that lacks any of these."""
        self.target.require(*capabilities)

    async def start(
        self, *, ipv6: bool = False, route: Route = "tracker", tracker_flags: Flags = Flags()
    ) -> Testbed:
        """Start the tracker, if there is one. The first verb that needs it does so anyway.

        On another route than "tracker" there is none, and the target loses what it would give.
        """
        layout = Layout(ipv6, route, tracker_flags)
        if layout != Layout() and self._running:
            raise WrongUse("call farm.start before any other verb, or leave out its arguments")
        if ipv6:
            self.needs("ipv6")
        if route != "tracker" or tracker_flags:
            self.needs("flags", "processes")
        if route != "tracker":
            self.target = self.target.without_tracker()
        return (await self._started(layout)).testbed

    async def add_device(
        self,
        key: str | None = None,
        *,
        on_timeout: str | type[Policy] | None = None,
        profile: Profile = Profile(),
        flags: Flags = Flags(),
        wait: bool = True,
    ) -> Device:
        """Start a device, and unless told not to, wait until it serves."""
        self.needs("start")
        if flags:
            self.needs("flags", "local" if flags.are_only_times else "processes")
        if self._running and len(self._running.fleet.devices) == self.target.most_devices:
            raise Unsupported(
                f"{self.target.name} has only {self.target.most_devices} device(s); see "
                "server.devices"
            )
        policy = choose_policy(self.target, on_timeout)
        profile = structs.replace(profile, key=key or profile.key)
        return await (await self._started()).add_device(policy, profile, flags, wait)

    # Work

    async def start_tuning(
        self,
        kernels: Iterable[Kernel],
        *,
        key: str | None = None,
        limit_s: float | None = None,
        shape: Shape | None = None,
        jitter_s: float = 0,
        journal: bool = False,
    ) -> Tuning:
        """Tune in the background. By default there is one measurer for each device."""
        if shape or journal:
            self.needs("tuner")
        running = await self._started()
        key, limit_s = self._key(key), limit_s or self.limits.session_s
        shape = shape or Shape(measurers=max(1, len(running.fleet.under(key))))
        return running.start_tuning(TuningPlan(kernels, key, limit_s, shape, journal, jitter_s))

    async def tune(
        self, kernels: Iterable[Kernel], *, key: str | None = None, limit_s: float | None = None
    ) -> Tuning:
        return await (await self.start_tuning(kernels, key=key, limit_s=limit_s)).wait()

    async def attempt(
        self, kernel: Kernel, *, key: str | None = None, limit_s: float | None = None
    ) -> JobEnded:
        """Run one kernel once, and return what the client got."""
        async with self._visit(key, limit_s, None) as visit:
            return await visit.run(kernel)

    async def start_attempt(
        self, kernel: Kernel, *, key: str | None = None, limit_s: float | None = None
    ) -> Attempt:
        """Like `attempt`, but return as soon as the kernel runs."""
        running, limit_s = await self._started(), limit_s or self.limits.session_s
        return await running.start_attempt(kernel, self._key(key), limit_s)

    async def overlap_jobs(self, device: Device) -> bool:
        """Whether it is seen to run two jobs at once. If so, it is given two from now on."""
        return await (await self._started()).overlap_jobs(device)

    @property
    def long_limit_s(self) -> float:
        """Twice the usual limit, unless the system has one limit for all jobs."""
        return self.limits.session_s * (1 if self.target.has_one_limit else 2)

    @asynccontextmanager
    async def session(
        self, *, key: str | None = None, limit_s: float | None = None, grant: Grant | None = None
    ) -> AsyncIterator[Visit]:
        """One session, with no tuner and no retry."""
        self.needs("sessions")
        async with self._visit(key, limit_s, grant) as visit:
            yield visit

    async def take_grant(self, key: str | None = None) -> Grant:
        self.needs("tracker")
        return await (await self._started()).take_grant(self._key(key))

    # Faults

    async def inject(
        self,
        fault: Fault,
        device: Device | None = None,
        *,
        for_s: float | None = None,
        must_fire: bool = True,
    ) -> Injection:
        """Return once the fault has done its harm. It lasts `for_s`, or until it is healed.

        Turn `must_fire` off only if whether it fires is what the scenario measures.
        """
        vet(fault)
        self.needs(*fault.needs)
        return await (await self._started()).inject(fault, device, for_s, must_fire)

    @asynccontextmanager
    async def during(self, fault: Fault, device: Device | None = None) -> AsyncIterator[None]:
        injection = await self.inject(fault, device)
        yield
        await injection.heal()

    async def reboot(self, device: Device) -> Injection:
        """Return once it is down. It comes back by itself."""
        return await self.inject(Reboot(), device, for_s=device.boot_s)

    # Waiting

    async def expect_queue(
        self,
        *,
        total: int | None = None,
        free: int | None = None,
        pending: int | None = None,
        key: str | None = None,
        within_s: float | None = None,
        for_s: float = 0,
    ) -> None:
        """Wait for these figures. They must come, and last `for_s`, for "queue is true"."""
        self.needs("tracker")
        service, within_s = (await self._started()).service, within_s or self.limits.notice_s
        if not await service.await_queue(self._key(key), (total, free, pending), within_s, for_s):
            raise Stuck("the queue never read as expected")

    async def expect_registration(self, device: Device, *, within_s: float | None = None) -> None:
        """Wait until it would be given jobs. If it is not, "registers again" is violated."""
        service, began = (await self._started()).service, self.now
        is_serving = await service.await_serving(device, within_s or self.limits.recover_s)
        await service.record_return(device, is_serving, self.now - began)
        if not is_serving:
            raise Stuck(f"{device.name} did not register")

    async def expect_no_leak_from(self, work: Callable[[], Awaitable[object]]) -> None:
        """Do it once, and again for as long as descriptors grow. See "nothing leaks"."""
        self.needs("local")
        await (await self._started()).expect_no_leak_from(work)

    async def until_running(self, device: Device) -> int | None:
        """Wait until a kernel is running there, and return the number of its job."""
        return await (await self._started()).jobs.until_running(device)

    async def until(
        self, kind: type[E], matches: Callable[[E], bool], *, within_s: float | None = None
    ) -> E:
        """The first event of the history that matches, waiting for it if need be."""
        for event in self.recorder.events:
            if isinstance(event, kind) and matches(event):
                return event
        with trio.move_on_after(within_s := within_s or self.limits.recover_s):
            return await self.recorder.next(kind, matches)
        raise AssertionError(f"no matching {kind.__name__} within {within_s:g} s")

    async def until_logged(self, kind: type[object]) -> str:
        """The first line of this kind that the stack logs. See `rpcstack.events`."""
        self.needs("tuner")
        return str((await self.until(Logged, lambda line: isinstance(line.entry, kind))).entry)

    @property
    def now(self) -> float:
        return self.recorder.now()

    # Judging

    def expect_violations(self, *checks: str) -> None:
        """For a negative control: it passes only if exactly these checks are violated."""
        self.must_violate += checks

    def answer_for(
        self, fault: str, job: JobEnded | None = None, *, is_frozen: bool = False
    ) -> None:
        """Fill this row of the report's table with what became of the job, or else of the batch."""
        self.row = TableRow(fault, job.job if job else None, is_frozen)

    def add_check(self, check: Check) -> None:
        if not isinstance(check, Check):
            raise WrongUse('add_check takes a generator that is decorated with @check("its name")')
        self.extra_checks.append(check)

    # For the runner

    def run(self, main: Callable[[], Awaitable[None]]) -> None:
        self._target.run(main, self.seed)

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        self.recorder = Recorder()
        async with background() as self._nursery:
            yield

    async def heal(self) -> None:
        if self._running:
            await self._running.heal()

    async def _started(self, layout: Layout = Layout()) -> RunningFarm:
        if not self._running:
            running: RunningFarm = await self._nursery.start(self._keep_running, layout)
            self._running = running
            await running.start()
        return self._running

    async def _keep_running(
        self, layout: Layout, task_status: trio.TaskStatus[RunningFarm]
    ) -> None:
        observer, random = Observer(self.recorder), Random(f"{self.seed} farm")
        async with (
            self._target.open_testbed(observer, self.seed, layout) as testbed,
            background() as nursery,
        ):
            task_status.started(
                RunningFarm(
                    self.target, testbed, observer, self.recorder, nursery, random, layout.route
                )
            )
            await trio.sleep_forever()

    @asynccontextmanager
    async def _visit(
        self, key: str | None, limit_s: float | None, grant: Grant | None
    ) -> AsyncIterator[Visit]:
        running, limit_s = await self._started(), limit_s or self.limits.session_s
        async with running.visit(self._key(key), limit_s, grant) as visit:
            yield visit

    def _key(self, key: str | None) -> str:
        keys = self._running.fleet.keys if self._running else []
        if not key and not keys:
            raise WrongUse("this scenario has no device yet; call farm.add_device, or name a key")
        return key or keys[0]
