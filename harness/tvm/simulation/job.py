"""A simulated job: the stack's own CallServer, with kernels interpreted on the virtual clock."""

import errno
import math
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from signal import SIGKILL, SIGTERM
from types import ModuleType
from typing import Any

import trio

from harness.kernels import BEAT_S, SIZE, right_answer
from harness.kernels.beats import Sighting
from harness.tvm.simulation.clock import current_clock
from harness.tvm.simulation.connection import failure
from harness.tvm.simulation.process import Process
from rpcstack.host import Connection
from rpcstack.protocol import packets
from rpcstack.protocol.endings import Exit
from rpcstack.protocol.framing import ProtocolError
from rpcstack.runtimes.dispatch import CallServer

WEDGED = "wedged"  # Why a process is stopped that no signal can end.


@dataclass(slots=True)
class _JobProcess:
    """When one process of a job was running."""

    process: Process
    born_at: float
    done_at: float = math.inf

    @property
    def ended_at(self) -> float:
        return min(self.done_at, self.process.ended_at)


@dataclass
class BoardState:
    """What jobs see of their machine, and leave on it."""

    compute_s: float
    max_file_bytes: int | None = None
    is_wedged: bool = False  # Each job sticks in a driver.
    folders: dict[Path, None] = field(default_factory=dict)
    processes: dict[int, list[_JobProcess]] = field(default_factory=dict)
    _over: dict[int, Sighting] = field(default_factory=dict)

    def sight(self, job: int) -> Sighting:
        if job in self._over:
            return self._over[job]
        processes, now = self.processes.get(job, []), trio.current_time()
        beats = sum(1 + int((min(now, one.ended_at) - one.born_at) / BEAT_S) for one in processes)
        alive = tuple(one.process.pid for one in processes if one.ended_at > now)
        returned = bool(processes) and processes[0].done_at <= now
        daemons = sum(one.ended_at > now for one in processes[1:])
        seen = Sighting(beats, alive, returned, False, daemons, len(processes[:1]), int(returned))
        if processes and not alive:  # Let its processes go: a night has many.
            del self.processes[job]
            self._over[job] = seen
        return seen


def _run(*_: object) -> None:
    raise AssertionError("a kernel takes time, so the job runs it and not the call server")


_KERNEL: Any = ModuleType("kernel")
_KERNEL.run = _run


class SimJob:
    """Serves one session, and acts out its kernels on the virtual clock."""

    def __init__(self, board: BoardState, server: Process, isolated: bool) -> None:
        self._clock = current_clock()
        self._board = board
        self._server = server
        self._isolated = isolated
        self.process = Process(server.table, server) if isolated else server
        self._ended = self.process.ended if isolated else trio.Event()
        self._daemons: list[Process] = []
        self._is_finished = self._is_replying = self._is_reclaimed = False
        self._waited_s = 0.0
        self._waiting_since: float | None = None
        self._serving = trio.CancelScope()

    async def start(self, connection: Connection, folder: Path) -> None:
        await self._server.scheduled()
        self.process.start(lambda: self._serve(connection), is_main=self._isolated)

    async def wait(self) -> Exit | None:
        await self._server.wait(self._ended.wait)
        return None if self._is_finished else Exit(self.process.status or 0)

    def kill(self) -> None:
        if not self._isolated:
            raise RuntimeError("a job on a thread cannot be killed")
        if self._server.is_alive:
            self.process.end(-SIGKILL)

    def waited_s(self) -> float:
        since = self._waiting_since
        return self._waited_s + (0 if since is None else trio.current_time() - since)

    def reclaim(self) -> bool:
        self._is_reclaimed = True
        if self._waiting_since is not None:  # A kernel runs on.
            self._serving.cancel()
        return not self._is_replying

    def hang_up(self) -> None:
        pass  # A simulated job has no descriptor of its own.

    async def _serve(self, connection: Connection) -> None:
        with suppress(OSError, ProtocolError), self._serving:
            await self._answer_packets(connection)
        self._is_finished = True
        for daemon in self._daemons:
            daemon.end()
        if not self._isolated:
            self._ended.set()

    async def _answer_packets(self, connection: Connection) -> None:
        calls = CallServer({"upload": self._upload, "load_module": lambda name: _KERNEL})
        reader = packets.reader()
        reply = b""
        while data := await self._exchange(connection, reply):
            reader.feed(data)
            reply = b""
            while body := reader.next():
                match request := packets.decode(body):
                    case packets.Shutdown():
                        return
                    case packets.Call(called, (_, int(job), int(seed), str(program))) if (
                        calls.objects.get(called) is _run
                    ):
                        reply += packets.encode(await self._interpret(job, seed, program))
                    case _:
                        reply += calls.answer(request)

    async def _exchange(self, connection: Connection, reply: bytes) -> bytes:
        if self._is_reclaimed:
            return b""
        self._waiting_since = began = self._clock.now
        try:
            if reply:
                self._is_replying = True
                await connection.send(reply)
                self._is_replying = False
            return await connection.receive()
        finally:
            self._waiting_since = None
            self._waited_s += self._clock.now - began

    def _upload(self, name: str, data: bytes) -> None:
        if self._board.max_file_bytes is not None and len(data) > self._board.max_file_bytes:
            raise failure(errno.ENOSPC)

    async def _interpret(self, job: int, seed: int, program: str) -> packets.Packet:
        running = _JobProcess(self.process, trio.current_time())
        self._board.processes[job] = [running]
        answer, seconds, padding = 0, 0.0, 0
        words = program.split()
        for operation, amount in zip(words[::2], map(float, words[1::2]), strict=True):
            if operation == "compute":
                answer = right_answer(seed)
                seconds = self._board.compute_s * (0.75 + 1 / (amount or SIZE))
                await self.process.work(seconds)
            elif operation == "take":
                await self.process.work(seconds := amount)
            elif operation == "pad":
                padding = int(amount)
            elif operation == "fail":
                running.done_at = trio.current_time()
                why = failure(int(amount)) if amount else "this job fails on purpose"
                return packets.Raised(f"ValueError: {why}")
            else:
                await self._misbehave(job, operation, amount)
        running.done_at = trio.current_time()
        return packets.wrap_result(f"{answer} {seconds:.9f} " + "x" * padding)

    async def _misbehave(self, job: int, operation: str, amount: float) -> None:
        process = self.process
        match operation:
            case "sleep" | "spin" | "babble":
                await trio.sleep(amount)
                await process.scheduled()
            case "hold_gil" | "stop":  # Either way, no other thread of the process runs.
                process.stop(operation)
                await trio.sleep(amount)
                process.resume(operation)
            case "spawn" | "daemonize":
                daemon = Process(process.table, process)
                daemon.start(lambda: trio.sleep(amount))
                if operation == "daemonize":
                    daemon.orphan()
                if not daemon.adopter:
                    self._daemons.append(daemon)
                self._board.processes[job].append(_JobProcess(daemon, trio.current_time()))
            case "block_exit":
                process.exit_hooks_s = amount
            case "exit" | "signal":
                process.end(int(amount) if operation == "exit" else -int(amount))
                await trio.sleep_forever()
            case "oblige":
                pass  # No simulated server looks at the status of a job that it has ended.
            case "ignore":
                process.ignores_sigterm |= amount == SIGTERM
            case _:
                raise NotImplementedError(f"{operation}, which needs the capability 'processes'")
