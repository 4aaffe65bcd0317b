"""Virtual time, and waiting on it cheaply."""

import heapq
import itertools
import math
from typing import cast

import trio
from trio.lowlevel import Abort, Task


class VirtualClock(trio.abc.Clock):
    """Jumps to the next deadline or alarm whenever no task can run.

    trio's MockClock first makes sure that no real I/O is pending, at the price of another turn of
    the loop for every message. A simulation has none.
    """

    def __init__(self) -> None:
        self.now = 0.0
        self._rings: list[tuple[float, int, Alarm, Task]] = []  # A heap.
        self._numbers = itertools.count()

    def start_clock(self) -> None:
        pass

    def current_time(self) -> float:
        return self.now

    def deadline_to_sleep_time(self, deadline: float) -> float:
        rings = self._rings
        while rings and rings[0][0] <= deadline:
            when, _, alarm, task = heapq.heappop(rings)
            if alarm.wake_if_due(task, when):
                deadline = when
        if deadline == math.inf:
            return deadline
        self.now = max(self.now, deadline)
        return 0

    def schedule(self, when: float, alarm: "Alarm", task: Task) -> None:
        heapq.heappush(self._rings, (when, next(self._numbers), alarm, task))


def current_clock() -> VirtualClock:
    return cast(VirtualClock, trio.lowlevel.current_clock())


class Alarm:
    """Wakes its waiters at a time that others may bring forward.

    Every simulated message waits on one. trio's own sleep would cost each a cancel scope and an
    exception, and take three times as long.
    """

    def __init__(self, clock: VirtualClock) -> None:
        self._clock = clock
        self._due_at: dict[Task, float] = {}

    async def wait(self, until: float) -> None:
        task = trio.lowlevel.current_task()

        def abort(_: object) -> Abort:
            del self._due_at[task]
            return Abort.SUCCEEDED

        self._due_at[task] = until
        if until < math.inf:
            self._clock.schedule(until, self, task)
        await trio.lowlevel.wait_task_rescheduled(abort)

    def ring_at(self, when: float) -> None:
        for task, due_at in [*self._due_at.items()]:
            if when <= self._clock.now:
                self.wake_if_due(task, due_at)
            elif when < due_at:
                self._due_at[task] = when
                self._clock.schedule(when, self, task)

    def wake_if_due(self, task: Task, when: float) -> bool:
        """False if the task has since been woken, cancelled or given an earlier time."""
        if self._due_at.get(task) != when:
            return False
        del self._due_at[task]
        trio.lowlevel.reschedule(task)
        return True


async def sleep(seconds: float) -> None:
    clock = current_clock()
    await Alarm(clock).wait(clock.now + seconds)
