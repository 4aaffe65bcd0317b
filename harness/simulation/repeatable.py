"""Repeatable runs of trio. The only place that touches its private names."""

import sys
from collections.abc import Awaitable, Callable
from random import Random
from typing import Any, TypeVar
from unittest import mock

import trio

from harness.errors import WrongUse
from harness.simulation.clock import VirtualClock

T = TypeVar("T")

# trio keeps these two so that Hypothesis can repeat its runs.
_SCHEDULER, _IS_DETERMINISTIC, _RANDOM = "trio._core._run", "_ALLOW_DETERMINISTIC_SCHEDULING", "_r"


class _Shuffler(Random):
    """Orders the tasks of a turn, of which there is nearly always one."""

    def shuffle(self, x: Any) -> None:
        if len(x) > 1:
            x.sort(key=lambda _: self.random())


def vet_trio() -> None:
    for name in _IS_DETERMINISTIC, _RANDOM:
        if not hasattr(sys.modules.get(_SCHEDULER), name):
            raise WrongUse(
                f"a simulation needs {_SCHEDULER}.{name} to be repeatable, and trio "
                f"{trio.__version__} lacks it; install 'trio<0.36', or choose a real target"
            )


def run_repeatably(main: Callable[[], Awaitable[T]], seed: int) -> T:
    vet_trio()
    with (
        # Without it, tasks that wake at the same instant are ordered by their addresses.
        mock.patch(f"{_SCHEDULER}.{_IS_DETERMINISTIC}", True),
        mock.patch(f"{_SCHEDULER}.{_RANDOM}", _Shuffler(seed)),
    ):
        return trio.run(main, clock=VirtualClock())
