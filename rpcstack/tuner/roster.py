"""Which devices there are, and whether each is within the tuner's reach."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from rpcstack.events import BehindProxy
from rpcstack.protocol.address import Address
from rpcstack.protocol.tracker import Summary
from rpcstack.tuner.actions import Emit, Terms


class Presence(Enum):
    """A session that opens makes a device HERE again, from any state."""

    HERE = auto()
    UNREACHABLE = auto()  # It gave no session, or lost one, so its being listed means nothing.
    GONE = auto()  # It has been missing for so long that nothing waits for it.


@dataclass(eq=False)
class Device:
    """One address at which the tracker grants sessions. Only the Roster writes to it."""

    address: Address  # For a server that gives its name behind a proxy, the host is NAME@HOST.
    name: str | None = None  # A gateway's device has one.
    presence: Presence = Presence.HERE
    missing_since: float | None = None
    was_listed: bool = False
    is_proxy: bool = False  # Any of several devices may answer there.
    is_behind_proxy: bool = False  # No summary says whether it is still there.
    count: int = 1  # The most that have been seen there at once.
    jobs: int = 0  # Ours, at this moment.
    idle_since: float = -math.inf  # When our last job there ended.
    seen_at: float = -math.inf  # When it last gave a session.

    @property
    def is_gone(self) -> bool:
        return self.presence is Presence.GONE

    @property
    def was_seen(self) -> bool:
        return self.seen_at > -math.inf

    def __str__(self) -> str:
        return f"{self.name} ({self.address})" if self.name else str(self.address)


class Roster:
    """The devices under one key."""

    def __init__(self, terms: Terms, emit: Emit) -> None:
        self._terms = terms
        self._emit = emit
        self._known: dict[Address, Device] = {}
        self._has_named_proxy = False

    def __iter__(self) -> Iterator[Device]:
        return iter(self._known.values())

    def __getitem__(self, address: Address) -> Device:
        return self._known.get(address) or self._known.setdefault(address, Device(address))

    def behind(self, proxy: Device, name: str | None) -> Device:
        """The one that has answered there. Those that give no name all count as the proxy."""
        if not name:
            return proxy
        if not proxy.was_seen:
            proxy.presence = Presence.GONE
        device = self[proxy.address._replace(host=f"{name}@{proxy.address.host}")]
        device.is_behind_proxy = True
        return device

    def present(self) -> list[Device]:
        return [device for device in self if not device.is_gone]

    def read(self, summary: Summary, granted: Device, now: float) -> None:
        """Take in the tracker's summary, fetched just after a grant."""
        key = self._terms.key
        listed = {
            self[Address(server.addr[0], server.addr[1])]: server.name
            for server in summary.server_info
            if server.device_key == key and not server.is_out
            if server.addr and server.addr[0]
        }
        for device in self:
            device.was_listed |= device in listed
            device.name = listed.get(device, device.name)
            is_listed = device in listed or device.is_behind_proxy
            is_there = is_listed and device.presence is Presence.HERE
            if device.jobs or device is granted or is_there:
                device.missing_since = None
            elif device.missing_since is None:
                device.missing_since = now
            elif now - device.missing_since >= self._terms.absence_s:
                device.presence = Presence.GONE
        # Not by its name: TVM's proxy does not introduce itself again to a restarted tracker.
        granted.is_proxy = not granted.was_listed
        there = 1 + granted.jobs + summary.queue(key).free - len(listed)
        granted.count = max(granted.count, there) if granted.is_proxy else 1

    def reached(self, device: Device, now: float) -> None:
        device.presence, device.missing_since, device.seen_at = Presence.HERE, None, now
        if device.is_proxy and not self._has_named_proxy:
            self._has_named_proxy = True
            self._emit(BehindProxy(str(device)))

    def lost(self, device: Device) -> None:
        if not device.is_gone:
            device.presence = Presence.UNREACHABLE

    def give_up_on_unseen(self, since: float) -> None:
        """A device may be listed and never granted: it is wedged, or another client keeps it."""
        for device in self:
            if device.seen_at < since and not device.jobs:
                device.presence = Presence.GONE

    def occupy(self, device: Device) -> None:
        device.jobs += 1

    def vacate(self, device: Device, now: float) -> None:
        device.jobs, device.idle_since = device.jobs - 1, now
