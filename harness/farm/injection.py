"""Faults in progress."""

import math
from contextlib import suppress
from random import Random

import trio

from harness.drivers.async_driver import AsyncDriver, Stage
from harness.errors import Stuck
from harness.farm.resources import ResourceWatcher
from harness.faults.device import Reboot
from harness.faults.fault import Fault
from harness.faults.scene import Scene
from harness.history.events import FaultBegan, FaultEnded
from harness.targets.fleet import Device


class Injection:
    """One fault, from its harm to its healing."""

    def __init__(self) -> None:
        self.evidence: str | None = None  # That it fired, once it is healed.
        self.healing = trio.Event()
        self.healed = trio.Event()

    async def heal(self) -> None:
        """End the fault now, and return once it is undone."""
        self.healing.set()
        await self.wait()

    async def wait(self) -> None:
        await self.healed.wait()


class Injector:
    """Runs a scenario's faults, and records how each begins and ends."""

    def __init__(
        self,
        stage: Stage,
        driver: AsyncDriver,
        resources: ResourceWatcher,
        nursery: trio.Nursery,
        random: Random,
    ) -> None:
        self._stage = stage
        self._driver = driver
        self._resources = resources
        self._nursery = nursery
        self._random = random
        self._injections: list[Injection] = []

    async def inject(
        self, fault: Fault, device: Device | None, for_s: float | None, must_fire: bool = True
    ) -> Injection:
        """Return once the harm is done."""
        self._stage.target.require(*fault.all_needs)
        injection = Injection()
        await self._nursery.start(self._run, injection, fault, device, for_s, must_fire)
        self._injections.append(injection)
        return injection

    def reboot_soon(self, device: Device) -> None:
        self._nursery.start_soon(self.inject, Reboot(), device, device.boot_s)

    async def heal_all(self) -> None:
        while self._injections:
            await self._injections.pop().heal()

    async def _run(
        self,
        injection: Injection,
        fault: Fault,
        device: Device | None,
        for_s: float | None,
        must_fire: bool,
        task_status: trio.TaskStatus[None],
    ) -> None:
        target, recorder, _, waits, *_ = self._stage
        number, is_holding = next(recorder.numbers), False

        async def hold() -> None:
            nonlocal is_holding
            is_holding = True
            task_status.started()
            waits.excuse(for_s or 0)
            with trio.move_on_after(math.inf if for_s is None else for_s):
                await injection.healing.wait()

        subject = device.name if device else fault.subject or target.words.shared
        is_unreachable = fault.stops_clock or "links" in fault.needs
        effects = fault.disturbs_sessions, fault.stops_clock, must_fire, is_unreachable
        recorder.add(FaultBegan(recorder.now(), number, str(fault), subject, *effects))
        surroundings = target.limits, self._random, self._driver, recorder
        helpers = self.reboot_soon, self._resources.expect_nothing_left
        scene = Scene(number, device, hold, *surroundings, *helpers)
        with suppress(Stuck):  # It is in the history.
            await fault.strike(scene)
        injection.evidence = scene.evidence
        recorder.add(FaultEnded(recorder.now(), number, scene.evidence))
        waits.excuse(0)
        injection.healed.set()
        if not is_holding:
            task_status.started()
