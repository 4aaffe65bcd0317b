"""Whose fault a failure is: ask the device a question whose answer is known."""

from collections import Counter, defaultdict

from rpcstack.tuner.retry import Candidate, Failure
from rpcstack.tuner.roster import Device, Roster


class Health:
    """Keeps the references, and the failures that wait for their device to run one."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self.standard: Candidate | None = None  # It stays, so that its times can be compared.
        self.latest: Candidate | None = None  # In case the standard one has gone bad.
        self._doubts: dict[Device, list[Failure]] = defaultdict(list)
        self._failed: dict[Device, list[Candidate]] = defaultdict(list)  # References, just now.
        self._passes: Counter[Device] = Counter()

    @property
    def has_reference(self) -> bool:
        return bool(self.standard or self.latest)

    def is_in_doubt(self, device: Device) -> bool:
        return bool(self._doubts[device] or self._failed[device])

    def doubt(self, device: Device, failure: Failure) -> None:
        self._doubts[device].append(failure)
        self._passes[device] = 0

    def is_last_hope(self, device: Device) -> bool:
        others = (one for one in self._roster.present() if one is not device)
        return all(one.ailment == "sick" for one in others)

    def next_reference(self, device: Device) -> Candidate | None:
        """None once it has failed them all."""
        if device.is_proxy or (device.ailment == "sick" and not self.is_last_hope(device)):
            choices = [self.latest or self.standard]
        else:
            choices = [self.standard, self.latest]
        return next((one for one in choices if one and one not in self._failed[device]), None)

    def passed(self, device: Device) -> list[Failure]:
        """It has measured something well. Return the failures that it thereby vouches for."""
        for reference in self._failed.pop(device, ()):
            self.drop(reference)
        # A proxy's devices take turns, so each gets one of this many runs.
        self._passes[device] += 1
        return self._doubts.pop(device, []) if self._passes[device] >= device.count else []

    def failed(self, device: Device, reference: Candidate) -> None:
        self.excuse(device)
        if not device.is_proxy:
            self._failed[device].append(reference)

    def has_failed_all(self, device: Device) -> bool:
        return bool(self._failed[device]) and not self.next_reference(device)

    def start_over(self, device: Device) -> None:
        self._failed.pop(device, None)

    def excuse(self, device: Device, *, losses_too: bool = True) -> None:
        """Its failures will never count against their candidates."""
        for failure in self._doubts[device]:
            if losses_too or failure.error.implicates_candidate:
                failure.standing = "void"
        self._doubts[device] = [one for one in self._doubts[device] if one.standing != "void"]

    def drop(self, reference: Candidate) -> None:
        if self.standard is reference:
            self.standard = None
        if self.latest is reference:
            self.latest = None
