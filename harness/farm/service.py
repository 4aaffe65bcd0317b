"""Starting devices, waiting until they serve, and recording whether they did."""

from functools import partial

from harness.drivers.async_driver import AsyncDriver, Diagnosis, Stage
from harness.errors import WrongUse
from harness.history.events import ReturnAwaited
from harness.targets.fleet import Device, DeviceKind
from harness.targets.machines import Profile


class ServiceWatcher:
    """Asks the driver, again and again, whether a device would be given jobs."""

    def __init__(self, stage: Stage, driver: AsyncDriver) -> None:
        self._target, self._recorder, self._fleet, self._waits, *_ = stage
        self._driver = driver
        self._observer = driver.testbed.observer

    async def boot_device(self, profile: Profile, kind: DeviceKind) -> Device:
        name = self._driver.name_device(profile, len(self._fleet.devices) + 1)
        machine = await self._driver.add_machine(name, profile, kind)
        own_boot_s = profile.boot_s if self._target.is_simulated else None
        boot_s = own_boot_s or self._target.limits.boot_s
        device = Device(name, profile.key, machine.first_address, boot_s, machine, kind)
        self._fleet.add(device)
        for one in *machine.programs, machine:
            await one.boot()
        return device

    async def await_first_service(self, device: Device) -> None:
        """A device that cannot start is wrong use, and no violation."""
        if not await self.await_serving(device, self._target.limits.start_s):
            raise WrongUse(self._ending(device) or await self._driver.explain_silence(device))

    async def await_serving(self, device: Device, within_s: float) -> bool:
        """Whether it serves in time. The end of its server or of a program ends the wait."""
        look = partial(self._driver.is_serving, device)
        is_serving = await self._waits.poll(look, lambda yes: yes or self._ending(device), within_s)
        if is_serving and not device.at_rest and "local" in self._target.capabilities:
            await self.note_rest(device)
        return is_serving

    async def record_return(self, device: Device, returned: bool, waited_s: float) -> None:
        diagnosis = Diagnosis() if returned else await self._driver.diagnose(device)
        now = self._recorder.now()
        self._recorder.add(ReturnAwaited(now, device.name, returned, waited_s, *diagnosis))

    async def note_rest(self, device: Device) -> None:
        """What it holds at rest, to find leaks by."""
        look = partial(self._driver.is_idle, device)
        await self._waits.poll(look, bool, self._target.limits.slack_s)
        device.at_rest = device.machine.count_resources()
        for program in device.machine.programs:
            self._observer.is_serving(program.name)
        if not self._driver.logs_servers and (pid := device.server_pid()):
            self._observer.notice_server(device.name, pid)

    def _ending(self, device: Device) -> str | None:
        if ending := self._observer.ending(device.name):
            return f"the server command of {self._target.name} {ending}"
        for program in device.programs:
            if ending := self._observer.ending(program.name):
                role = program.name.removeprefix(f"{device.name} ")
                return f"the program {role} of {self._target.name} {ending}"
        return None
