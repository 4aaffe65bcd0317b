"""A simulated process: tasks that can be stopped and killed together, and what they hold open."""

import itertools
import math
import traceback
from collections.abc import Awaitable, Callable, Iterator
from signal import SIGKILL
from typing import Protocol

import trio
from trio.lowlevel import checkpoint_if_cancelled

from harness.tvm.simulation.clock import Alarm, sleep


class Descriptor(Protocol):
    """Something that closes when its process ends."""

    def close(self) -> None: ...


class ProcessTable:
    """What all the processes of one simulation share."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self.nursery = nursery
        self.pids = itertools.count(100)
        self.crashes: list[str] = []


class Process:
    """A group of tasks that can be stopped and killed as one."""

    def __init__(self, table: ProcessTable, parent: "Process | None" = None) -> None:
        self.table = table
        self.pid = next(table.pids)
        self.status: int | None = None  # Until it ends.
        self.ended = trio.Event()
        self.ended_at = math.inf
        self.descriptors: dict[Descriptor, None] = {}
        self.on_end: list[Callable[[], object]] = []
        self.exit_hooks_s = 0.0
        self.stopped_s = 0.0  # In all, not counting the present stop.
        self.ignores_sigterm = False
        self.mark: object = parent.mark if parent else None  # As in its environment.
        # Who takes its children when it ends. With nobody, they end too.
        self.adopter: Process | None = parent.adopter if parent else None
        self.parent = parent
        self._children: dict[Process, None] = {}
        self._tasks: dict[trio.CancelScope, None] = {}
        self._stopped_by: dict[str, None] = {}
        self._stopped_at = 0.0
        self._resumed = trio.Event()
        if parent:
            parent._children[self] = None

    @property
    def is_alive(self) -> bool:
        return self.status is None

    def tree(self) -> Iterator["Process"]:
        if self.is_alive:
            yield self
        for child in tuple(self._children):
            yield from child.tree()

    def start(self, main: Callable[[], Awaitable[object]], *, is_main: bool = True) -> None:
        """Start a thread. The process ends with its main one."""
        scope = trio.CancelScope()
        self._tasks[scope] = None

        async def run() -> None:
            status = 0
            try:
                with scope:
                    await main()
            except SystemExit as leaving:
                status = leaving.code if isinstance(leaving.code, int) else 1
            except Exception:
                status = 1
                if self.is_alive:
                    self.table.crashes.append(traceback.format_exc())
            del self._tasks[scope]
            if is_main:
                self.end(status)

        if self.is_alive:
            self.table.nursery.start_soon(run)

    def end(self, status: int = -SIGKILL) -> None:
        """Without an adopter its descendants go too, as the stack's fork servers see to."""
        if not self.is_alive:
            return
        # First, so that the `finally` blocks of its cancelled tasks can do nothing.
        self.status, self.ended_at = status, trio.current_time()
        for child in tuple(self._children):
            if self.adopter:
                child.orphan()
            else:
                child.end()
        for descriptor in tuple(self.descriptors):
            descriptor.close()
        for scope in self._tasks:
            scope.cancel()
        if self.parent:
            del self.parent._children[self]
        self._resumed.set()
        self.ended.set()
        for callback in self.on_end:
            callback()

    def orphan(self) -> None:
        if self.parent and self.adopter:
            del self.parent._children[self]
            self.parent, self.adopter._children[self] = self.adopter, None

    def is_stopped_by(self, *reasons: str) -> bool:
        return any(reason in self._stopped_by for reason in reasons)

    def stop(self, reason: str) -> None:
        if not self._stopped_by:
            self._stopped_at, self._resumed = trio.current_time(), trio.Event()
        self._stopped_by[reason] = None

    def resume(self, reason: str) -> None:
        if reason in self._stopped_by:
            del self._stopped_by[reason]
            if not self._stopped_by:
                self.stopped_s += trio.current_time() - self._stopped_at
                self._resumed.set()

    def scheduled(self) -> Awaitable[None]:
        """Every host call passes here. A stopped process cannot even notice its own timeouts."""
        return self._wait_until_resumed() if self._stopped_by else checkpoint_if_cancelled()

    async def _wait_until_resumed(self) -> None:
        while self._stopped_by and self.is_alive:
            with trio.CancelScope(shield=True):
                await self._resumed.wait()
        await checkpoint_if_cancelled()

    async def wait(self, what: Callable[[], Awaitable[object]]) -> None:
        try:
            await what()
        finally:
            if self._stopped_by:
                await self.scheduled()

    async def wait_for(self, alarm: Alarm, until: float) -> None:
        try:
            await alarm.wait(until)
        finally:
            if self._stopped_by:
                await self.scheduled()

    async def work(self, seconds: float) -> None:
        """Take this much running time, which does not pass while the process is stopped."""
        while seconds > 0:
            before_s = self.stopped_s
            await sleep(seconds)
            await self.scheduled()
            seconds = min(seconds, self.stopped_s - before_s)
