"""The gateway's `BoardAccess` and `Board`, for a simulated board."""

import itertools
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import NoReturn

import trio

from harness.targets.link import BOTH
from harness.tvm.simulation.board import SimBoard
from harness.tvm.simulation.host import SimHost
from harness.tvm.simulation.job import WEDGED
from harness.tvm.simulation.process import Process
from harness.tvm.simulation.stock import serve_as_stock
from rpcstack.host import Listener
from rpcstack.host.board import (
    Board,
    BoardProcess,
    Outcome,
    Processes,
    ProcessFacts,
    Reboot,
    Role,
    Unreachable,
)
from rpcstack.protocol.address import Address
from rpcstack.tasks import background

SERVER, REBOOT, POWER_CYCLE = ("stock-server", "{tracker}"), ("reboot",), ("power-cycle",)
_ROUND_TRIP_S = 0.01


class SimAccess:
    """One gateway's way to a simulated board."""

    def __init__(self, board: SimBoard, gateway: SimHost) -> None:
        self._board = board
        self._gateway = gateway

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Board]:
        await self._gateway.process.wait(partial(self._board.link.passable, *BOTH))
        if not self._board.init:
            raise Unreachable("no route to the device")
        connection = _SimConnection(self._board, self._board.init, self._gateway)
        try:
            async with background(connection.notice_end):
                await connection.ping()
                yield connection
        finally:
            connection.close()

    async def run_here(self, command: Sequence[str]) -> Outcome:
        assert tuple(command) == POWER_CYCLE
        await self._gateway.process.scheduled()
        self._board.reboot()
        return Outcome(0)

    def recall_reboots(self) -> list[Reboot]:
        return list(self._board.remembered_reboots)

    def remember_reboots(self, reboots: list[Reboot]) -> None:
        self._board.remembered_reboots = list(reboots)

    def close(self) -> None:
        pass


class _SimConnection:
    """A shell on a simulated board, within one of its boots."""

    ports = range(9090, 9199)

    def __init__(self, board: SimBoard, init: Process, gateway: SimHost) -> None:
        self._board = board
        self._init = init
        self._gateway = gateway
        self.boot = str(board.boots)
        self.work_dir = gateway.secret()

    async def notice_end(self) -> NoReturn:
        await self._init.ended.wait()
        await self._gateway.process.wait(partial(self._board.link.passable, *BOTH))
        raise Unreachable("the device has closed the connection")

    def close(self) -> None:
        async def leave() -> None:
            await self._board.link.passable(*BOTH)
            await self._init.scheduled()
            self._kill([one for one in self._board.processes() if self._is_ours(one)])
            self._remove_folders(self.work_dir)

        self._init.start(leave, is_main=False)

    async def ping(self) -> None:
        async def travel() -> None:
            await self._board.link.passable(*BOTH)
            await trio.sleep(_ROUND_TRIP_S)
            while self._init.is_alive and self._init.is_stopped_by("freeze", "board"):
                await trio.sleep(10 * _ROUND_TRIP_S)
            if not self._init.is_alive:
                await trio.sleep_forever()

        await self._gateway.process.wait(travel)

    async def make_work_dir(self) -> None:
        await self.ping()
        self._board.state.folders.clear()
        self._board.state.folders[Path(self.work_dir)] = None

    async def keep_present_files(self) -> None:
        pass  # Its server makes none of its own.

    async def empty_work_dir(self) -> None:
        await self.ping()
        self._remove_folders(self.work_dir)
        self._board.state.folders[Path(self.work_dir)] = None
        self._board.file_sizes.clear()

    async def is_cut_short(self, name: str, size: int) -> bool:
        await self.ping()
        return self._board.file_sizes.get(name, size) < size

    async def run(self, command: Sequence[str], role: Role) -> Outcome:
        await self.ping()
        if tuple(command) == REBOOT:
            self._board.reboot()
            return Outcome(0)
        host = self._board.start_process((self, role))
        tracker = Address.parse(command[1])
        work_dir, file_sizes = Path(self.work_dir), self._board.file_sizes
        host.process.start(partial(serve_as_stock, host, tracker, work_dir, file_sizes))
        await host.process.ended.wait()
        await self.ping()
        return Outcome(host.process.status or 0)

    async def run_at_the_end(self, command: Sequence[str]) -> None:
        raise NotImplementedError("no simulated device is an app")

    async def processes(
        self, role: Role | None, watched: Collection[BoardProcess] = ()
    ) -> Processes:
        await self.ping()
        return {
            BoardProcess(one.pid, born=one.pid): ProcessFacts(one.parent.pid, "stock")
            for one in self._board.processes()
            if one.parent and (one.mark == (self, role) if role else not self._is_ours(one))
        }

    async def kill(self, processes: Collection[BoardProcess]) -> None:
        await self.ping()
        pids = {process.pid for process in processes}
        self._kill([one for one in self._board.processes() if one.pid in pids])

    async def listen(self, port: int | None) -> tuple[Listener, Address]:
        await self.ping()
        ports = (Address(self._gateway.ip, port) for port in itertools.count(20_000))
        free = next(one for one in ports if one not in self._gateway.network.listeners)
        return await self._gateway.listen(free), free

    async def forward(self, port: int) -> Address:
        return Address(self._board.ip, port)

    def _is_ours(self, process: Process) -> bool:
        return process.mark == (self, "server")

    def _kill(self, processes: list[Process]) -> None:
        for process in processes:
            if not process.is_stopped_by(WEDGED):
                process.end()

    def _remove_folders(self, top: str) -> None:
        folders = self._board.state.folders
        for folder in [folder for folder in folders if folder.parts[0] == top]:
            del folders[folder]
