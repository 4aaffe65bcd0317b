"""A tracker and its devices, as real processes on this machine."""

import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random

from msgspec import structs

from harness.errors import Unsupported, WrongUse
from harness.farm.target import Layout
from harness.targets.commands import literal
from harness.targets.file import addresses_as_values
from harness.targets.fleet import DeviceKind
from harness.targets.link import Link
from harness.targets.machines import DeviceMachine, Profile
from harness.targets.process.launching import DevicePlan, TargetCommands, listening_at
from harness.targets.process.ports import claim_ports, has_ipv6
from harness.targets.process.relay import relay
from harness.targets.process.testbed import ProcessTestbed, open_testbed
from harness.tvm.artifacts import native_artifact, python_artifact
from harness.tvm.description import TRACKER
from harness.tvm.file import FarmFile
from harness.tvm.observer import FarmObserver
from harness.tvm.processes.boards import replan
from harness.tvm.processes.clients import ClientHost
from harness.tvm.processes.machines import FarmDevice, TrackerMachine
from harness.tvm.site import Site
from harness.tvm.target import FarmTarget
from rpcstack.protocol.address import Address
from rpcstack.tasks import background


class ProcessFarm(FarmTarget):
    """The target of a farm's file. Raises ValueError if it cannot be started."""

    def __init__(self, name: str, file: FarmFile, folder: Path) -> None:
        self.server = file.vet_as_a_farm(folder)
        self.description = file.describe(name)
        self.file, self.commands = file, TargetCommands(file, folder)
        is_python = file.kernels == "python"
        if not is_python and not self.server.is_remote:
            _vet_temporary_folder()
        self.artifact = python_artifact() if is_python else native_artifact(file.compiler)

    @asynccontextmanager
    async def open_site(
        self, observer: FarmObserver, seed: int, layout: Layout
    ) -> AsyncIterator[Site]:
        if layout.ipv6 and not has_ipv6():
            raise Unsupported("this machine has no IPv6 loopback address; enable ::1")
        host = "::1" if layout.ipv6 else self.file.host
        far_folder = self.server.far_folder if self.server.is_remote else None
        with claim_ports(host) as ports:
            async with open_testbed(observer, TRACKER, far_folder) as testbed:
                address, vacant = Address(host, ports[0]), Address(host, ports[1])
                values = listening_at(host, ports[:1]) | {"work_dir": testbed.tree.work_dir}
                launch = self.commands.launch(self.file.tracker.command, **values)
                launch.args.extend(layout.tracker_flags.words() if layout.tracker_flags else ())
                tracker = testbed.add(TrackerMachine(testbed.tree, launch, observer, address))
                devices = _Devices(self, testbed, tracker, layout.route or "tracker", Random(seed))
                clients = ClientHost(observer, testbed)
                yield Site(testbed, clients, address, vacant, self.artifact, devices.add)


def _vet_temporary_folder() -> None:
    if os.statvfs(folder := tempfile.gettempdir()).f_flag & os.ST_NOEXEC:
        raise WrongUse(
            f"{folder} is mounted noexec, so no server could load a native kernel from its work "
            "folder there; set TMPDIR to another folder"
        )


@dataclass
class _Devices:
    """Lays out each device, with a relay in each of its links so that faults can reach them."""

    farm: ProcessFarm
    testbed: ProcessTestbed
    tracker: TrackerMachine
    route: str
    random: Random

    async def add(self, name: str, profile: Profile, kind: DeviceKind) -> DeviceMachine:
        return await self.testbed.keep(self._open(name, profile.key, kind))

    @asynccontextmanager
    async def _open(self, name: str, key: str, kind: DeviceKind) -> AsyncIterator[FarmDevice]:
        testbed, host = self.testbed, self.tracker.address.host
        with claim_ports(host) as ports:
            first, stand_in = Address(host, ports[0]), Address(host, ports[-1])
            async with testbed.open_programs(name, first, self.farm.commands) as programs:
                values = programs.addresses | addresses_as_values({TRACKER: stand_in})
                values |= {"key": key, "policy": kind.policy}
                plan = partial(self._plan, name, kind, ports[:-1], values)
                async with testbed.open_device(name, FarmDevice, plan) as device:
                    device.programs = programs.machines
                    link = testbed.join(name, TRACKER, self.random)
                    testbed.join(name, "clients", self.random)
                    async with background(partial(self._relay_while_up, link, stand_in)):
                        yield device

    async def _relay_while_up(self, link: Link, stand_in: Address) -> None:
        while True:
            await self.tracker.up.wait()
            async with background(partial(relay, link, stand_in, self.tracker.address)):
                await self.tracker.down.wait()

    def _plan(
        self, name: str, kind: DeviceKind, ports: range, values: dict[str, object], work_dir: Path
    ) -> DevicePlan:
        server, commands, host = self.farm.server, self.farm.commands, self.tracker.address.host
        folder = work_dir.parent  # The device's own, which outlasts a reboot.
        if server.is_remote:
            work_dir = Path(server.far_folder, f"rpcharness-{name}")
        command = server.command
        if self.route != "tracker":
            command = tuple(word for word in command if "{tracker" not in word)
        added = [*kind.flags.words(), *["--through-proxy"] * (self.route == "proxy")]
        server = structs.replace(server, command=(*command, *map(literal, added)))
        values = values | {"work_dir": work_dir}
        plan = commands.plan_device(server, "launcher", host, ports, folder, **values)
        if server.has_shell or server.gateway:
            return replan(plan, commands, server, name, folder, values)
        return plan
