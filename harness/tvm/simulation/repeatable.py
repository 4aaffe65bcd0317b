"""Repeatable runs of trio. The only place that touches its private names."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from random import Random
from typing import Any, TypeVar
from unittest import mock

import trio

from harness.errors import WrongUse
from harness.tvm.simulation.clock import VirtualClock

T = TypeVar("T")


class _Shuffler(Random):
    """Orders the tasks of a turn, of which there is nearly always one."""

    def shuffle(self, x: Any) -> None:
        if len(x) > 1:
            x.sort(key=lambda _: self.random())


@cache
def vet_trio() -> None:
    """By trying it: pytest-trio sets one of these names, whether or not trio still reads it."""
    shuffler = mock.Mock(wraps=_Shuffler())
    with suppress(AttributeError):
        _run(trio.lowlevel.checkpoint, shuffler)
    if not shuffler.shuffle.called:
        raise WrongUse(
            "a simulation needs _r and _ALLOW_DETERMINISTIC_SCHEDULING in trio._core._run, and "
            f"trio {trio.__version__} lacks one; install 'trio<0.36', or choose a real target"
        )


def run_repeatably(main: Callable[[], Awaitable[T]], seed: int) -> T:
    vet_trio()
    return _run(main, _Shuffler(seed))


def _run(main: Callable[[], Awaitable[T]], shuffler: Random) -> T:
    # trio keeps both so that Hypothesis can repeat its runs. Without the first, tasks that wake at
    # the same instant are ordered by their addresses.
    with mock.patch.multiple("trio._core._run", _ALLOW_DETERMINISTIC_SCHEDULING=True, _r=shuffler):
        return trio.run(main, clock=VirtualClock())
