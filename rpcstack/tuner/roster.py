"""What the tuner knows of each device: whether it is there, and whether it is resting."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

import trio

from rpcstack.client import Devices
from rpcstack.events import AllResting, BehindProxy, DeviceTally, Resting, Returned, RunEnded
from rpcstack.protocol.address import Address
from rpcstack.protocol.tracker import Summary

Ailment = Literal["sick", "slow"]


@dataclass(eq=False)
class Device:
    """One address at which the tracker grants sessions."""

    address: Address
    is_proxy: bool = False  # Any of several devices may answer there.
    count: int = 1  # The most that have been seen there at once.
    jobs: int = 0  # Ours, at this moment.
    ready_at: float = -math.inf  # When it has cooled down.

    was_listed: bool = False
    is_unreachable: bool = False  # So that its being listed means nothing.
    seen_at: float = -math.inf
    missing_since: float | None = None
    is_gone: bool = False  # Nothing waits for it any longer.

    ailment: Ailment | None = None  # Why it is resting.
    resting_since: float = 0
    backoff_s: float = 0
    ask_at: float = 0
    proved_at: float = -math.inf  # When the last job that it measured well began.
    symptom: tuple[str, float] = ("", 0)  # How its last reference failed, and after how long.
    has_erred: bool = False  # It has failed a job that is known to be good.

    trials: int = 0
    failures: int = 0
    references: int = 0
    rested_s: float = 0
    speed: float | None = None  # As a share of the fastest device's.

    def __str__(self) -> str:
        return str(self.address)


@dataclass
class Roster:
    """The devices under one key."""

    _devices: Devices
    _known: dict[Address, Device] = field(default_factory=dict)
    _has_named_proxy: bool = False
    _has_said_all_rest: bool = False
    complaint: str = ""  # Why the last device was rested.

    def __iter__(self) -> Iterator[Device]:
        return iter(self._known.values())

    def __getitem__(self, address: Address) -> Device:
        return self._known.get(address) or self._known.setdefault(address, Device(address))

    @property
    def absence_s(self) -> float:
        """How long one particular device is waited for: enough for a server's relaunch."""
        patience, limit_s = self._devices.patience, self._devices.limit_s or 0
        return min(2 * (limit_s + patience.grace_s), 3 * patience.reply_s)

    def present(self) -> list[Device]:
        return [device for device in self if not device.is_gone]

    def working(self) -> list[Device]:
        return [device for device in self.present() if not device.ailment]

    # Coming and going

    def read(self, summary: Summary, granted: Device) -> None:
        """Take in the tracker's summary, fetched just after a grant."""
        key, now = self._devices.key, trio.current_time()
        listed = {
            self[Address(server.addr[0], server.addr[1])]
            for server in summary.server_info
            if server.device_key == key and not server.is_out
            if server.addr and server.addr[0]
        }
        for device in self:
            device.was_listed |= device in listed
            if device.jobs or device is granted or (device in listed and not device.is_unreachable):
                device.missing_since = None
            elif device.missing_since is None:
                device.missing_since = now
            elif now - device.missing_since >= self.absence_s:
                device.is_gone = True
        # Not by its name: TVM's proxy does not introduce itself again to a restarted tracker.
        granted.is_proxy = not granted.was_listed
        there = 1 + granted.jobs + summary.queue(key).free - len(listed)
        granted.count = max(granted.count, there) if granted.is_proxy else 1

    def reached(self, device: Device) -> None:
        device.seen_at, device.missing_since = trio.current_time(), None
        device.is_gone = device.is_unreachable = False
        if device.is_proxy and not self._has_named_proxy:
            self._has_named_proxy = True
            self._devices.host.log(BehindProxy(str(device)))

    def give_up_on_unseen(self, since: float, awaited: Iterable[Device]) -> None:
        """A device may be listed and never granted: it is wedged, or another client keeps it."""
        for device in awaited:
            device.is_gone |= device.seen_at < since and not device.jobs

    # Resting

    def rest(self, device: Device, ailment: Ailment, reason: str, asking_took_s: float = 0) -> None:
        """Begin a rest, or make it longer."""
        now, reply_s = trio.current_time(), self._devices.patience.reply_s
        if not device.ailment:
            device.resting_since, device.backoff_s = now, 0
            self._devices.host.log(Resting(str(device), reason))
        device.ailment, self.complaint = ailment, f"{device} {reason}"
        device.backoff_s = min(max(2 * device.backoff_s, reply_s / 5), 6 * reply_s)
        # Asking one that hangs takes a measurer away from the devices that work.
        device.ask_at = now + max(device.backoff_s, 4 * asking_took_s if self.working() else 0)

    def restore(self, device: Device) -> None:
        if device.ailment:
            rested_s = trio.current_time() - device.resting_since
            device.ailment, device.rested_s = None, device.rested_s + rested_s
            self._has_said_all_rest = False
            self._devices.host.log(Returned(str(device), rested_s))

    def keep_one_working(self) -> None:
        """Slowness alone never stops a run. Sickness does, and the log must say so."""
        present = self.present()
        if not present or self.working():
            return
        if slow := [device for device in present if device.ailment == "slow"]:
            self.restore(best := max(slow, key=lambda device: device.speed or 0))
            best.speed = None  # It sets the pace now, so it is timed afresh.
        elif not self._has_said_all_rest:
            self._has_said_all_rest = True
            self._devices.host.log(AllResting(self._devices.key, self.complaint))

    def summarise(self) -> None:
        def tally(one: Device) -> DeviceTally:
            still_s = trio.current_time() - one.resting_since if one.ailment else 0
            counts = one.trials, one.failures, one.references
            return DeviceTally(str(one), *counts, one.rested_s + still_s, one.speed)

        used = sorted((one for one in self if one.seen_at > -math.inf), key=lambda one: one.address)
        if used:
            self._devices.host.log(RunEnded([tally(device) for device in used]))
