"""A whole farm's night: its devices, its queues and its tracker."""

from array import array
from collections import defaultdict
from dataclasses import dataclass

from harness.results.devices import worst_first
from harness.tvm.night.account import Night, QueueAccount
from harness.tvm.night.device import DeviceNight
from harness.tvm.night.lanes import draw
from rpcstack.protocol import record

_NEARBY_PORTS = 10
_LONGEST_SILENCE_MS = 60_000  # It writes every 10 s.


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

    def __init__(self, wants_the_start: bool) -> None:
        self.began_ms: int | None = None
        self._latest_ms = 0
        self._now = 0.0
        self._devices: dict[str, DeviceNight] = {}  # By name.
        self._at: dict[str, DeviceNight] = {}  # By each address that they have had.
        self._queues: dict[str, _Queue] = defaultdict(_Queue)
        self._depth = 0
        self._depth_times, self._depths = array("d"), array("l")
        self._down: list[tuple[float, float]] = []  # The tracker's outages.
        self._is_stopped = False
        self._is_start_missing = wants_the_start
        self._dropped = self._jumps = 0

    def take(self, entry: record.AnyEntry) -> None:
        if type(entry) is record.Header:  # Its time is that of the entry after it.
            return
        if self.began_ms is None:
            self.began_ms = self._latest_ms = entry.ms
            self._is_start_missing &= not is_start(entry)
        before = self._now
        self._now = now = before + self._elapsed_s(entry)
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
                self._note_presence(entry)
            case record.Status():
                device = self._device(entry.device)
                if not (entry.is_repeat and device.has_status):
                    device.report(now, entry)
            case record.Dropped():
                self._dropped += entry.count
            case record.Tracker():
                self._note_tracker(entry.state, before)

    def conclude(self, name: str, bad_lines: int) -> Night:
        assert self.began_ms is not None
        if self._is_stopped:
            for device in self._devices.values():
                device.lose_tracker(self._now)
        devices = self._devices
        accounts = worst_first([device.conclude(self._now) for device in devices.values()])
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
            self._gaps(bad_lines),
        )

    def _gaps(self, bad_lines: int) -> list[str]:
        gaps = {
            "It begins in the middle of a run: older parts have gone.": self._is_start_missing,
            f"The tracker could not write {self._dropped:,} entries.": self._dropped,
            f"{bad_lines:,} line(s) are torn or unreadable, and were passed over.": bad_lines,
            "The clock was set, or the tracker stood still: earlier times are off.": self._jumps,
        }
        return [text for text, applies in gaps.items() if applies]

    def _elapsed_s(self, entry: record.AnyEntry) -> float:
        """A time in which a running tracker wrote nothing is unknown, and is left out."""
        assert self.began_ms is not None
        step_ms, self._latest_ms = entry.ms - self._latest_ms, entry.ms
        if 0 <= step_ms <= _LONGEST_SILENCE_MS:
            return step_ms / 1000
        if step_ms > 0 and (is_start(entry) or type(entry) is record.Dropped):
            return step_ms / 1000
        self.began_ms += step_ms  # A clock is right after it has been set.
        self._jumps += abs(step_ms) > 1000
        return 0

    def _device(self, address: str, key: str = "") -> DeviceNight:
        device = self._at.get(address) or self._add_device(address)
        device.key = key or device.key
        return device

    def _add_device(self, address: str) -> DeviceNight:
        name = f"{address} ({len(self._devices) + 1})" if address in self._devices else address
        self._at[address] = self._devices[name] = DeviceNight(name, address, "")
        return self._at[address]

    def _note_presence(self, entry: record.Presence) -> None:
        address, known = entry.device, self._at.get(entry.device)
        if known and entry.is_repeat:
            return
        if entry.change in ("joined", "spoke again"):
            if known and known.is_live and known.address != address:  # Another server is there now.
                self._add_device(address)
            elif not known and (moved := self._find_moved(address, entry.key)):
                self._at[address], moved.addresses[address] = moved, None
            self._device(address).address = address
        if (device := self._device(address, entry.key)).address == address:
            device.change(self._now, entry.change)

    def _find_moved(self, address: str, key: str) -> DeviceNight | None:
        """A stock server that is started again may find its port still taken, and use the next."""
        host, _, port = address.rpartition(":")
        for distance in range(1, _NEARBY_PORTS) if port.isdecimal() and len(port) < 6 else ():
            other = self._at.get(f"{host}:{int(port) - distance}")
            if other and other.key == key and other.has_gone:
                return other
        return None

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
            for device in self._devices.values():
                device.lose_tracker(last_heard_at)
                device.regain_tracker(self._now, last_heard_at)
            for key in self._queues:
                self._note_depth(key, 0)


def is_start(entry: record.AnyEntry) -> bool:
    return type(entry) is record.Tracker and entry.state == "started"


def _sum_up(key: str, queue: _Queue) -> QueueAccount:
    mean_s = queue.waited_ms / queue.grants / 1000 if queue.grants else 0
    longest_s = queue.longest_wait_ms / 1000
    return QueueAccount(key, queue.grants, mean_s, longest_s, queue.deepest, queue.abandoned)
