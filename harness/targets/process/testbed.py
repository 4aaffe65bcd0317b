"""A testbed of real processes on this machine."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import trio

from harness.kernels.beats import fresh_prefix
from harness.targets.file import SERVER, ProgramTable, addresses_as_values
from harness.targets.observer import Observer
from harness.targets.process.device import ProcessDevice
from harness.targets.process.launching import DevicePlan, TargetCommands, listening_at
from harness.targets.process.machine import ProcessMachine
from harness.targets.process.ports import claim_ports
from harness.targets.process.tree import ProcessTree, open_tree
from harness.targets.testbed import Testbed
from rpcstack.protocol.address import Address
from rpcstack.tasks import background

T = TypeVar("T")
D = TypeVar("D", bound=ProcessDevice)


class Programs(NamedTuple):
    """The programs that a target file starts beside one server."""

    machines: list[ProcessMachine]
    addresses: dict[str, object]  # As placeholders, with the server's own.


class ProcessTestbed(Testbed):
    """Nothing that it opens is booted yet, and nothing of it is left when its block ends."""

    def __init__(
        self, observer: Observer, beat_prefix: str, tree: ProcessTree, nursery: trio.Nursery
    ) -> None:
        super().__init__(observer, beat_prefix)
        self.tree = tree  # Its folder goes even if the harness is killed.
        self.nursery = nursery

    async def keep(self, opening: AbstractAsyncContextManager[T]) -> T:
        """Hold it open for as long as the testbed lasts."""

        async def hold(task_status: trio.TaskStatus[T]) -> None:
            async with opening as opened:
                task_status.started(opened)
                await trio.sleep_forever()

        opened: T = await self.nursery.start(hold)
        return opened

    @asynccontextmanager
    async def open_device(
        self, name: str, kind: type[D], make_plan: Callable[[Path], DevicePlan]
    ) -> AsyncIterator[D]:
        """`make_plan` takes its work folder."""
        async with open_tree(partial(self.observer.hear, name)) as tree:
            plan = make_plan(tree.work_dir)
            if plan.parting:
                await tree.run_at_the_end(plan.parting)
            yield self.add(kind(name, tree, plan, self.observer, self.beat_path))

    @asynccontextmanager
    async def open_beside(
        self,
        device: str,
        role: str,
        program: ProgramTable,
        commands: TargetCommands,
        /,
        **values: object,
    ) -> AsyncIterator[ProcessMachine]:
        """A machine of its own, which lives through what is done to that device."""
        name = f"{device} {role}"
        async with open_tree(partial(self.observer.hear, name)) as tree:
            values = commands.configure(program, tree.folder, values | {"work_dir": tree.work_dir})
            launch = commands.launch(program.command, **values)
            yield self.add(ProcessMachine(name, role, tree, launch, self.observer))

    @asynccontextmanager
    async def open_programs(
        self, device: str, server: Address, commands: TargetCommands, /, **values: object
    ) -> AsyncIterator[Programs]:
        tables, host = commands.file.programs, server.host
        async with AsyncExitStack() as stack:
            ports = {name: stack.enter_context(claim_ports(host)) for name in tables}
            places = {name: Address(host, own.start) for name, own in ports.items()}
            programs = Programs([], addresses_as_values(places | {SERVER: server}))
            for name, table in tables.items():
                own = values | programs.addresses | listening_at(host, ports[name])
                opening = self.open_beside(device, name, table, commands, **own)
                programs.machines.append(await stack.enter_async_context(opening))
            yield programs


@asynccontextmanager
async def open_testbed(
    observer: Observer, speaker: str = "", beat_folder: str | None = None
) -> AsyncIterator[ProcessTestbed]:
    """Its own reaper may also run one machine, the `speaker`, which saves starting another."""
    async with open_tree(partial(observer.hear, speaker)) as tree, background() as nursery:
        yield ProcessTestbed(observer, fresh_prefix(beat_folder or tree.folder), tree, nursery)
