"""Comparing the devices' speeds, in rounds in which each measures the same reference."""

import math
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from statistics import median
from typing import Any, NamedTuple

from rpcstack.events import AnyEvent, FarmSlowed
from rpcstack.tuner.roster import Device

SLOW = 1.5
_REPEATS = 3

Seconds = Callable[[Any], float | None]


class Reading(NamedTuple):
    """One run of a candidate: the time in its value, and the time by our own clock."""

    seconds: float
    took_s: float


class Speeds:
    """Says who must run the reference next, and at the end of a round, who is slow."""

    def __init__(self, seconds: Seconds | None, log: Callable[[AnyEvent], None]) -> None:
        self._seconds = seconds
        self._log = log
        self.reset()

    def reset(self) -> None:
        """Readings of different references cannot be compared."""
        self._round: dict[Device, list[Reading]] | None = None
        self._pace: Reading | None = None  # The fastest device's, in the last round.
        self._usual: Reading | None = None  # The same, when it last changed by much.

    def read(self, value: Any, took_s: float) -> Reading | None:
        """None if there is no time in this value."""
        if self._seconds:
            value = self._seconds(value)
        elif not isinstance(value, Real) or isinstance(value, Integral):
            return None
        is_time = value is not None and 0 < value < math.inf
        return Reading(float(value), took_s) if is_time else None

    @property
    def is_comparing(self) -> bool:
        return self._round is not None

    def begin_round(self) -> None:
        self._round = {}

    def is_off_pace(self, reading: Reading) -> bool:
        return not self._pace or not 1 / SLOW < reading.seconds / self._pace.seconds < SLOW

    def is_behind(self, reading: Reading) -> bool:
        return bool(self._pace and self._is_slower([reading], self._pace))

    def rate(self, device: Device, reading: Reading) -> None:
        if self._pace:
            device.speed = min(1, self._pace.seconds / reading.seconds)

    def add(self, device: Device, reading: Reading, devices: Sequence[Device]) -> bool:
        """Add to the round. True if the device's readings now begin with this one."""
        assert self._round is not None
        earlier = self._round.get(device)
        if earlier and device in self.wanted(devices):
            earlier.append(reading)
        # One that nobody asked for may raise a suspicion, but never clears one.
        elif not earlier or reading.seconds >= SLOW * _typical(earlier).seconds:
            self._round[device] = [reading]
            return True
        return False

    def forget(self, device: Device) -> None:
        if self._round:
            self._round.pop(device, None)

    def wanted(self, devices: Sequence[Device]) -> list[Device]:
        """Those that the round still needs to hear from."""
        if self._round is None:
            return []
        read = {device: self._round[device] for device in devices if device in self._round}
        unread = [device for device in devices if device not in read]
        if not read:
            return unread
        fastest = min(read, key=lambda device: _typical(read[device]))
        # Against the usual pace too, or one hiccup of the fastest would excuse a slow device.
        best_s = min(_typical(read[fastest]), self._usual or Reading(math.inf, 0)).seconds
        suspects = [
            device
            for device in read
            if not device.ailment and min(read[device]).seconds >= SLOW * best_s
        ]
        # The fastest repeats as well: it may have been lucky, or have slowed since.
        involved = dict.fromkeys([*suspects, fastest] if suspects else [])
        return unread + [device for device in involved if len(read[device]) < _REPEATS]

    def conclude(self, devices: Sequence[Device]) -> dict[Device, float]:
        """End the round. Return the slow devices, each with how many times as long it took."""
        assert self._round is not None
        read, self._round = {device: self._round[device] for device in devices}, None
        self._pace = pace = min(map(_typical, read.values()))
        usual = self._usual or pace
        if self._is_slower([pace], usual):
            self._log(FarmSlowed(pace.seconds / usual.seconds))
        self._usual = pace if self.is_off_pace(usual) else usual
        for device, readings in read.items():
            self.rate(device, _typical(readings))
        return {
            device: min(readings).seconds / pace.seconds
            for device, readings in read.items()
            if self._is_slower(readings, pace)
        }

    def _is_slower(self, readings: list[Reading], pace: Reading) -> bool:
        """Noise only adds time, so even the best of the repeats must be slow."""
        return all(
            reading.seconds >= SLOW * pace.seconds
            and (self._seconds or _took_longer(reading, pace))
            for reading in readings
        )


def _took_longer(reading: Reading, pace: Reading) -> bool:
    """Whether our own clock bears out a value that may not be a time at all.

    A session's overhead may dwarf its kernel, so half of the value's excess is enough too.
    """
    return reading.took_s - pace.took_s > min(
        pace.took_s / 10, (reading.seconds - pace.seconds) / 2
    )


def _typical(readings: list[Reading]) -> Reading:
    return Reading(*map(median, zip(*readings, strict=True)))
