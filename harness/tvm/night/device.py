"""One device's night, pieced together from a tracker's entries. Times are seconds into it."""

import math
from array import array
from collections import Counter
from dataclasses import dataclass, field
from operator import sub

from msgspec.structs import replace

from harness.results.devices import DeviceAccount
from rpcstack.protocol import record

# TVM's Java server connects anew for each session, and a gateway does to take an offer back.
_BLINK_S = 0.5
_RELAPSE_S = 2  # A device that thaws speaks, and then finds that it must connect again.
_RECONNECT_S = 15  # With a tracker that has come back.
_OVERDUE_S, _OVERDUE_FACTOR = 60, 10  # For a stock server's last session, beside its others.
# The reasons for being out that are news. The others follow from a failure that is counted already.
_COUNTED = ("disconnect", "silence", "stuck", "unhealthy", "unreachable", "quarantined")
_ABSENCES = ("disconnect", "silence")


@dataclass(slots=True)
class Outage:
    """A time in which a device could not serve."""

    began: float
    causes: list[str]
    ended: float = math.inf
    shortest_s: float = _BLINK_S  # That counts.
    cut_s: float = 0  # The length of the session that it cut off.
    counted_before: list[str] = field(default_factory=list)  # It goes on from an earlier one.

    @property
    def counts(self) -> bool:
        return self.ended - self.began >= self.shortest_s


class DeviceNight:
    """Follows a device's sessions, outages and failures."""

    def __init__(self, name: str, address: str, key: str) -> None:
        self.name, self.key = name, key
        self.address = address  # The latest. Behind a gateway, it is its name.
        self.addresses = {address: None}
        self.starts, self.ends = array("d"), array("d")  # Of sessions. There may be millions.
        self.outages: list[Outage] = []
        self.failures: list[tuple[float, str, int]] = []  # Time, kind and count.
        self._is_present = self._is_silent = False
        self._failed_s = 0.0
        self._unsettled_s = 0.0  # Of its last session, if that has ended and may yet prove a loss.
        self._unfinished_s = 0.0  # Likewise, if it ended only with the tracker.
        self._status: record.Status | None = None

    @property
    def is_live(self) -> bool:
        return self._is_present and not self._is_silent

    @property
    def has_gone(self) -> bool:
        """On its own, and not because the tracker did."""
        return not self.is_live and self._is_out and self.outages[-1].shortest_s == _BLINK_S

    @property
    def has_status(self) -> bool:
        return self._status is not None

    def grant(self, now: float) -> None:
        self.offer(now)
        self.starts.append(now)
        self._unsettled_s = 0

    def offer(self, now: float) -> None:
        self._end_session(now)
        self._is_present, self._unfinished_s = True, 0
        if not self._is_silent:
            self._end_outage(now)

    def change(self, now: float, change: record.Change) -> None:
        self._is_present, self._is_silent = change != "left", change == "fell silent"
        if not self.is_live:
            self._begin_outage(now, "disconnect" if change == "left" else "silence")
        elif not (self._status and self._status.out):
            self._end_outage(now)

    def report(self, now: float, status: record.Status) -> None:
        if before := self._status:  # Or else its counts are of a time before the record.
            for kind, count in _news(before, status).items():
                self.failures.append((now, kind, count))
                if kind not in ("restart", "reboot"):
                    self._end_session(now)
                    self._failed_s, self._unsettled_s = self._failed_s + self._unsettled_s, 0
        # The last words for a stuck server come from its launcher, which gives no counts.
        self._status = replace(before, out="stuck") if before and status.out == "stuck" else status
        if not status.out:
            self._end_outage(now)
        elif before or status.out != "starting":
            self._begin_outage(now, status.out)

    def lose_tracker(self, now: float) -> None:
        self._unfinished_s = self._end_session(now) or self._unfinished_s
        if self._is_out:
            self.outages[-1].ended = now
            if not self.outages[-1].counts:  # It only left with the tracker.
                self._unfinished_s, self._is_present = self.outages.pop().cut_s, True

    def regain_tracker(self, now: float, lost_at: float) -> None:
        self._is_present = self._is_silent = False
        if self.outages and (last := self.outages[-1]).ended == lost_at:
            self.outages.append(Outage(now, [*last.causes], counted_before=last.causes))
        else:
            self.outages.append(Outage(now, ["disconnect"], shortest_s=_RECONNECT_S))

    def conclude(self, end: float) -> DeviceAccount:
        unfinished_s = self._end_session(end) or self._unfinished_s
        self._end_outage(end)
        others_s = max(map(sub, self.ends[:-1], self.starts), default=0)
        if not self._status and unfinished_s > max(_OVERDUE_S, _OVERDUE_FACTOR * others_s):
            self.failures.append((self.starts[-1], "no new offer", 1))
            self._failed_s += unfinished_s
        failures = Counter[str]()
        for one in self.outages:
            failures.update(c for c in one.causes if c in _COUNTED and c not in one.counted_before)
        for _, kind, count in self.failures:
            failures[kind] += count
        lengths = [one.ended - one.began for one in self.outages]
        return DeviceAccount(
            self.name,
            self.key,
            len(self.starts),
            dict(failures.most_common()),
            round(sum(lengths) + sum(one.cut_s for one in self.outages) + self._failed_s, 3),
            round(max(lengths, default=0), 3),
            round(max(map(sub, self.ends, self.starts), default=0), 3),
            "; ".join(self._notes(end)),
        )

    def _notes(self, end: float) -> list[str]:
        notes = []
        if self.outages and self.outages[-1].ended == end:
            notes.append(f"out at the end ({self.outages[-1].causes[-1]})")
        if self._status is None:
            notes.append("a stock server, which reports no failed session")
        elif self._status.last_failure:
            notes.append(f"last failure: {self._status.last_failure}")
        if others := list(self.addresses)[1:]:
            notes.append(f"also at {', '.join(others[:3])}")
        return notes

    @property
    def _is_out(self) -> bool:
        return bool(self.outages) and self.outages[-1].ended == math.inf

    def _end_session(self, now: float) -> float:
        """Return its length, if one was running."""
        if len(self.ends) == len(self.starts):
            return 0
        self.ends.append(now)
        self._unsettled_s = now - self.starts[-1]
        return self._unsettled_s

    def _begin_outage(self, now: float, cause: str) -> None:
        if cut_s := self._end_session(now):
            self._unsettled_s = 0
        if not self._is_out and not self._is_a_relapse(now):
            self.outages.append(Outage(now, [cause], cut_s=cut_s))
            return
        outage = self.outages[-1]
        outage.ended = math.inf
        if cause not in (*_ABSENCES, "starting", *outage.causes):
            # A gateway takes its offer back first, and says why just afterwards.
            outage.causes = [one for one in outage.causes if one != "disconnect"] + [cause]

    def _is_a_relapse(self, now: float) -> bool:
        if not self.outages or now - (ended := self.outages[-1].ended) >= _RELAPSE_S:
            return False
        return len(self.starts) < 2 or self.starts[-2] < ended  # A waiting client gets one grant.

    def _end_outage(self, now: float) -> None:
        if self._is_out:
            self.outages[-1].ended = now
            if not self.outages[-1].counts:
                self._unsettled_s += self.outages.pop().cut_s


def _news(before: record.Status, after: record.Status) -> Counter[str]:
    def counts(status: record.Status) -> Counter[str]:
        return Counter(status.failures | {"restart": status.restarts, "reboot": status.reboots})

    if before.instance == after.instance:
        return counts(after) - counts(before)
    has_rebooted = before.boot and after.boot and before.boot != after.boot
    return counts(after) + Counter(["reboot" if has_rebooted else "restart"])
