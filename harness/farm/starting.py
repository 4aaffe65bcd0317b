"""Starting the tracker and the devices. One that cannot start is wrong use, and no violation."""

import trio

from harness.drivers.async_driver import AsyncDriver
from harness.errors import WrongUse
from harness.farm.policies import PolicyChoice
from harness.history.description import Description
from harness.history.events import TRACKER
from harness.history.flags import Flags
from harness.targets.fleet import Device, Fleet
from harness.targets.interface import Profile, Testbed
from harness.targets.observer import Observer


class Starter:
    """Boots a testbed's machines for the first time."""

    def __init__(
        self, target: Description, testbed: Testbed, driver: AsyncDriver, observer: Observer
    ) -> None:
        self._target = target
        self._testbed = testbed
        self._driver = driver
        self._observer = observer

    async def boot_tracker(self) -> None:
        tracker, limits = self._driver.tracker, self._target.limits
        with trio.move_on_after(limits.start_s):
            await tracker.machine.boot()
            while not self._observer.ending(TRACKER):
                if await tracker.is_answering():
                    return
                await trio.sleep(limits.slack_s / 10)
        problem = self._observer.ending(TRACKER) or "did not answer within limits.start_s"
        raise WrongUse(f"the tracker command of {self._target.name} {problem}")

    async def boot_device(
        self, fleet: Fleet, policy: PolicyChoice, profile: Profile, flags: Flags
    ) -> Device:
        name = f"{profile.model}-{len(fleet.devices) + 1}"
        machine = await self._testbed.add_machine(name, policy.name, profile, flags)
        own_boot_s = profile.boot_s if self._target.is_simulated else None
        boot_s = own_boot_s or self._target.limits.boot_s
        fleet.add(
            device := Device(name, profile.key, machine.first_address, boot_s, machine, flags),
            *policy,
        )
        await machine.boot()
        return device

    async def failure_of(self, device: Device) -> WrongUse:
        """Why a new device does not serve."""
        name = self._target.name
        if ending := self._observer.ending(device.name):
            return WrongUse(f"the server command of {name} {ending}")
        if complaint := (await self._driver.diagnose(device)).complaint:
            return WrongUse(f"{name} did not serve within limits.start_s: {complaint}")
        problem = f"the server command of {name} did not register within limits.start_s"
        return WrongUse(problem + self._observer.saying(device.name))
