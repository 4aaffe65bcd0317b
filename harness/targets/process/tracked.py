"""A tracker and its devices, as real processes on this machine."""

import os
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from random import Random
from typing import TypeVar

import trio
from msgspec import structs

from harness.errors import Unsupported, WrongUse
from harness.history.description import Description
from harness.history.events import TRACKER
from harness.history.flags import Flags
from harness.kernels.artifacts import native_artifact, python_artifact
from harness.kernels.beats import fresh_prefix
from harness.targets.commands import literal
from harness.targets.interface import DeviceMachine, Layout, Machine, Profile, TrackedTestbed
from harness.targets.link import Link
from harness.targets.observer import Observer
from harness.targets.process.boards import replan
from harness.targets.process.device import ProcessDevice
from harness.targets.process.launching import DevicePlan, TargetCommands
from harness.targets.process.machine import LogReader, ProcessMachine
from harness.targets.process.ports import claim_ports, has_ipv6
from harness.targets.process.relay import ClientHost, relay_to_tracker
from harness.targets.process.tree import Launch, ProcessTree, open_tree
from rpcstack.host import Host
from rpcstack.host.linux import sockets
from rpcstack.protocol.address import Address
from rpcstack.tasks import background

T = TypeVar("T")
_Planner = Callable[[range, Address, Path], DevicePlan]  # From its ports, relay and work folder.


class TrackedTarget:
    """A target file whose driver is TVM's: it starts a tracker, and servers that join it."""

    def __init__(self, description: Description, commands: TargetCommands) -> None:
        self.description = description
        self.commands = commands
        is_python = commands.file.kernels == "python"
        if not is_python and not commands.file.is_remote:
            _vet_temporary_folder()
        self.artifact = python_artifact() if is_python else native_artifact(commands.file.compiler)

    def run(self, main: Callable[[], Awaitable[T]], seed: int) -> T:
        return trio.run(main)

    @asynccontextmanager
    async def open_testbed(
        self, observer: Observer, seed: int, layout: Layout
    ) -> AsyncIterator[TrackedTestbed]:
        if layout.ipv6 and not has_ipv6():
            raise Unsupported("this machine has no IPv6 loopback address")
        host = "::1" if layout.ipv6 else self.commands.file.host
        with claim_ports(host) as ports:
            async with open_tree(LogReader(TRACKER, observer)) as tree, background() as nursery:
                yield _Testbed(
                    self, observer, nursery, tree, Address(host, ports.start), seed, layout
                )


def _vet_temporary_folder() -> None:
    if os.statvfs(folder := tempfile.gettempdir()).f_flag & os.ST_NOEXEC:
        raise WrongUse(
            f"{folder} is mounted noexec, so no server could load a native kernel from its work "
            "folder there; set TMPDIR to another folder"
        )


class _TrackerMachine(ProcessMachine):
    """The tracker's machine, which says when the relays to it must accept and refuse."""

    def __init__(
        self, tree: ProcessTree, launch: Launch, observer: Observer, address: Address
    ) -> None:
        super().__init__(TRACKER, "tracker", tree, launch, observer)
        self._address = address
        self.up, self.down = trio.Event(), trio.Event()

    async def _start(self) -> None:
        await super()._start()
        while self.top_pid:
            with suppress(OSError):
                (await sockets.connect(self._address)).close()
                self.down = trio.Event()
                self.up.set()
                return
            await trio.sleep(0.02)

    async def halt(self) -> int:
        self.up = trio.Event() if self.up.is_set() else self.up
        self.down.set()
        return await super().halt()


class _Testbed:
    """Real machines, with a relay in each link so that faults can reach it."""

    def __init__(
        self,
        target: TrackedTarget,
        observer: Observer,
        nursery: trio.Nursery,
        tree: ProcessTree,
        address: Address,
        seed: int,
        layout: Layout,
    ) -> None:
        self._route = layout.route
        self._commands = commands = target.commands
        self._observer = observer
        self._nursery = nursery
        self._random = Random(seed)
        self._devices: list[DeviceMachine] = []
        assert commands.file.server, "vetting has made sure of it"
        self._server = server = commands.file.server
        self._beats = fresh_prefix(server.far_folder if server.is_remote else tree.folder)
        self.artifact = target.artifact
        self.host: Host = ClientHost(observer, nursery, self._device_at)
        host, port = address
        self.tracker_address, self.vacant_address = address, Address(host, port + 1)
        launch = commands.launch(
            commands.file.tracker.command,
            host=host,
            port=port,
            port_end=port + 1,
            work_dir=tree.work_dir,
        )
        launch.args.extend(layout.tracker_flags.words())
        self.tracker = _TrackerMachine(tree, launch, observer, address)
        self.machines: dict[str, Machine] = {TRACKER: self.tracker}

    def may_use(self, address: Address) -> bool:
        return True

    def beat_path(self, job: int) -> str:
        return f"{self._beats}{job}"

    async def add_machine(
        self, name: str, policy: str, profile: Profile, flags: Flags
    ) -> DeviceMachine:
        plan = partial(self._plan, name, policy, profile.key, flags)
        device: DeviceMachine = await self._nursery.start(self._keep, name, plan)
        self._devices.append(device)
        self.machines[name] = device
        return device

    def _device_at(self, address: Address) -> DeviceMachine | None:
        return next((device for device in self._devices if device.owns(address)), None)

    async def _keep(
        self, name: str, make_plan: _Planner, task_status: trio.TaskStatus[ProcessDevice]
    ) -> None:
        with claim_ports(self.tracker_address.host) as ports:
            relay = Address(self.tracker_address.host, ports[-1])
            plan = partial(make_plan, ports[:-1], relay)
            links = Link(self._random), Link(self._random)
            async with ProcessDevice.opened(
                name, plan, self._observer, self.beat_path, links
            ) as device:
                task_status.started(device)
                while True:
                    await self.tracker.up.wait()
                    link, tracker = device.to_tracker, self.tracker_address
                    async with background(partial(relay_to_tracker, link, relay, tracker)):
                        await self.tracker.down.wait()

    def _plan(
        self,
        name: str,
        policy: str,
        key: str,
        flags: Flags,
        ports: range,
        relay: Address,
        work_dir: Path,
    ) -> DevicePlan:
        folder = work_dir.parent  # The device's own, which outlasts a reboot.
        if self._server.is_remote:
            work_dir = Path(self._server.far_folder, f"rpcharness-{name}")
        command = self._server.command
        if self._route != "tracker":
            command = tuple(word for word in command if "{tracker" not in word)
        added = [*flags.words(), *["--through-proxy"] * (self._route == "proxy")]
        server = structs.replace(self._server, command=(*command, *map(literal, added)))
        values = {"work_dir": work_dir, "key": key, "policy": policy, "tracker": relay}
        values |= {"tracker_host": relay.host, "tracker_port": relay.port}
        plan = self._commands.plan_device(server, "launcher", relay.host, ports, **values)
        if server.has_shell or server.gateway:
            return replan(plan, self._commands, server, name, folder, values)
        return plan
