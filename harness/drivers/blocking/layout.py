"""The machines of one device of a Driver: its server, its caller, a broker and any programs."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from random import Random
from typing import NamedTuple

import psutil
import trio
from msgspec import structs

from harness.drivers.blocking import caller
from harness.drivers.blocking.loading import DriverChoice
from harness.history.events import ResourceCount
from harness.targets.file import ProgramTable, ServerTable
from harness.targets.link import Link
from harness.targets.process.device import ProcessDevice
from harness.targets.process.launching import DevicePlan, TargetCommands, listening_at
from harness.targets.process.machine import ProcessMachine
from harness.targets.process.ports import claim_ports
from harness.targets.process.relay import relay
from harness.targets.process.surroundings import refuse_exposure, surround
from harness.targets.process.testbed import ProcessTestbed
from harness.targets.system import System
from rpcstack.commands import Command
from rpcstack.host.linux import sockets
from rpcstack.protocol.address import Address
from rpcstack.tasks import background, together


class CalledDevice(ProcessDevice):
    """A device that counts only what each process has gained since it was met.

    A pool's replacement worker inherits more than the first ones did, and that is no leak. A pool
    that has shrunk must not hide a daemon, so orphans are counted apart.
    """

    programs: Sequence[ProcessMachine] = ()
    caller: ProcessMachine | None = None  # If it is apart. A client can leak as a server can.
    _is_below_reaper = True

    @property
    def _parts(self) -> Sequence[ProcessMachine]:
        """Its jobs may run in any of its programs."""
        return self, *self.programs

    @cached_property
    def _first_counts(self) -> dict[psutil.Process, ResourceCount]:
        return {}

    @cached_property
    def _spares(self) -> set[psutil.Process]:
        return set()

    @contextmanager
    def starting_spares(self) -> Iterator[None]:
        """Processes that start meanwhile are workers, started because the others are busy."""
        before = set(self._processes())
        try:
            yield
        finally:
            self._spares.update(set(self._processes()) - before)

    def count_resources(self) -> ResourceCount:
        orphans = sum(
            process.pid != part.top_pid
            for part in self._parts
            for process in part.tree.processes(recursive=False)
        )
        processes = len(set(self._processes()) - self._spares)
        own = structs.replace(super().count_resources(), processes=processes, orphans=orphans)
        if not self.caller:
            return own
        held = self._ask_each(self._count_holdings, self.caller.tree.processes())
        return structs.replace(
            own,
            descriptors=own.descriptors + sum(one.descriptors for one in held),
            threads=own.threads + sum(one.threads for one in held),
            zombies=own.zombies + self.caller.tree.count_zombies(),
        )

    def _count_holdings(self, process: psutil.Process) -> ResourceCount:
        now = super()._count_holdings(process)
        first = self._first_counts.setdefault(process, now)
        return ResourceCount(
            descriptors=now.descriptors - first.descriptors, threads=now.threads - first.threads
        )


class Caller(NamedTuple):
    """The process that hands one device its jobs."""

    machine: ProcessMachine  # The device itself, if the system has no server.
    socket: Path  # Where it takes jobs from the engine.
    device: CalledDevice
    broker: ProcessMachine | None

    @property
    def has_server(self) -> bool:
        return self.machine is not self.device


class Recipe(NamedTuple):
    """All that it takes to start a Driver's system."""

    choice: DriverChoice
    system: System
    commands: TargetCommands


@asynccontextmanager
async def lay_out(
    testbed: ProcessTestbed, recipe: Recipe, limit_s: float, dice: Random | None, name: str
) -> AsyncIterator[Caller]:
    """With `dice`, for its links, all that is dialled is reached through a relay."""
    file, system, folder = recipe.commands.file, recipe.system, testbed.tree.folder
    async with AsyncExitStack() as stack:
        enter, ports = stack.enter_async_context, stack.enter_context(claim_ports(file.host))
        socket = folder / f"caller-{ports.start}"
        commands, home = await enter(
            surround(recipe.commands, system, folder / f"home-{ports.start}")
        )
        values = {"socket": socket, "home": home, "limit": f"{limit_s:g}"}
        server = Address(file.host, ports.start)
        programs = await enter(testbed.open_programs(name, server, commands, **values))
        values |= programs.addresses
        call = caller.command(recipe.choice.knowing(programs.addresses if file.programs else {}))
        # The ports that each link's near end is told to dial.
        far_ends = ("clients", "broker") if system.broker else ("clients",)
        relayed = far_ends if dice and file.server else ()
        dialled = {far_end: stack.enter_context(claim_ports(file.host)) for far_end in relayed}

        async def beside(role: str, command: Command, at: range) -> ProcessMachine:
            own = values | listening_at(file.host, at)
            return await enter(
                testbed.open_beside(name, role, ProgramTable(command), commands, **own)
            )

        def plan(work_dir: Path) -> DevicePlan:
            # With no server, as with a pool in a library, the caller is the whole system.
            top, role = (file.server, "server") if file.server else (ServerTable(call), "caller")
            own = values | {"work_dir": work_dir}
            at = dialled.get("broker", ports)
            return commands.plan_device(top, role, file.host, at, work_dir.parent, **own)

        broker = await beside("broker", system.broker, ports) if system.broker else None
        device = await enter(testbed.open_device(name, CalledDevice, plan))
        device.programs = programs.machines
        if file.server:
            device.caller = await beside("caller", call, dialled.get("clients", ports))
        if broker:
            await broker.boot()
        is_watched = system.is_sealed and not system.has_own_network
        watched = (device, *programs.machines) if is_watched else ()
        async with background(*(partial(refuse_exposure, one) for one in watched)) as nursery:
            for far_end, stand_ins in dialled.items():
                assert dice
                link = testbed.join(name, far_end, dice)
                nursery.start_soon(
                    _stand_in, link, file.host, stand_ins, ports, far_end == "clients"
                )
            yield Caller(device.caller or device, socket, device, broker)


async def _stand_in(link: Link, host: str, near: range, far: range, far_is_device: bool) -> None:
    """Only once the far end listens, for a client takes a connection as a sign that it is up."""
    while not await _is_any_open(host, far):
        await trio.sleep(0.05)
    carry = partial(relay, link, far_is_device=far_is_device)
    async with together() as nursery:
        for own, its in zip(near, far, strict=True):
            nursery.start_soon(carry, Address(host, own), Address(host, its))


async def _is_any_open(host: str, ports: range) -> bool:
    for port in ports:
        with suppress(OSError):
            (await sockets.connect(Address(host, port))).close()
            return True
    return False
