"""Waiting, always with a bound."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

import trio

from harness.errors import Stuck
from harness.history.description import Limits
from harness.history.events import Stalled
from harness.history.recorder import Recorder
from rpcstack.tasks import background

T = TypeVar("T")


class Waits:
    """Waits at a target's pace, and records each bound that it misses."""

    def __init__(self, limits: Limits, recorder: Recorder) -> None:
        self.limits = limits
        self._recorder = recorder
        self._excused_until = -math.inf

    async def poll(
        self, look: Callable[[], Awaitable[T]], is_done: Callable[[T], object], within_s: float
    ) -> T:
        """Look until it is done or the time is up, and return the last thing seen."""
        deadline = trio.current_time() + within_s
        pause_s = self.limits.slack_s / 30
        while True:
            is_last = trio.current_time() >= deadline
            seen = await look()
            if is_done(seen) or is_last:
                return seen
            await trio.sleep_until(min(deadline, trio.current_time() + pause_s))
            pause_s = min(pause_s * 1.3, self.limits.heartbeat_s / 4)

    @asynccontextmanager
    async def bounded(self, what: str, within_s: float) -> AsyncIterator[Callable[[], None]]:
        """Raise Stuck unless the block ends, or calls what it is given, this often."""
        progress_at = trio.current_time()

        def progress() -> None:
            nonlocal progress_at
            progress_at = trio.current_time()

        async def guard() -> None:
            while (due := max(progress_at, self._excused_until) + within_s) > trio.current_time():
                await trio.sleep_until(due)
            raise self.stuck(what, within_s)

        async with background(guard):
            yield progress

    def excuse(self, for_s: float) -> None:
        """Count no bound until then: a fault that heals by itself explains the lack of progress."""
        self._excused_until = max(self._excused_until, trio.current_time() + for_s)

    def stuck(self, what: str, for_s: float = 0) -> Stuck:
        self._recorder.add(Stalled(self._recorder.now(), what, for_s))
        return Stuck(what)
