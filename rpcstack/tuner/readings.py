"""What one run says of a device's speed, and which of several runs agree."""

import math
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from statistics import median
from typing import Any, Literal, NamedTuple, TypeVar

TOLERANCE = 1.5  # Times that differ by this factor are not comparable.
ABSURD = (
    8  # Neither heat nor a governor makes this much difference. A kernel that did not run does.
)

Key = TypeVar("Key")
Side = Literal["slow", "fast"]


def time_in(value: Any, seconds: Callable[[Any], float | None] | None) -> float | None:
    if seconds:
        value = seconds(value)
    elif not isinstance(value, Real) or isinstance(value, Integral):
        return None
    return float(value) if value is not None and 0 < value < math.inf else None


def are_comparable(ratio: float) -> bool:
    return 1 / TOLERANCE < ratio < TOLERANCE


class Reading(NamedTuple):
    """One run of a candidate: the time in its value, and the time by our own clock."""

    seconds: float
    took_s: float
    is_certain: bool = True  # Or else its value is a float that may not be a time at all.

    def side_of(self, pace: "Reading") -> Side | None:
        """None if they agree."""
        if are_comparable(self.seconds / pace.seconds):
            return None
        lesser, greater = sorted((self, pace))
        if self.is_certain or _is_borne_out(lesser, greater):
            return "slow" if self.seconds > pace.seconds else "fast"
        return None

    def rescaled(self, old: "Reading", new: "Reading") -> "Reading":
        """As it would be for another candidate, on which `old` would have been `new`."""
        ratio = self.seconds / old.seconds
        took_s = new.took_s * self.took_s / old.took_s if old.took_s else new.took_s
        return Reading(new.seconds * ratio, took_s, self.is_certain)


def _is_borne_out(lesser: Reading, greater: Reading) -> bool:
    """A session's overhead may dwarf its kernel, so half of the values' difference is enough."""
    longer_s = greater.took_s - lesser.took_s
    if longer_s > min(lesser.took_s / 10, (greater.seconds - lesser.seconds) / 2):
        return True
    # A broken timer: the run took as long as ever, and only the greater value fits that.
    fits = ABSURD * lesser.seconds <= greater.seconds <= greater.took_s
    return fits and lesser.took_s < TOLERANCE * greater.took_s


def typical(readings: Iterable[Reading]) -> Reading:
    seconds, took_s, certainties = zip(*readings, strict=True)
    return Reading(median(seconds), median(took_s), certainties[0])


def largest_group(votes: Mapping[Key, Reading], former: Reading | None) -> list[Key]:
    """Those that agree with one of them. Of equal groups, the one nearest the former pace wins.

    With no former pace the quickest does, unless it is too quick to believe.
    """
    groups = {
        centre: [key for key, vote in votes.items() if not vote.side_of(centre)]
        for centre in votes.values()
    }
    size = max(map(len, groups.values()), default=0)
    if not (tied := sorted(centre for centre, group in groups.items() if len(group) == size)):
        return []
    if former:
        return groups[min(tied, key=lambda one: abs(math.log(one.seconds / former.seconds)))]
    return groups[next(one for one in tied if ABSURD * one.seconds > tied[-1].seconds)]
