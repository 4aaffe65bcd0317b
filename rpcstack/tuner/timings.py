"""Holding each timing back until its device is known to have kept the farm's pace."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import trio

from rpcstack.tuner.retry import Candidate, Failure, Trial
from rpcstack.tuner.roster import Device, Roster
from rpcstack.tuner.speeds import Reading, Speeds

_TRIALS_A_DEVICE = 20  # Between rounds, which therefore add about 5%.
_TURNS_MISSED = 3  # By a device that a round then stops waiting for.
_TRIALS_A_READING = 14  # Of the last round. Noise brings repeats, which must not add 10%.


class Timings:
    """Decides when a round is due, and what becomes of the results that waited for it."""

    def __init__(
        self,
        roster: Roster,
        speeds: Speeds,
        least_between_rounds: int,
        measure_again: Callable[[Candidate, Device, str], None],
    ) -> None:
        self._roster = roster
        self._speeds = speeds
        self._least_between_rounds = least_between_rounds
        self._measure_again = measure_again
        self._held: dict[Device, list[tuple[Candidate, Trial[Any]]]] = defaultdict(list)
        self._covered: dict[Device, int] = {}  # How many of them came before its reading.
        self._timeouts: dict[Device, list[Failure]] = defaultdict(list)
        self._reference_s: float | None = None  # What one run of it takes. None: there is none.
        self._trials, self._trials_s = 0, 0.0  # Since the last round.
        self._readings = self._last_readings = 0  # In this round, and in the last.
        self._heard_at, self._trials_unheard = 0.0, 0  # Since the round last got anywhere.

    @property
    def is_on(self) -> bool:
        return self._reference_s is not None

    def held(self) -> list[Candidate]:
        return [candidate for results in self._held.values() for candidate, _ in results]

    def wanted(self) -> list[Device]:
        """The devices that must run the reference before any other candidate."""
        if not self.is_on:
            return []
        devices = self._compared()
        if self._speeds.is_comparing:
            return self._speeds.wanted(devices)
        return [device for device in devices if device.speed is None]

    def start_afresh(self, reference_s: float | None) -> None:
        """There is a new reference to compare by, or none any more."""
        self._reference_s = reference_s
        self._speeds.reset()
        self._covered.clear()
        if self.is_on:
            self._begin_round()
            return
        for device in self._roster:
            self._release(device, len(self._held[device]))

    def add(self, device: Device, candidate: Candidate, trial: Trial[Any], took_s: float) -> None:
        """A candidate was timed."""
        self._held[device].append((candidate, trial))
        self._trials, self._trials_s = self._trials + 1, self._trials_s + took_s
        self._trials_unheard += 1
        others = [one for one in self._roster.present() if one is not device and not one.is_proxy]
        if device.is_proxy or not others:
            self._release(device, len(self._held[device]))

    def add_reading(self, device: Device, reading: Reading) -> None:
        """The reference was timed."""
        speeds, roster = self._speeds, self._roster
        if not speeds.is_comparing:
            speeds.rate(device, reading)
            if device.ailment and speeds.is_behind(reading):
                roster.rest(device, "slow", "is still slow", reading.took_s)
                return
            roster.restore(device)
            if not speeds.is_off_pace(reading):
                return
            self._begin_round()
        self._readings += 1
        if device in self.wanted():
            self._heard_at, self._trials_unheard = trio.current_time(), 0
        if speeds.add(device, reading, self._compared()):
            self._covered[device] = len(self._held[device])

    def vouch(self, device: Device, failure: Failure) -> None:
        """The device works. But if it proves slow, that may be why the candidate timed out."""
        if failure.error.failure == "timeout" and self._speeds.is_comparing and not device.is_proxy:
            self._timeouts[device].append(failure)
        else:
            failure.standing = "counted"

    def discard(self, device: Device, reason: str) -> None:
        self._speeds.forget(device)
        self._covered.pop(device, None)
        for failure in self._timeouts.pop(device, ()):
            failure.standing = "void"
        for candidate, _ in self._held.pop(device, ()):
            self._measure_again(candidate, device, reason)

    def review(self, is_awaited: bool) -> None:
        """End a round that is complete, and begin one that is due."""
        devices = self._compared()
        if self._reference_s is None or not devices:
            return
        if self._speeds.is_comparing and not self._speeds.wanted(devices):
            self._conclude(devices)
        elif self._speeds.is_comparing and self._trials_unheard >= _TURNS_MISSED * len(devices):
            self._pass_over_unheard()
        if (self._is_due() and self._is_cheap()) or (is_awaited and self.held()):
            self._begin_round()

    def prefers(self, took_s: float) -> bool:
        """Whether a candidate that took this long should become the reference."""
        if self._reference_s is None:
            return True
        is_postponed = self._is_due() and not self._is_cheap() and not self._speeds.is_comparing
        return is_postponed and took_s < self._reference_s / 2

    def _is_due(self) -> bool:
        return self._trials >= max(self._spacing(), self._least_between_rounds)

    def _is_cheap(self) -> bool:
        return self._trials_s >= self._spacing() / 2 * (self._reference_s or 0)

    def _spacing(self) -> int:
        return max(
            _TRIALS_A_DEVICE * len(self._compared()), _TRIALS_A_READING * self._last_readings
        )

    def _begin_round(self) -> None:
        if not self._speeds.is_comparing:
            self._speeds.begin_round()
            self._heard_at, self._trials_unheard = trio.current_time(), 0

    def _pass_over_unheard(self) -> None:
        """The others' results must not wait for a device that another client keeps."""
        if trio.current_time() - self._heard_at >= self._roster.absence_s:
            self._roster.give_up_on_unseen(self._heard_at, self.wanted())

    def _compared(self) -> list[Device]:
        return [one for one in self._roster.present() if one.ailment != "sick" and not one.is_proxy]

    def _conclude(self, devices: list[Device]) -> None:
        slow = self._speeds.conclude(devices)
        self._trials, self._trials_s = 0, 0.0
        self._readings, self._last_readings = 0, self._readings
        for device in devices:
            if device in slow:
                reason = f"takes {slow[device]:.1f} times as long as the fastest device"
                self._roster.rest(device, "slow", reason)
                self.discard(device, "it was slow")
            else:
                self._roster.restore(device)
                self._release(device, self._covered.pop(device, 0))

    def _release(self, device: Device, count: int) -> None:
        for failure in self._timeouts.pop(device, ()):
            failure.standing = "counted"
        for candidate, trial in self._held[device][:count]:
            device.trials += 1
            candidate.finish(trial)
        del self._held[device][:count]
