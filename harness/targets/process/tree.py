"""The harness's handle on a reaper, and through it on a tree of processes that it started."""

import json
import os
import selectors
import subprocess
import sys
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import trio

from harness.errors import WrongUse
from harness.targets.process import reaper
from rpcstack.descendants import list_descendants
from rpcstack.tasks import background

_LONGEST_LINE_BYTES = 1 << 16
_OnStart = Callable[[int], Callable[[int], None]]  # Gets a pid, and returns what gets its status.


class Launch(NamedTuple):
    """A command, ready to be started."""

    args: list[str]
    env: dict[str, str]
    cwd: str


class _Request(NamedTuple):
    """One that the reaper has yet to answer. If its asker has gone, the answer is dropped."""

    answer: trio.MemorySendChannel[Any]
    on_start: _OnStart | None


class ProcessTree:
    """Starts, lists and kills processes through one reaper."""

    folder: Path  # Lasts as long as the reaper.

    def __init__(self, process: trio.Process, on_line: Callable[[bytes], None]) -> None:
        self._process = process
        self._on_line = on_line
        self._on_exit: dict[int, Callable[[int], None]] = {}
        self._asking = trio.Lock()
        self._may_read = trio.Event()
        self._may_read.set()
        self._requests: deque[_Request] = deque()

    @property
    def work_dir(self) -> Path:
        """The machine's own folder: its {work_dir} and its TMPDIR."""
        return self.folder / "tmp"

    async def start(self, launch: Launch, on_start: _OnStart) -> None:
        if problem := await self._ask("start", launch._asdict(), on_start):
            raise WrongUse(f"cannot run {launch.args[0]}: {problem}")

    async def run(self, launch: Launch) -> int:
        done, status = trio.open_memory_channel[int](1)
        await self.start(launch, lambda pid: done.send_nowait)
        return await status.receive()

    async def run_at_the_end(self, launch: Launch) -> None:
        await self._ask("parting", launch._asdict())

    async def kill(self) -> None:
        self._on_exit.clear()
        await self._ask("kill", None)

    def processes(self, recursive: bool = True) -> list[psutil.Process]:
        """The living, parents first. No other process is ever signalled."""
        living = []
        for process in list_descendants(self._process.pid, recursive):
            with suppress(psutil.NoSuchProcess):
                if process.status() != psutil.STATUS_ZOMBIE:
                    living.append(process)
        return living

    def count_zombies(self) -> int:
        count = 0
        for process in list_descendants(self._process.pid):
            with suppress(psutil.NoSuchProcess):
                count += process.status() == psutil.STATUS_ZOMBIE
        return count

    @contextmanager
    def output_unread(self) -> Iterator[None]:
        self._may_read = resumed = trio.Event()
        try:
            yield
        finally:
            resumed.set()

    def is_output_blocked(self) -> bool:
        pipe = os.open(f"/proc/{self._process.pid}/fd/1", os.O_WRONLY | os.O_NONBLOCK)
        with open(pipe, "wb"), selectors.DefaultSelector() as selector:
            selector.register(pipe, selectors.EVENT_WRITE)
            return not selector.select(0)

    async def _ask(self, verb: str, order: object, on_start: _OnStart | None = None) -> Any:
        assert self._process.stdin
        self._may_read.set()  # Its answer comes through the same pipe.
        async with self._asking:
            answer = self._expect(on_start)
            with trio.CancelScope(shield=True):  # Half a line would spoil the next one.
                await self._process.stdin.send_all(json.dumps([verb, order]).encode() + b"\n")
        return await answer.receive()

    def _expect(self, on_start: _OnStart | None = None) -> trio.MemoryReceiveChannel[Any]:
        send, receive = trio.open_memory_channel[Any](1)
        self._requests.append(_Request(send, on_start))
        return receive

    async def _read(self) -> None:
        assert self._process.stdout
        rest = b""
        async for data in self._process.stdout:
            *lines, rest = (rest[:_LONGEST_LINE_BYTES] + data).split(b"\n")
            for line in filter(None, lines):
                if line.startswith(reaper.MARK):
                    self._hear(json.loads(line.removeprefix(reaper.MARK)))
                else:
                    self._on_line(line)
            await self._may_read.wait()
        raise ChildProcessError("a reaper process of the harness has died")

    def _hear(self, report: list[Any]) -> None:
        match report:
            case ["started", pid]:
                request = self._requests.popleft()
                assert request.on_start
                self._on_exit[pid] = request.on_start(pid)
                request.answer.send_nowait(None)
            case ["exited", pid, status] if pid in self._on_exit:
                self._on_exit.pop(pid)(status)
            case ["reply", answer]:
                self._requests.popleft().answer.send_nowait(answer)


@asynccontextmanager
async def open_tree(on_line: Callable[[bytes], None]) -> AsyncIterator[ProcessTree]:
    # In its own session, so that Ctrl-C does not stop it before it has cleaned up.
    process = await trio.lowlevel.open_process(
        [sys.executable, "-P", reaper.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    assert process.stdin
    assert process.stdout
    try:
        tree = ProcessTree(process, on_line)
        greeting = tree._expect()
        async with background(tree._read):
            tree.folder = Path(await greeting.receive())
            yield tree
    finally:
        with trio.CancelScope(shield=True):
            await process.stdin.aclose()
            await process.stdout.aclose()
            await process.wait()
