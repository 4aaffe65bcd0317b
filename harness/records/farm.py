"""A whole farm's night: its devices, its queues and its tracker."""

from array import array
from collections import defaultdict
from dataclasses import dataclass

from harness.records.device import DeviceNight
from harness.records.lanes import draw
from harness.results.devices import worst_first
from harness.results.night import Night, QueueAccount
from rpcstack.protocol import record

_NEARBY_PORTS = 10


@dataclass(slots=True)
class _Queue:
    """The running totals of one device key."""

    grants: int = 0
    waited_ms: int = 0
    longest_wait_ms: int = 0
    pending: int = 0
    deepest: int = 0
    abandoned: int = 0


class FarmAccount:
    """Takes a record's entries in order."""

    def __init__(self) -> None:
        self.began_ms: int | None = None
        self._latest_ms = 0
        self._now = 0.0
        self._devices: dict[str, DeviceNight] = {}  # By each name or address that they have had.
        self._queues: dict[str, _Queue] = defaultdict(_Queue)
        self._depth = 0
        self._depth_times, self._depths = array("d"), array("l")
        self._down: list[tuple[float, float]] = []  # The tracker's outages.
        self._is_stopped = False
        self._has_seen_start = True
        self._dropped = self._steps_back = 0

    def take(self, entry: record.AnyEntry) -> None:
        if type(entry) is record.Header:  # Its time is that of the entry after it.
            return
        if self.began_ms is None:
            self.began_ms = self._latest_ms = entry.ms
            self._has_seen_start = type(entry) is record.Tracker and entry.state == "started"
        before = self._now
        # Time that runs backwards, as when a clock is set, stands still here.
        self._steps_back += entry.ms < self._latest_ms - 1000
        self._now = now = before + max(0, entry.ms - self._latest_ms) / 1000
        self._latest_ms = entry.ms
        match entry:
            case record.Grant():
                self._device(entry.device, entry.key).grant(now)
                queue = self._note_depth(entry.key, entry.pending)
                queue.grants += 1
                queue.waited_ms += entry.waited_ms
                queue.longest_wait_ms = max(queue.longest_wait_ms, entry.waited_ms)
            case record.Request():
                self._note_depth(entry.key, entry.pending)
            case record.Offer():
                self._device(entry.device).offer(now)
            case record.Abandoned():
                queue = self._note_depth(entry.key, entry.pending)
                queue.abandoned += 1
                queue.longest_wait_ms = max(queue.longest_wait_ms, entry.waited_ms)
            case record.Presence():
                if entry.change == "joined":
                    self._recognise(entry.device, entry.key)
                self._device(entry.device, entry.key).change(now, entry.change)
            case record.Status():
                self._device(entry.device).report(now, entry)
            case record.Dropped():
                self._dropped += entry.count
            case record.Tracker():
                self._note_tracker(entry.state, before)

    def conclude(self, name: str, bad_lines: int) -> Night:
        assert self.began_ms is not None
        if self._is_stopped:
            for device in self._each_device():
                device.lose_tracker(self._now)
        devices = {device.name: device for device in self._each_device()}
        accounts = worst_first([device.conclude(self._now) for device in devices.values()])
        gaps = {
            "It begins in the middle of a run: older parts have gone.": not self._has_seen_start,
            f"The tracker could not write {self._dropped:,} entries.": self._dropped,
            f"{bad_lines:,} line(s) are torn or unreadable, and were passed over.": bad_lines,
            "The clock was set back, so later times of day are off.": self._steps_back,
        }
        depths = zip(self._depth_times, self._depths, strict=True)
        return Night(
            name,
            self.began_ms / 1000,
            round(self._now, 3),
            not self._is_stopped,
            accounts,
            [_sum_up(key, queue) for key, queue in sorted(self._queues.items())],
            draw([devices[one.name] for one in accounts], depths, self._down, self._now),
            len(self._down),
            sum(end - start for start, end in self._down),
            [text for text, applies in gaps.items() if applies],
        )

    def _each_device(self) -> list[DeviceNight]:
        return list(dict.fromkeys(self._devices.values()))

    def _device(self, name: str, key: str = "") -> DeviceNight:
        device = self._devices.get(name) or self._devices.setdefault(name, DeviceNight(name, key))
        device.key = key or device.key
        return device

    def _recognise(self, address: str, key: str) -> None:
        """A stock server that is started again may find its port still taken, and use the next."""
        known = self._devices.get(address)
        if (
            known and known.is_present and known.name != address
        ):  # Another server has this port now.
            del self._devices[address], known.addresses[address]
        host, _, port = address.rpartition(":")
        if address in self._devices or not port.isdecimal():
            return
        for distance in range(1, _NEARBY_PORTS):
            other = self._devices.get(f"{host}:{int(port) - distance}")
            if other and other.key == key and other.has_left:
                self._devices[address], other.addresses[address] = other, None
                return

    def _note_depth(self, key: str, pending: int) -> _Queue:
        queue = self._queues[key]
        if pending != queue.pending:
            self._depth += pending - queue.pending
            queue.pending, queue.deepest = pending, max(queue.deepest, pending)
            self._depth_times.append(self._now)
            self._depths.append(self._depth)
        return queue

    def _note_tracker(self, state: str, last_heard_at: float) -> None:
        self._is_stopped = state == "stopped"
        if state == "started" and self._now:
            self._down.append((last_heard_at, self._now))
            for device in self._each_device():
                device.lose_tracker(last_heard_at)
                device.regain_tracker(self._now)
            for key in self._queues:
                self._note_depth(key, 0)


def _sum_up(key: str, queue: _Queue) -> QueueAccount:
    mean_s = queue.waited_ms / queue.grants / 1000 if queue.grants else 0
    longest_s = queue.longest_wait_ms / 1000
    return QueueAccount(key, queue.grants, mean_s, longest_s, queue.deepest, queue.abandoned)
