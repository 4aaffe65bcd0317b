"""Confirming the timings that an interrupted run had left waiting for their devices' checks.

A device may have been mended since, so a check now would prove nothing. Instead the last timing of
each is measured again, anywhere. If it was right, so were those before it.
"""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Generic

import trio

from rpcstack.tuner.readings import are_comparable, time_in
from rpcstack.tuner.retry import Trial, Value

_MOST_WITNESSES = 3  # One may differ by noise. After these, the rest are all measured again.


@dataclass
class _Saved(Generic[Value]):
    """A timing in the journal."""

    trial: Trial[Value]
    next: "_Saved[Value] | None" = None  # On its device.
    doubts: int = 0  # How many have differed, from the last one back to this. 0: it is trusted.
    is_judged: trio.Event = field(default_factory=trio.Event)


class SavedTimings(Generic[Value]):
    """Gives each saved timing its result: itself, or a new one."""

    def __init__(
        self,
        held: Iterable[tuple[int, Trial[Value]]],
        window: int,
        seconds: Callable[[Value], float | None] | None,
    ) -> None:
        """`held` has them in the order in which they were measured, each with its run's number."""
        self._seconds = seconds
        self._saved: dict[int, _Saved[Value]] = {}
        latest: dict[object, _Saved[Value]] = {}
        for run, trial in held:
            # None may wait for a candidate that the window keeps out until it has finished.
            series = run, trial.device, trial.index // window
            self._saved[trial.index] = saved = _Saved(trial)
            if series in latest:
                latest[series].next = saved
            latest[series] = saved

    def __contains__(self, index: int) -> bool:
        return index in self._saved

    async def settle(
        self, index: int, measure: Callable[[bool], Awaitable[Trial[Value]]]
    ) -> Trial[Value]:
        """`measure` is told whether others wait for its result."""
        saved, doubts = self._saved[index], 0
        if saved.next:
            await saved.next.is_judged.wait()
            saved.doubts = doubts = saved.next.doubts
            if not 0 < doubts < _MOST_WITNESSES:
                saved.is_judged.set()
                return await measure(False) if doubts else saved.trial
        trial = await measure(True)
        saved.doubts = 0 if self._agree(trial, saved.trial) else doubts + 1
        saved.is_judged.set()
        return trial

    def _agree(self, *trials: Trial[Value]) -> bool:
        new, old = (one.outcome == "ok" and time_in(one.value, self._seconds) for one in trials)
        return bool(new and old and are_comparable(new / old))
