"""A farm's life: putting its parts together, starting it, and healing it at the end."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from random import Random

import trio
from msgspec import structs

from harness.drivers.async_driver import Session
from harness.drivers.capabilities import Grant
from harness.drivers.choosing import make_driver
from harness.drivers.errors import JobError
from harness.errors import Stuck, WrongUse
from harness.farm.attempt import Attempt
from harness.farm.healing import Healing
from harness.farm.injection import Injection
from harness.farm.jobs import JobWatcher
from harness.farm.policies import PolicyChoice
from harness.farm.resources import ResourceWatcher
from harness.farm.scene import FarmScene
from harness.farm.service import ServiceWatcher
from harness.farm.starting import Starter
from harness.farm.tuning import Tuning, TuningPlan
from harness.farm.visit import Visit
from harness.farm.waits import Waits
from harness.faults.board import Wedge
from harness.faults.device import Reboot
from harness.faults.fault import Fault
from harness.history.description import Description
from harness.history.events import TRACKER, ResourceCount
from harness.history.flags import Flags, Route
from harness.history.recorder import Recorder
from harness.kernels import Kernel
from harness.targets.fleet import Device, Fleet
from harness.targets.interface import Profile, Testbed
from harness.targets.observer import Observer


class RunningFarm:
    """Owns the parts of a started farm, and gives each what it uses. No part sees this object."""

    def __init__(
        self,
        target: Description,
        testbed: Testbed,
        observer: Observer,
        recorder: Recorder,
        nursery: trio.Nursery,
        random: Random,
        route: Route,
    ) -> None:
        self.testbed = testbed
        self.fleet = Fleet(recorder, meets_strangers="start" not in target.capabilities)
        self._driver = driver = make_driver(
            target, testbed, route, self.fleet, recorder, observer, nursery
        )
        self._waits = waits = Waits(target.limits, recorder)
        self.jobs = JobWatcher(target, testbed.beat_path, waits, recorder, nursery)
        self.service = ServiceWatcher(target, driver, waits, recorder, observer)
        self._target = target
        self._recorder = recorder
        self._nursery = nursery
        self._random = random
        self._resources = ResourceWatcher(testbed.machines, waits, recorder, observer)
        self._starter = Starter(target, testbed, driver, observer)
        self._healing = Healing(target, driver, self._new_tuning, self.service, waits, recorder)
        self._tracker_at_rest: ResourceCount | None = None
        self._injections: list[Injection] = []
        self._tunings: list[Tuning] = []
        self._attempts: list[Attempt] = []
        self._keys_in_use: dict[str, None] = {}

    async def start(self) -> None:
        capabilities = self._target.capabilities
        if "start" in capabilities:
            if "tracker" in capabilities:
                await self._starter.boot_tracker()
                self._tracker_at_rest = await self._driver.tracker.count_resources()
            if not self._target.is_simulated:
                self._nursery.start_soon(self._resources.follow_usage)
        if "tracker" in capabilities:
            self._nursery.start_soon(self._driver.tracker.follow_queues)

    async def add_device(
        self, policy: PolicyChoice, profile: Profile, flags: Flags, wait: bool
    ) -> Device:
        device = await self._starter.boot_device(self.fleet, policy, profile, flags)
        if not wait:  # What it holds at rest must still be noted.
            self._nursery.start_soon(self.service.await_serving, device, math.inf)
        elif not await self.service.await_serving(device, self._target.limits.start_s):
            raise await self._starter.failure_of(device)
        return device

    def start_tuning(self, plan: TuningPlan) -> Tuning:
        plan = plan._replace(limit_s=self._driver.limit_as_sent(plan.limit_s or math.inf))
        self._keys_in_use[plan.key] = None
        self._tunings.append(tuning := self._new_tuning(plan))
        self._nursery.start_soon(tuning.run, self._driver)
        return tuning

    async def start_attempt(self, kernel: Kernel, key: str, limit_s: float) -> Attempt:
        attempt = Attempt(kernel)
        await self._nursery.start(attempt.run, self.visit(key, limit_s, None), self.jobs)
        self._attempts.append(attempt)
        return attempt

    async def overlap_jobs(self, device: Device) -> bool:
        if can_overlap := await self._driver.overlap_jobs(device):
            await self.service.note_rest(device)  # It may have started another worker.
        return can_overlap

    @asynccontextmanager
    async def visit(self, key: str, limit_s: float, grant: Grant | None) -> AsyncIterator[Visit]:
        self._keys_in_use[key] = None
        sent_s = self._driver.limit_as_sent(limit_s)
        async with self._waits.bounded("no session could be opened", self._target.limits.recover_s):
            try:
                session = await self._driver.open_session(key, sent_s, grant)
            except JobError as error:
                raise self._waits.stuck(
                    f"the tracker granted a device that gave no session: {error}"
                ) from None
        with self._new_visit(session) as visit:
            yield visit

    async def take_grant(self, key: str) -> Grant:
        async with self._waits.bounded("no device was granted", self._target.limits.recover_s):
            return await self._driver.tracker.take_grant(key)

    async def inject(
        self, fault: Fault, device: Device | None, for_s: float | None, must_fire: bool = True
    ) -> Injection:
        self._target.require(*fault.needs)
        make_scene = partial(
            FarmScene,
            limits=self._target.limits,
            random=self._random,
            driver=self._driver,
            resources=self._resources,
            recorder=self._recorder,
            reboot=self._reboot_soon,
        )
        injection = Injection(fault, device, for_s, must_fire)
        await self._nursery.start(injection.run, make_scene, self._waits, self._recorder)
        self._injections.append(injection)
        return injection

    async def heal(self) -> None:
        strange = [key for key in self._keys_in_use if key not in self.fleet.keys]
        if strange and "start" in self._target.capabilities:
            raise WrongUse(f"the scenario added no device under the key {strange[0]!r}")
        unfinished: list[Tuning | Attempt] = [*self._tunings, *self._attempts]
        for work in unfinished:  # Its kernels may still bring faults about.
            await self._stop_faults()
            with suppress(Stuck):
                await work.wait()
        await self._stop_faults()
        await self.jobs.conclude()
        for key in self.fleet.keys:
            await self._healing.prove(key, self.fleet.under(key))
        await self.jobs.conclude()
        self.jobs.give_up()
        await self._count_leftovers(
            lambda key: self._healing.use(key, self.fleet.under(key)), "after healing"
        )
        self._resources.sample_usage()

    async def _stop_faults(self) -> None:
        while self._injections:
            await self._injections.pop().heal()

    async def expect_no_leak_from(self, work: Callable[[], Awaitable[object]]) -> None:
        async def use(key: str = "") -> bool:
            await work()
            await self.service.await_offers(self.fleet.devices)
            return True

        await use()
        await self._count_leftovers(use, "after the same trouble again and again")

    async def _count_leftovers(self, use: Callable[[str], Awaitable[bool]], when: str) -> None:
        """`use` takes a device key."""
        devices, expect_no_leak = self.fleet.devices, self._resources.expect_no_leak
        for device in devices:
            if device.at_rest:
                await expect_no_leak(device.name, device.at_rest, partial(use, device.key), when)
        if at_rest := self._tracker_at_rest:
            # One more connection for each device.
            at_rest = structs.replace(at_rest, descriptors=at_rest.descriptors + len(devices))
            key = devices[0].key if devices else ""
            await expect_no_leak(TRACKER, at_rest, partial(use, key), when)

    def _new_visit(self, session: Session) -> Visit:
        hang_s = self._target.limits.hang_s
        return Visit(session, self._recorder, self.jobs, self._harm_soon, hang_s)

    def _new_tuning(self, plan: TuningPlan) -> Tuning:
        return Tuning(plan, self._new_visit, self._waits, self._recorder, self._random)

    def _harm_soon(self, device: Device, kernel: Kernel) -> None:
        if kernel.wedges:
            self._nursery.start_soon(self.inject, Wedge(), device, 0)
        else:
            self._reboot_soon(device)

    def _reboot_soon(self, device: Device) -> None:
        self._nursery.start_soon(self.inject, Reboot(), device, device.boot_s)
