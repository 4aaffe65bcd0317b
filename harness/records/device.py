"""One device's night, pieced together from a tracker's entries. Times are seconds into it."""

import math
from array import array
from collections import Counter
from dataclasses import dataclass
from operator import sub

from msgspec.structs import replace

from harness.results.devices import DeviceAccount
from rpcstack.protocol import record

# TVM's Java server connects anew for each session, and a gateway does to take an offer back.
_BLINK_S = 0.5
_RELAPSE_S = 2  # A device that thaws speaks, and then finds that it must connect again.
_RECONNECT_S = 15  # With a tracker that has come back.
# The reasons for being out that are news. The others follow from a failure that is counted already.
_COUNTED = ("disconnect", "silence", "stuck", "unhealthy", "unreachable")


@dataclass(slots=True)
class Outage:
    """A time in which a device could not serve."""

    began: float
    cause: str
    ended: float = math.inf
    shortest_s: float = _BLINK_S  # That counts.

    @property
    def counts(self) -> bool:
        return self.ended - self.began >= self.shortest_s


class DeviceNight:
    """Follows a device's sessions, outages and failures."""

    def __init__(self, name: str, key: str) -> None:
        self.name, self.key = name, key
        self.addresses = {name: None}
        self.starts, self.ends = array("d"), array("d")  # Of sessions. There may be millions.
        self.outages: list[Outage] = []
        self.failures: list[tuple[float, str, int]] = []  # Time, kind and count.
        self.is_present = False
        self._failed_s = 0.0
        self._is_failure_paid = True
        self._is_silent = False
        self._status: record.Status | None = None

    def grant(self, now: float) -> None:
        if not self.is_present or self._is_out:
            self.offer(now)
        if len(self.ends) < len(self.starts):
            self.ends.append(now)
        self.starts.append(now)
        self._is_failure_paid = False

    def offer(self, now: float) -> None:
        self._end_session(now)
        self.is_present = True
        if not self._is_silent:
            self._end_outage(now)

    def change(self, now: float, change: record.Change) -> None:
        self.is_present, self._is_silent = change != "left", change == "fell silent"
        if change in ("left", "fell silent"):
            self._begin_outage(now, "disconnect" if change == "left" else "silence")
        elif not (self._status and self._status.out):
            self._end_outage(now)

    def report(self, now: float, status: record.Status) -> None:
        if before := self._status:  # Or else its counts are of a time before the record.
            for kind, count in _news(before, status).items():
                self.failures.append((now, kind, count))
                if kind not in ("restart", "reboot") and not self._is_failure_paid:
                    self._is_failure_paid = True
                    self._end_session(now)
                    self._failed_s += self.ends[-1] - self.starts[-1]
        # The last words for a stuck server come from its launcher, which gives no counts.
        self._status = (
            status if status.out != "stuck" or not before else replace(before, out="stuck")
        )
        if not status.out:
            self._end_outage(now)
        elif before or status.out != "starting":
            self._begin_outage(now, status.out)

    def lose_tracker(self, now: float) -> None:
        self._end_session(now)
        if self._is_out:
            self.outages[-1].ended = now
            if not self.outages[-1].counts:  # It only left with the tracker.
                self.outages.pop()
                self.is_present = True

    def regain_tracker(self, now: float) -> None:
        was_serving = self.is_present and not self._is_silent
        self.is_present = self._is_silent = False
        if was_serving:
            self.outages.append(Outage(now, "disconnect", shortest_s=_RECONNECT_S))
        else:
            self.outages.append(Outage(now, "still out"))

    def conclude(self, end: float) -> DeviceAccount:
        is_out = self._is_out
        held_s = end - self.starts[-1] if len(self.ends) < len(self.starts) else 0
        self._end_session(end)
        self._end_outage(end)
        failures = Counter(one.cause for one in self.outages if one.cause in _COUNTED)
        for _, kind, count in self.failures:
            failures[kind] += count
        lengths = [one.ended - one.began for one in self.outages]
        longest_s = max(map(sub, self.ends, self.starts), default=0)
        notes = ["out at the end"] * (
            is_out and bool(self.outages) and self.outages[-1].ended == end
        )
        notes += ["its longest session had not ended"] * (held_s == longest_s > _RECONNECT_S)
        if self._status is None:
            notes.append("a stock server, which reports no failed session")
        elif self._status.last_failure:
            notes.append(f"last failure: {self._status.last_failure}")
        if others := list(self.addresses)[1:]:
            notes.append(f"also at {', '.join(others[:3])}")
        return DeviceAccount(
            self.name,
            self.key,
            len(self.starts),
            dict(failures.most_common()),
            round(sum(lengths) + self._failed_s, 3),
            round(max(lengths, default=0), 3),
            round(longest_s, 3),
            "; ".join(notes),
        )

    @property
    def has_left(self) -> bool:
        """On its own, and not because the tracker did."""
        return not self.is_present and self._is_out and self.outages[-1].shortest_s == _BLINK_S

    @property
    def _is_out(self) -> bool:
        return bool(self.outages) and self.outages[-1].ended == math.inf

    def _end_session(self, now: float) -> None:
        if len(self.ends) < len(self.starts):
            self.ends.append(now)

    def _begin_outage(self, now: float, cause: str) -> None:
        self._end_session(now)
        if self._is_out:
            last = self.outages[-1]
            # A gateway takes its offer back first, and says why just afterwards.
            if last.cause == "disconnect" and cause not in ("disconnect", "silence", "starting"):
                last.cause = cause
        elif (
            self.outages
            and now - self.outages[-1].ended < _RELAPSE_S
            and self._is_unused_since(self.outages[-1].ended)
        ):
            self.outages[-1].ended = math.inf
        else:
            self.outages.append(Outage(now, cause))

    def _is_unused_since(self, then: float) -> bool:
        return len(self.starts) < 2 or self.starts[-2] < then  # A waiting client gets one grant.

    def _end_outage(self, now: float) -> None:
        if self._is_out:
            self.outages[-1].ended = now
            if not self.outages[-1].counts:
                self.outages.pop()


def _news(before: record.Status, after: record.Status) -> Counter[str]:
    def counts(status: record.Status) -> Counter[str]:
        return Counter(status.failures | {"restart": status.restarts, "reboot": status.reboots})

    if before.instance == after.instance:
        return counts(after) - counts(before)
    has_rebooted = before.boot and after.boot and before.boot != after.boot
    return counts(after) + Counter(["reboot" if has_rebooted else "restart"])
