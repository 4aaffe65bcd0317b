"""Writing the history, and waiting for something to appear in it."""

import itertools
from collections.abc import Callable
from typing import Any, TypeVar

import trio

from harness.history.events import Event

E = TypeVar("E", bound=Event)


class Recorder:
    """Keeps a scenario's events and its clock."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.origin = trio.current_time()
        self.numbers = itertools.count(1)  # For sessions, jobs, faults and runs alike.
        self._listeners: dict[type, dict[Callable[[Any], None], None]] = {}

    def now(self) -> float:
        return trio.current_time() - self.origin

    def add(self, event: E) -> E:
        self.events.append(event)
        for listener in tuple(self._listeners.get(type(event), ())):
            listener(event)
        return event

    def listen(self, kind: type[E], listener: Callable[[E], None]) -> None:
        self._listeners.setdefault(kind, {})[listener] = None

    async def next(self, kind: type[E], matches: Callable[[E], bool] = lambda _: True) -> E:
        found: list[E] = []
        arrived = trio.Event()

        def consider(event: E) -> None:
            if matches(event):
                found.append(event)
                arrived.set()

        self.listen(kind, consider)
        try:
            await arrived.wait()
        finally:
            del self._listeners[kind][consider]
        return found[0]
