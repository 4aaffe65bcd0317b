"""The gateway as a whole: one supervisor for each device of the file."""

import itertools
from collections.abc import AsyncIterable
from pathlib import Path

import trio
from msgspec import structs

from rpcstack.events import DevicesReloaded
from rpcstack.gateway.devices import Device
from rpcstack.gateway.supervisor import Supervisor
from rpcstack.host import Host
from rpcstack.server.settings import ServerSettings
from rpcstack.tasks import together


class Gateway:
    """Starts, changes and ends supervisors, which share nothing."""

    def __init__(self, host: Host, settings: ServerSettings, folder: Path) -> None:
        """`folder` is the device file's."""
        self._host = host
        self._settings = settings
        self._folder = folder
        self._supervisors: dict[str, Supervisor] = {}

    async def run(self, devices: list[Device], reloads: AsyncIterable[list[Device]] | None) -> None:
        async with together() as nursery:
            for device in devices:
                self._add(device, nursery, must_listen=True)
            if reloads:
                async for devices in reloads:
                    self._host.log(self._reload(devices, nursery))

    def _reload(self, devices: list[Device], nursery: trio.Nursery) -> DevicesReloaded:
        news, wanted = DevicesReloaded([], [], []), {device.name: device for device in devices}
        for name, supervisor in self._supervisors.items():
            if (device := wanted.pop(name, None)) != supervisor.device:
                (news.changed if device else news.removed).append(name)
                supervisor.change(device)
        for device in wanted.values():
            news.added.append(device.name)
            self._add(device, nursery, must_listen=False)
        return news

    def _add(self, device: Device, nursery: trio.Nursery, must_listen: bool) -> None:
        # Each looks from a port of its own, so that it keeps its address from run to run.
        first, end = self._settings.port, self._settings.port_end
        taken = {other.settings.port for other in self._supervisors.values()}
        port = next(port for port in itertools.count(first) if port not in taken)
        settings = structs.replace(self._settings, port=port if port < end else first)
        supervisor = Supervisor(self._host, settings, device, self._folder)
        self._supervisors[device.name] = supervisor
        leaving = [other for other in self._supervisors.values() if not other.device]

        async def supervise() -> None:
            for other in leaving:
                if not other.device and _may_be_renamed(other.last_device, device):
                    await other.has_settled.wait()
            await supervisor.run(must_listen=must_listen)
            supervisor.has_settled.set()
            del self._supervisors[device.name]

        nursery.start_soon(supervise)


def _may_be_renamed(old: Device, new: Device) -> bool:
    """Then the old one's session must meet neither the new one's `stop` nor its jobs."""
    is_same_machine = (old.ssh, old.adb) == (new.ssh, new.adb)
    is_same_server = (old.key, old.command) == (new.key, new.command)
    return is_same_machine and bool(new.ssh or new.adb or new.stop or is_same_server)
