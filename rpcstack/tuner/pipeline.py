"""Build, measure and record through bounded queues, with results in input order."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Generic, TypeVar

import trio
from msgspec import Struct

from rpcstack.tasks import together

Item = TypeVar("Item")
Built = TypeVar("Built")
Result = TypeVar("Result")


class Shape(Struct, frozen=True):
    """How much of each stage's work may go on at once."""

    builders: int = 1
    measurers: int = 1
    built_capacity: int = 5
    measured_capacity: int = 10
    # How far the others may run ahead of one slow trial, whose turn holds their results back.
    window: int = 1024

    def __post_init__(self) -> None:
        if min(self.builders, self.measurers, self.window) < 1:
            raise ValueError("a pipeline needs a builder, a measurer and a window of at least 1")


class Pipeline(Generic[Item, Built, Result]):
    """Builds, submits and records items, and keeps their order.

    `submit` returns once it has taken an item, and gives what to await for the result.

    A result may wait for later items, so `on_full` is told whether any more can come before it.
    """

    def __init__(
        self,
        build: Callable[[int, Item], Awaitable[Built]],
        submit: Callable[[int, Built], Awaitable[Callable[[], Awaitable[Result]]]],
        record: Callable[[Result], Awaitable[None]],
        on_full: Callable[[bool], None],
        shape: Shape,
    ) -> None:
        self._build = build
        self._submit = submit
        self._record = record
        self._on_full = on_full
        self._shape = shape
        self._window = trio.Semaphore(shape.window)
        self._results: dict[int, Result] = {}
        self._submitted = self._turn = 0
        self._is_exhausted = False
        self._changed = trio.Event()

    async def run(self, items: Iterable[Item]) -> None:
        numbered = enumerate(items)
        built_in, built_out = trio.open_memory_channel[tuple[int, Built]](
            self._shape.built_capacity
        )
        async with together() as nursery:
            with built_in:
                for _ in range(self._shape.builders):
                    nursery.start_soon(self._keep_building, numbered, built_in.clone())
            nursery.start_soon(self._keep_recording)
            async for index, built in built_out:
                while self._is_recorder_behind():
                    await self._changed.wait()
                nursery.start_soon(self._collect, index, await self._submit(index, built))
                self._submitted += 1
                self._tell_if_full()
            self._is_exhausted = True
            self._announce()

    async def _keep_building(
        self, numbered: "enumerate[Item]", outlet: trio.MemorySendChannel[tuple[int, Built]]
    ) -> None:
        with outlet:
            while True:
                await self._window.acquire()
                if (entry := next(numbered, None)) is None:
                    self._window.release()
                    return
                await outlet.send((entry[0], await self._build(*entry)))

    async def _collect(self, index: int, result: Callable[[], Awaitable[Result]]) -> None:
        self._results[index] = await result()
        self._announce()

    async def _keep_recording(self) -> None:
        while not self._is_exhausted or self._turn < self._submitted:
            if self._turn not in self._results:
                await self._changed.wait()
                continue
            await self._record(self._results[self._turn])
            del self._results[self._turn]
            self._turn += 1
            self._window.release()
            self._announce()

    def _is_recorder_behind(self) -> bool:
        turns = range(self._turn, self._turn + self._shape.measured_capacity + 1)
        return all(turn in self._results for turn in turns)

    def _tell_if_full(self) -> None:
        is_window_full = self._submitted - self._turn >= self._shape.window
        self._on_full(self._is_exhausted or (is_window_full and self._turn not in self._results))

    def _announce(self) -> None:
        self._tell_if_full()
        self._changed.set()
        self._changed = trio.Event()
