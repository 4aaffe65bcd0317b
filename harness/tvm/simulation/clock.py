"""Virtual time, and waiting on it cheaply."""

import heapq
import itertools
import math
from collections.abc import Awaitable
from typing import cast

import trio
from trio.lowlevel import Abort, current_task, reschedule, wait_task_rescheduled


class VirtualClock(trio.abc.Clock):
    """Jumps to the next deadline or alarm whenever no task can run.

    trio's MockClock first makes sure that no real I/O is pending, at the price of another turn of
    the loop for every message. A simulation has none.
    """

    def __init__(self) -> None:
        self.now = 0.0
        self._rings: list[tuple[float, int, _Sleeper]] = []  # A heap.
        self._numbers = itertools.count()

    def start_clock(self) -> None:
        pass

    def current_time(self) -> float:
        return self.now

    def deadline_to_sleep_time(self, deadline: float) -> float:
        rings = self._rings
        while rings and rings[0][0] <= deadline:
            when, _, sleeper = heapq.heappop(rings)
            if sleeper.due_at == when:  # Or else it has been woken or cancelled since.
                sleeper.wake()
                deadline = when
        if deadline == math.inf:
            return deadline
        if deadline > self.now:
            self.now = deadline
        return 0

    def schedule(self, sleeper: "_Sleeper", when: float) -> None:
        sleeper.due_at = when
        heapq.heappush(self._rings, (when, next(self._numbers), sleeper))


def current_clock() -> VirtualClock:
    return cast(VirtualClock, trio.lowlevel.current_clock())


class _Sleeper:
    """A task that waits on an alarm."""

    __slots__ = ("_others", "_task", "due_at")

    def __init__(self, others: list["_Sleeper"]) -> None:
        self.due_at = math.inf
        self._task = current_task()
        self._others = others
        others.append(self)

    def wake(self) -> None:
        self.leave()
        reschedule(self._task)

    def leave(self, _: object = None) -> Abort:
        self.due_at = math.nan
        self._others.remove(self)
        return Abort.SUCCEEDED


class Alarm:
    """Wakes its waiters at a time that others may bring forward.

    Every simulated message waits on one. trio's own sleep would cost each a cancel scope and an
    exception, and take three times as long.
    """

    def __init__(self, clock: VirtualClock) -> None:
        self._clock = clock
        self._sleepers: list[_Sleeper] = []

    def wait(self, until: float) -> Awaitable[object]:
        """Await it at once."""
        sleeper = _Sleeper(self._sleepers)
        if until < math.inf:
            self._clock.schedule(sleeper, until)
        return wait_task_rescheduled(sleeper.leave)

    def ring_at(self, when: float) -> None:
        if when <= self._clock.now:
            while self._sleepers:
                self._sleepers[0].wake()
        for sleeper in self._sleepers:
            if when < sleeper.due_at:
                self._clock.schedule(sleeper, when)


async def sleep(seconds: float) -> None:
    clock = current_clock()
    await Alarm(clock).wait(clock.now + seconds)
