"""The stack's `Host`, for one simulated process."""

import errno
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from signal import SIGKILL
from typing import NoReturn

import trio

from harness.targets.link import Link
from harness.tvm.simulation.connection import Route, failure, pair
from harness.tvm.simulation.job import BoardState, SimJob
from harness.tvm.simulation.network import Network
from harness.tvm.simulation.process import Process
from rpcstack.events import AnyEvent, SupervisorCrashed
from rpcstack.host import Connection, Host, Job, Listener, ServerProcess, Stream
from rpcstack.host.board import BoardAccess, Location, OnOutput
from rpcstack.protocol.address import Address
from rpcstack.protocol.endings import Exit


@dataclass
class SimHost:
    """Gives one simulated process its network, folders, randomness and children."""

    process: Process
    network: Network
    ip: str
    board: BoardState
    random: Random
    report: Callable[[AnyEvent], None]
    server_main: Callable[[Host, Stream], Awaitable[None]] | None = None
    far_board: Callable[["SimHost"], BoardAccess] | None = None

    async def listen(self, address: Address) -> Listener:
        await self.process.scheduled()
        if address.host != self.ip:
            raise failure(errno.EADDRNOTAVAIL)
        return self.network.listen(self.process, address)

    async def connect(self, address: Address) -> Connection:
        await self.process.scheduled()
        return await self.network.connect(self.process, self.ip, address)

    def secret(self) -> str:
        return self.random.randbytes(16).hex()

    def log(self, event: AnyEvent, device: str | None = None) -> None:
        if self.process.is_alive:
            self.report(event)
            if isinstance(event, SupervisorCrashed):
                self.process.table.crashes.append(event.traceback)

    @asynccontextmanager
    async def work_folder(self) -> AsyncIterator[Path]:
        await self.process.scheduled()
        folder = Path(self.secret())
        self.board.folders[folder] = None
        try:
            yield folder
        finally:
            if self.process.is_alive:
                del self.board.folders[folder]

    async def start_server(self) -> ServerProcess:
        await self.process.scheduled()
        main = self.server_main
        assert main, "this host was not set up for a launcher"
        server = Process(self.process.table, self.process)
        here = Address(self.ip, 0)
        ours, theirs = pair(Route(Link(self.random)), "to device", here, here)
        ours.give_to(self.process)
        theirs.give_to(server)
        server.on_end.append(self.board.folders.clear)
        server.start(lambda: main(replace(self, process=server), theirs))
        return _Server(self.process, server, ours)

    async def prepare_job(self, isolated: bool) -> Job:
        await self.process.scheduled()
        return SimJob(self.board, self.process, isolated)

    def access_board(self, location: Location, on_output: OnOutput) -> BoardAccess:
        assert self.far_board, "this host was not set up for a gateway"
        return self.far_board(self)

    async def exit(self, code: int, *, run_hooks: bool) -> NoReturn:
        await self.process.scheduled()
        if run_hooks and self.process.exit_hooks_s:
            self.process.stop("exit hooks")
            await trio.sleep(self.process.exit_hooks_s)
        self.process.end(code)
        await trio.sleep_forever()


class _Server:
    """A simulated server, as its launcher sees it."""

    def __init__(self, launcher: Process, process: Process, link: Stream) -> None:
        self._launcher = launcher
        self._process = process
        self.pid = process.pid
        self.link = link

    async def wait(self) -> Exit:
        await self._launcher.wait(self._process.ended.wait)
        return Exit(self._process.status or 0)

    def kill(self) -> None:
        self._process.end(-SIGKILL)
