"""A Driver that blocks, as the farm sees it."""

import itertools
import math
from functools import partial
from random import Random

import trio

from harness.drivers.async_driver import AsyncDriver, Diagnosis, Grant, Session, Stage
from harness.drivers.blocking.access import DeviceAccess
from harness.drivers.blocking.layout import Caller, Recipe, lay_out
from harness.errors import Unsupported
from harness.targets.fleet import Device, DeviceKind
from harness.targets.machines import DeviceMachine, Profile
from harness.targets.process.testbed import ProcessTestbed


class BlockingAdapter(AsyncDriver):
    """Sends jobs to each device's caller in turn."""

    def __init__(
        self, stage: Stage, testbed: ProcessTestbed, recipe: Recipe, has_links: bool
    ) -> None:
        super().__init__(stage, testbed)
        self._keep = testbed.keep
        # A relay would turn a refusal into a reset, so only a scenario that needs one has it.
        dice = Random(stage.seed) if has_links else None
        self._lay_out = partial(lay_out, testbed, recipe, stage.target.limits.session_s, dice)
        self._callers: dict[str, Caller] = {}  # By device.
        self._access: dict[Device, DeviceAccess] = {}
        # Negative, so that no probe shares a beat file with a job.
        self._probe_paths = map(testbed.beat_path, itertools.count(-1, -1))

    async def add_machine(self, name: str, profile: Profile, kind: DeviceKind) -> DeviceMachine:
        self._callers[name] = await self._keep(self._lay_out(name))
        return self._callers[name].device

    def limit_as_sent(self, limit_s: float) -> float:
        if limit_s == math.inf:
            self._target.require("sessions")
        if "whole-number-timeouts" in self._target.traits:
            limit_s = math.ceil(limit_s)
        if self._target.has_one_limit and limit_s != self._target.limits.session_s:
            raise Unsupported(
                f"{self._target.name} has one limit for all jobs; use farm.long_limit_s"
            )
        return limit_s

    async def is_serving(self, device: Device) -> bool:
        return await self._of(device).is_serving()

    async def is_idle(self, device: Device) -> bool:
        await self._of(device).warm_up()
        return True

    def admit(self, device: Device, count: int) -> int:
        access = self._of(device)
        before, access.width = access.width, count
        return before

    async def diagnose(self, device: Device) -> Diagnosis:
        return Diagnosis(complaint=self._of(device).complaint)

    async def open_session(
        self, key: str, limit_s: float | None, grant: Grant | None = None
    ) -> Session:
        assert limit_s is not None
        pause_s, slack_s = 0.0, self._target.limits.slack_s
        while True:
            devices = self._stage.fleet.under(key)
            for one in sorted(map(self._of, devices), key=lambda one: one.asked_at):
                if session := await one.take(limit_s):
                    return session
            await trio.sleep(pause_s := min(pause_s + slack_s / 20, slack_s / 2))

    def _of(self, device: Device) -> DeviceAccess:
        if device not in self._access:
            caller, next_path = self._callers[device.name], self._probe_paths.__next__
            self._access[device] = DeviceAccess(
                self._stage, device, caller, next_path, self.testbed.observer
            )
        return self._access[device]
