"""Devices with no tracker, each with a caller: a process that hands it jobs."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

import psutil
import trio
from msgspec import structs

from harness.history.description import Description
from harness.history.events import ResourceCount
from harness.history.flags import Flags
from harness.kernels.beats import fresh_prefix
from harness.targets.file import ServerTable
from harness.targets.interface import DeviceMachine, Layout, Machine, Profile
from harness.targets.observer import Observer
from harness.targets.process.device import ProcessDevice
from harness.targets.process.launching import DevicePlan, TargetCommands
from harness.targets.process.machine import LogReader, ProcessMachine
from harness.targets.process.ports import claim_ports
from harness.targets.process.surroundings import refuse_exposure, surround
from harness.targets.process.tree import Launch, open_tree
from harness.targets.system import System
from rpcstack.commands import Command
from rpcstack.tasks import background

T = TypeVar("T")


class Caller(NamedTuple):
    """The process that hands one device its jobs."""

    machine: ProcessMachine  # The device itself, if the system has no server.
    socket: Path  # Where it takes jobs from the engine.
    has_server: bool
    device: "TrackerlessDevice"
    broker: ProcessMachine | None = None


class TrackerlessTarget:
    """A target file whose driver blocks. `caller` takes {host}, {port} and {socket}."""

    def __init__(
        self, description: Description, commands: TargetCommands, system: System, caller: Command
    ) -> None:
        self.description = description
        self._commands = commands
        self._system = system
        self._caller = caller

    def run(self, main: Callable[[], Awaitable[T]], seed: int) -> T:
        return trio.run(main)

    @asynccontextmanager
    async def open_testbed(
        self, observer: Observer, seed: int, layout: Layout
    ) -> AsyncIterator["TrackerlessTestbed"]:
        # A reaper with no processes, for a folder that goes even if the harness is killed.
        async with open_tree(lambda line: None) as tree, background() as nursery:
            yield TrackerlessTestbed(
                self._commands, self._system, self._caller, observer, nursery, tree.folder
            )


class TrackerlessDevice(ProcessDevice):
    """A device that counts only the descriptors that each process has gained since it was met.

    A pool's replacement worker inherits more than the first ones did, and that is no leak. A pool
    that has shrunk must not hide a daemon, so orphans are counted apart.
    """

    _is_below_reaper = True

    @cached_property
    def _first_counts(self) -> dict[psutil.Process, int]:
        return {}

    @cached_property
    def _spares(self) -> set[psutil.Process]:
        return set()

    @contextmanager
    def starting_spares(self) -> Iterator[None]:
        """Processes that start meanwhile are workers, started because the others are busy."""
        before = set(self.tree.processes())
        try:
            yield
        finally:
            self._spares.update(set(self.tree.processes()) - before)

    def count_resources(self) -> ResourceCount:
        tops = [process.pid for process in self.tree.processes(recursive=False)]
        orphans = len(tops) - tops.count(self.top_pid or 0)
        processes = len(set(self.tree.processes()) - self._spares)
        return structs.replace(super().count_resources(), processes=processes, orphans=orphans)

    def _count_descriptors(self, process: psutil.Process) -> int:
        count = process.num_fds()
        return count - self._first_counts.setdefault(process, count)


class TrackerlessTestbed:
    """Real devices, and their callers."""

    def __init__(
        self,
        commands: TargetCommands,
        system: System,
        caller: Command,
        observer: Observer,
        nursery: trio.Nursery,
        folder: Path,
    ) -> None:
        self.machines: dict[str, Machine] = {}
        self.callers: dict[str, Caller] = {}  # By device.
        self._commands = commands
        self._system = system
        self._caller = caller
        self._observer = observer
        self._nursery = nursery
        self._folder = folder
        self._beats = fresh_prefix(folder)

    def beat_path(self, job: int) -> str:
        return f"{self._beats}{job}"

    async def add_machine(
        self, name: str, policy: str, profile: Profile, flags: Flags
    ) -> DeviceMachine:
        device: DeviceMachine = await self._nursery.start(self._keep, name)
        return device

    async def _keep(self, name: str, task_status: trio.TaskStatus[DeviceMachine]) -> None:
        file = self._commands.file
        async with AsyncExitStack() as stack:
            ports = stack.enter_context(claim_ports(file.host))
            socket = self._folder / f"caller-{ports.start}"
            commands, home = await stack.enter_async_context(
                surround(self._commands, self._system, self._folder / f"home-{ports.start}")
            )
            values = {"socket": socket, "home": home, "limit": file.limits.session_s}

            async def beside(role: str, command: Command) -> ProcessMachine:
                """A machine of its own, which lives through what is done to the server."""
                address = {"host": file.host, "port": ports.start, "port_end": ports.stop}
                launch = commands.launch(command, **address, **values)
                return await stack.enter_async_context(self._machine(name, role, launch))

            def plan(work_dir: Path) -> DevicePlan:
                # With no server, as with a pool in a library, the caller is the whole system.
                top = file.server or ServerTable(self._caller)
                role = "server" if file.server else "caller"
                return commands.plan_device(
                    top, role, file.host, ports, work_dir=work_dir, **values
                )

            broker = await beside("broker", self._system.broker) if self._system.broker else None
            self.machines[name] = device = await stack.enter_async_context(
                TrackerlessDevice.opened(name, plan, self._observer, self.beat_path)
            )
            caller = await beside("caller", self._caller) if file.server else device
            self.callers[name] = Caller(caller, socket, bool(file.server), device, broker)
            if broker:
                await broker.boot()
            task_status.started(device)
            if self._system.is_sealed and not self._system.has_own_network:
                await refuse_exposure(device)
            await trio.sleep_forever()

    @asynccontextmanager
    async def _machine(
        self, device: str, role: str, launch: Launch
    ) -> AsyncIterator[ProcessMachine]:
        name = f"{device} {role}"
        async with open_tree(LogReader(name, self._observer)) as tree:
            self.machines[name] = machine = ProcessMachine(name, role, tree, launch, self._observer)
            yield machine
