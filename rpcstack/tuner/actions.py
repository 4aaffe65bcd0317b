"""What the planner is told of its surroundings, and what it asks the dispatcher to do."""

from collections.abc import Callable
from typing import Any, NamedTuple

from rpcstack.events import AnyEvent
from rpcstack.tuner.retry import Candidate, Trial


class Terms(NamedTuple):
    """The settings of one tuner. Its waits are shares of `reply_s`, which is 5 s by default."""

    key: str
    measurers: int
    reply_s: float
    absence_s: float  # How long one particular device is waited for.
    seconds: Callable[[Any], float | None] | None = None
    cooldown_s: float = 0
    least_between_checks: int = 0  # Trials on one device.


class Finish(NamedTuple):
    """Give the candidate its result."""

    candidate: Candidate
    trial: Trial[Any]


class Hold(NamedTuple):
    """Save a timing that waits to be confirmed, or with None, forget it."""

    candidate: Candidate
    trial: Trial[Any] | None


Action = Finish | Hold | AnyEvent  # An event is to be logged.
Emit = Callable[[Action], None]
