"""Whose fault a failure is: ask the device a question whose answer is known."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from rpcstack.tuner.rests import Rests
from rpcstack.tuner.retry import Candidate, Failure
from rpcstack.tuner.roster import Device, Roster


@dataclass
class Chart:
    """What one device's runs have shown of its health. Only Health writes to it."""

    doubts: list[Failure] = field(default_factory=list)  # They wait for it to run a reference.
    failed: list[Candidate] = field(default_factory=list)  # References, just now.
    passes: int = 0  # Since its last failure.
    proved_at: float = -math.inf  # When the last job that it measured well began.
    has_erred: bool = False  # It has failed a job that is known to be good.
    symptom: tuple[str, float] = ("", 0)  # How its last reference failed, and after how long.


class Health:
    """Keeps the references, and the failures that wait for their device to run one."""

    def __init__(self, roster: Roster, rests: Rests) -> None:
        self._roster = roster
        self._rests = rests
        self.standard: Candidate | None = None  # It stays, so that its times can be compared.
        self.latest: Candidate | None = None  # In case the standard one has gone bad.
        self.charts: dict[Device, Chart] = defaultdict(Chart)

    @property
    def has_reference(self) -> bool:
        return bool(self.standard or self.latest)

    def is_in_doubt(self, device: Device) -> bool:
        chart = self.charts[device]
        return bool(chart.doubts or chart.failed)

    def doubt(self, device: Device, failure: Failure) -> None:
        self.charts[device].doubts.append(failure)
        self.charts[device].passes = 0

    def adopt(self, candidate: Candidate) -> None:
        """It has been measured well, so its failures were its devices'."""
        for failure in candidate.failures:
            self.charts[self._roster[failure.address]].has_erred = True
        candidate.failures.clear()
        self.latest = candidate

    def is_last_hope(self, device: Device) -> bool:
        others = (one for one in self._roster.present() if one is not device)
        return all(self._rests.ailment(one) == "sick" for one in others)

    def next_reference(self, device: Device) -> Candidate | None:
        """None once it has failed them all."""
        is_sick = self._rests.ailment(device) == "sick"
        if device.is_proxy or (is_sick and not self.is_last_hope(device)):
            choices = [self.latest or self.standard]
        else:
            choices = [self.standard, self.latest]
        return next((one for one in choices if one and one not in self.charts[device].failed), None)

    def passed(self, device: Device, began_at: float) -> list[Failure]:
        """It has measured something well. Return the failures that it thereby vouches for."""
        chart = self.charts[device]
        while chart.failed:
            self.drop(chart.failed.pop())
        chart.passes, chart.proved_at = chart.passes + 1, began_at
        if chart.passes < device.count:  # A proxy's devices take turns, so each gets one run.
            return []
        vouched, chart.doubts = chart.doubts, []
        return vouched

    def failed(self, device: Device, reference: Candidate, reason: str, took_s: float) -> None:
        self.excuse(device)
        chart = self.charts[device]
        chart.has_erred, chart.symptom = True, (f"failed a reference: {reason}", took_s)
        if not device.is_proxy:
            chart.failed.append(reference)

    def has_failed_all(self, device: Device) -> bool:
        return bool(self.charts[device].failed) and not self.next_reference(device)

    def start_over(self, device: Device) -> None:
        self.charts[device].failed.clear()

    def excuse(self, device: Device, *, losses_too: bool = True) -> None:
        """Its failures will never count against their candidates."""
        chart = self.charts[device]
        for failure in chart.doubts:
            if losses_too or failure.error.implicates_candidate:
                failure.standing = "void"
        chart.doubts = [one for one in chart.doubts if one.standing != "void"]

    def drop(self, reference: Candidate) -> None:
        reference.is_repeatable = False
        if self.standard is reference:
            self.standard = None
        if self.latest is reference:
            self.latest = None
