"""Which devices get no candidates, and when each is asked whether it has recovered."""

from collections import defaultdict
from typing import Literal, NamedTuple

from rpcstack.events import AllResting, Resting, Returned
from rpcstack.tuner.actions import Emit, Terms
from rpcstack.tuner.roster import Device, Roster

Ailment = Literal["sick", "slow", "fast"]


class Rest(NamedTuple):
    """Why a device is resting, and until when."""

    ailment: Ailment
    since: float
    backoff_s: float
    ask_at: float


class Rests:
    """A device is working unless it has a Rest."""

    def __init__(self, roster: Roster, terms: Terms, emit: Emit) -> None:
        self.complaint = ""  # Why the last device was rested.
        self._roster = roster
        self._terms = terms
        self._emit = emit
        self._rests: dict[Device, Rest] = {}
        self._rested_s: dict[Device, float] = defaultdict(float)
        self._has_said_all_rest = False

    def of(self, device: Device) -> Rest | None:
        return self._rests.get(device)

    def ailment(self, device: Device) -> Ailment | None:
        return self._rests[device].ailment if device in self._rests else None

    def working(self) -> list[Device]:
        return [device for device in self._roster.present() if device not in self._rests]

    def rested_s(self, device: Device, now: float) -> float:
        rest = self.of(device)
        return self._rested_s[device] + (now - rest.since if rest else 0)

    def rest(
        self, device: Device, ailment: Ailment, reason: str, asking_took_s: float, now: float
    ) -> None:
        """Begin a rest, or make it longer."""
        if not (rest := self.of(device)):
            rest = self._rests[device] = Rest(ailment, now, 0, now)
            self._emit(Resting(str(device), reason))
        reply_s, self.complaint = self._terms.reply_s, f"{device} {reason}"
        backoff_s = min(max(2 * rest.backoff_s, reply_s / 5), 6 * reply_s)
        # Asking one that hangs takes a measurer away from the devices that work.
        ask_at = now + max(backoff_s, 4 * asking_took_s if self.working() else 0)
        self._rests[device] = Rest(ailment, rest.since, backoff_s, ask_at)

    def restore(self, device: Device, now: float) -> None:
        if rest := self._rests.pop(device, None):
            self._rested_s[device] += now - rest.since
            self._has_said_all_rest = False
            self._emit(Returned(str(device), now - rest.since))

    def tell_if_all_rest(self) -> None:
        is_news = self._rests and not self._has_said_all_rest
        if is_news and self._roster.present() and not self.working():
            self._has_said_all_rest = True
            self._emit(AllResting(self._terms.key, self.complaint))
