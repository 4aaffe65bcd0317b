"""How long a peer's silence is innocent, by the pace it has promised or been seen to keep."""

import math

MISSED_POLLS = 3
_GAPS_TO_LEARN = 2
_SHORTEST_SEEN_PACE_S = 2.0  # The stock Python and C++ servers' pace.


class Lease:
    """Says when a silent peer is to be given up on."""

    __slots__ = ("_gaps_s", "_heard_at", "_quiet_s", "promised_s")

    def __init__(self, now: float) -> None:
        self.promised_s: float | None = None
        self._heard_at = now
        self._quiet_s = 0.0
        self._gaps_s: tuple[float, ...] = ()

    def heard(self, now: float) -> None:
        self._quiet_s, self._heard_at = now - self._heard_at, now

    def polled(self) -> None:
        """What was just heard was a poll. A burst of them shows no pace."""
        if self._quiet_s > _SHORTEST_SEEN_PACE_S / 4:
            self._gaps_s = (*self._gaps_s, self._quiet_s)[-_GAPS_TO_LEARN:]

    def expires_at(self, is_offering: bool) -> float:
        if self.promised_s is not None:
            return self._heard_at + MISSED_POLLS * self.promised_s
        # Stock servers poll only while they are idle.
        if is_offering and len(self._gaps_s) == _GAPS_TO_LEARN:
            return self._heard_at + MISSED_POLLS * max(_SHORTEST_SEEN_PACE_S, *self._gaps_s)
        return math.inf
