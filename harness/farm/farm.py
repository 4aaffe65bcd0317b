"""The verbs of a scenario."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from random import Random
from typing import Any, TypeVar

import trio
from msgspec import structs

from harness.checks.check import Check
from harness.drivers.async_driver import AsyncDriver, Grant, Session, Stage, Tracker
from harness.errors import Stuck, Unsupported, WrongUse
from harness.farm.attempt import Attempt
from harness.farm.crowds import MOST_AT_ONCE, Crowds
from harness.farm.healing import Healing
from harness.farm.injection import Injection, Injector
from harness.farm.jobs import JobWatcher
from harness.farm.resources import ResourceWatcher
from harness.farm.sender import Sender
from harness.farm.service import ServiceWatcher
from harness.farm.target import Layout, Target
from harness.farm.tuning import Tuning, TuningPlan
from harness.farm.visit import Visit
from harness.faults.device import Reboot
from harness.faults.fault import Fault, vet
from harness.history import TableRow
from harness.history.description import Capability
from harness.history.events import Event, JobEnded, Logged
from harness.history.recorder import Recorder
from harness.kernels import Kernel
from harness.targets.fleet import Device, Fleet
from harness.targets.machines import Profile
from harness.targets.waits import Waits
from rpcstack.tasks import background

E = TypeVar("E", bound=Event)
UNLIMITED = math.inf


class Farm:
    """The devices of one scenario. Whatever it does with them, all checks then judge."""

    def __init__(self, system: Target, seed: int = 0) -> None:
        self.system = system
        self.target = system.description
        self.limits = self.target.limits
        self.seed = seed
        self.random = Random(f"{seed} scenario")
        self.extra_checks: list[Check] = []
        self.must_violate: list[str] = []
        self.figures: dict[str, float] = {}
        self.notes: list[str] = []
        self.row: TableRow | None = None
        self._driver: AsyncDriver | None = None
        self._work: list[Tuning | Attempt] = []
        self._keys_in_use: dict[str, None] = {}
        self._needs_links = False

    # Setting up

    def needs(self, *capabilities: Capability) -> None:
        """Skip the scenario on a target that lacks any of these."""
        self.target.require(*capabilities)
        self._needs_links |= "links" in capabilities

    async def start(
        self,
        *,
        limit_s: float | None = None,
        ipv6: bool = False,
        route: str | None = None,
        tracker_flags: Any = None,
    ) -> AsyncDriver:
        """Start what the devices share. The first verb that needs it does so anyway."""
        layout = Layout(ipv6, route, tracker_flags, self._needs_links)
        if not self._driver:
            self.target = self.system.describe(layout)
            if limit_s:  # Even a server that has one limit for all jobs can be started with this.
                self.limits = structs.replace(self.limits, session_s=math.ceil(limit_s))
                self.target = structs.replace(self.target, limits=self.limits)
            driver: AsyncDriver = await self._nursery.start(self._keep_open, layout)
            self._driver = driver
            await driver.start()
            if "start" in self.target.capabilities and not self.target.is_simulated:
                self._nursery.start_soon(self._resources.follow_usage)
        elif limit_s or ipv6 or route or tracker_flags:
            raise WrongUse("call farm.start before any other verb, or leave out its arguments")
        return self._driver

    async def allow_long_jobs(self) -> None:
        """Call it first. A server with one limit for all jobs is started with room for noise."""
        if self.target.has_one_limit:
            await self.start(limit_s=max(self.limits.session_s, 4 * self.limits.slack_s))

    async def add_device(
        self,
        key: str | None = None,
        *,
        on_timeout: str | type | None = None,
        profile: Profile = Profile(),
        flags: Any = None,
        wait: bool = True,
    ) -> Device:
        """Start a device, and unless told not to, wait until it serves."""
        self.needs("start")
        kind = self.system.choose_kind(on_timeout, flags)
        if len(self._fleet.devices) == (most := self.target.most_devices):
            raise Unsupported(f"{self.target.name} can run only {most}; raise its server.devices")
        await self.start()
        profile = structs.replace(profile, key=key or profile.key)
        device = await self._service.boot_device(profile, kind)
        if wait:
            await self._service.await_first_service(device)
        else:  # What it holds at rest must still be noted.
            self._nursery.start_soon(self._service.await_serving, device, math.inf)
        return device

    # Work

    async def start_tuning(
        self,
        kernels: Iterable[Kernel],
        *,
        key: str | None = None,
        limit_s: float | None = None,
        shape: Any = None,
        jitter_s: float = 0,
        journal: bool = False,
    ) -> Tuning:
        """Tune in the background. By default there is one measurer for each device."""
        if shape or journal:
            self.needs("tuner")
        driver, key = await self.start(), self._use_key(key)
        limit_s = driver.limit_as_sent(limit_s or self.limits.session_s)
        width = max(1, len(self._fleet.under(key)))
        plan = TuningPlan(kernels, key, limit_s, width, shape, journal, jitter_s)
        self._work.append(tuning := self._new_tuning(plan))
        self._nursery.start_soon(tuning.run, driver)
        return tuning

    async def tune(
        self, kernels: Iterable[Kernel], *, key: str | None = None, limit_s: float | None = None
    ) -> Tuning:
        return await (await self.start_tuning(kernels, key=key, limit_s=limit_s)).wait()

    async def attempt(
        self, kernel: Kernel, *, key: str | None = None, limit_s: float | None = None
    ) -> JobEnded:
        """Run one kernel once, and return what the client got."""
        await self.start()
        return await self._sender.attempt(kernel, self._use_key(key), limit_s)

    async def start_attempt(
        self, kernel: Kernel, *, key: str | None = None, limit_s: float | None = None
    ) -> Attempt:
        """Like `attempt`, but return as soon as the kernel runs."""
        await self.start()
        self._work.append(attempt := await self._sender.start(kernel, self._use_key(key), limit_s))
        await attempt.unless_over(self._jobs.until_running)
        return attempt

    async def start_crowd(
        self, device: Device, kernels: Sequence[Kernel], *, limit_s: float | None = None
    ) -> list[Attempt]:
        """Send them all at once, whether or not it has the workers."""
        self.needs("calls")
        attempts = await self._crowds.send(device, kernels, limit_s or self.limits.session_s)
        self._work += attempts
        return attempts

    async def find_capacity(self, device: Device, most: int = MOST_AT_ONCE) -> int:
        """How many jobs it is seen to run at once."""
        if "calls" not in self.target.capabilities:
            return 1
        capacity = await self._crowds.find_capacity(device, most)
        await self._service.note_rest(device)  # It may have started more workers.
        return capacity

    async def overlap_jobs(self, device: Device) -> bool:
        """Whether it is seen to run two jobs at once. If so, it is given two from now on."""
        if can_overlap := await self.find_capacity(device, 2) == 2:
            (await self.start()).admit(device, 2)
        return can_overlap

    @property
    def long_limit_s(self) -> float:
        """At least twice the usual limit, unless the system has one limit for all jobs."""
        usual_s = self.limits.session_s
        return usual_s if self.target.has_one_limit else 2 * max(usual_s, self.limits.slack_s)

    @asynccontextmanager
    async def session(
        self, *, key: str | None = None, limit_s: float | None = None, grant: Grant | None = None
    ) -> AsyncIterator[Visit]:
        """One session, with no tuner and no retry."""
        self.needs("sessions")
        await self.start()
        async with self._sender.visit(self._use_key(key), limit_s, grant) as visit:
            yield visit

    async def take_grant(self, key: str | None = None) -> Grant:
        tracker = await self._tracker()
        async with self._waits.bounded("no device was granted", self.limits.recover_s):
            return await tracker.take_grant(self._key(key))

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
        self.needs(*fault.all_needs)
        await self.start()
        return await self._injector.inject(fault, device, for_s, must_fire)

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
        tracker, within_s = await self._tracker(), within_s or self.limits.notice_s
        if not await tracker.await_queue(self._key(key), (total, free, pending), within_s, for_s):
            raise Stuck("the queue never read as expected")

    async def expect_registration(self, device: Device, *, within_s: float | None = None) -> None:
        """Wait until it would be given jobs. If it is not, a check will say so."""
        began = self.now
        is_serving = await self._service.await_serving(device, within_s or self.limits.recover_s)
        await self._service.record_return(device, is_serving, self.now - began)
        if not is_serving:
            raise Stuck(f"{device.name} did not come back")

    async def expect_capacity(self, device: Device, capacity: int) -> None:
        """It must come to run this many jobs at once, for "service returns"."""
        if "calls" in self.target.capabilities:
            await self._crowds.expect_capacity(device, capacity)

    async def expect_no_leak_from(self, work: Callable[[], Awaitable[object]]) -> None:
        """Do it once, and again for as long as descriptors grow. See "nothing leaks"."""
        self.needs("local")
        driver = await self.start()

        async def use(key: str = "") -> bool:
            await work()
            await driver.settle(self._fleet.devices)
            return True

        await use()
        await self._healing.count_leftovers("after the same trouble again and again", use)

    async def until_running(self, device: Device) -> int | None:
        """Wait until a kernel is running there, and return the number of its job."""
        return await self._jobs.until_running(device)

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
        """The first line of this kind that the tuner or its farm logs."""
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

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        self.recorder = Recorder()
        self._waits = Waits(self.limits, self.recorder)
        self._fleet = Fleet(self.recorder, meets_strangers="start" not in self.target.capabilities)
        async with background() as self._nursery:
            yield

    async def heal(self) -> None:
        if not self._driver:
            return
        strange = [key for key in self._keys_in_use if key not in self._fleet.keys]
        if strange and "start" in self.target.capabilities:
            raise WrongUse(f"the scenario added no device under the key {strange[0]!r}")
        for work in self._work:  # Its kernels may still bring faults about.
            await self._injector.heal_all()
            with suppress(Stuck):
                await work.wait()
        await self._injector.heal_all()
        if not self.target.has_sessions:  # A wait first would hide what the last failure spoilt.
            await self._healing.prove_service()
        await self._jobs.conclude()
        await self._healing.prove_service()
        await self._jobs.conclude()
        self._jobs.give_up()
        await self._healing.count_leftovers("after healing")
        await self._jobs.conclude_new()
        self._resources.sample_usage()

    async def _keep_open(self, layout: Layout, task_status: trio.TaskStatus[AsyncDriver]) -> None:
        """From here on the farm's tasks run inside the testbed, so they end before it does."""
        stage = Stage(self.target, self.recorder, self._fleet, self._waits, self.seed, self._probe)
        self._dice = Random(f"{self.seed} farm")
        async with self.system.open(stage, layout) as driver, background() as self._nursery:
            self._jobs = JobWatcher(stage, driver.testbed.beat_path, self._nursery)
            self._service = ServiceWatcher(stage, driver)
            self._resources = resources = ResourceWatcher(
                driver.testbed, self._waits, self.recorder
            )
            self._injector = Injector(stage, driver, resources, self._nursery, self._dice)
            self._sender = Sender(stage, driver, self._jobs, self._harm_soon, self._nursery)
            self._crowds = Crowds(stage, driver, self._sender)
            self._healing = Healing(
                stage, driver, self._new_tuning, self._sender, self._jobs, self._service, resources
            )
            task_status.started(driver)
            await trio.sleep_forever()

    async def _tracker(self) -> Tracker:
        self.needs("tracker")
        tracker = (await self.start()).tracker
        assert tracker
        return tracker

    async def _probe(self, session: Session) -> JobEnded:
        return await self._sender.probe(session)

    def _new_tuning(self, plan: TuningPlan) -> Tuning:
        return Tuning(plan, self._sender.record, self._waits, self.recorder, self._dice)

    def _harm_soon(self, device: Device, kernel: Kernel) -> None:
        if not kernel.wedges:
            self._injector.reboot_soon(device)
        elif wedge := self.system.wedge:
            self._nursery.start_soon(self._injector.inject, wedge, device, 0)
        else:
            raise Unsupported(f"{self.target.name} cannot be wedged")

    def _key(self, key: str | None) -> str:
        if not key and not self._fleet.keys:
            raise WrongUse("this scenario has no device yet; call farm.add_device, or name a key")
        return key or self._fleet.keys[0]

    def _use_key(self, key: str | None) -> str:
        self._keys_in_use[key := self._key(key)] = None
        return key
