"""Comparing speeds: the farm has a pace, and each device keeps it or does not.

    UNREAD ──reading──▶ CHECKING ──▶ ON_PACE ──reading──▶ CHECKING ──▶ ...
                           └───────▶ OFF_PACE, until it reads on pace, or the pace moves to it

While there is no pace, devices stay CHECKING, and their readings are the votes that set one.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal, NamedTuple

from rpcstack.events import PaceChanged
from rpcstack.tuner.actions import Emit, Terms
from rpcstack.tuner.noise import REPEATS, Noise
from rpcstack.tuner.readings import (
    ABSURD,
    Reading,
    Side,
    largest_group,
    typical,
)
from rpcstack.tuner.roster import Device

_READINGS_IN_A_PACE = 15  # The first ones, so that a slow drift cannot carry it along.
_REPLIES_FOR_A_VOTE = 4  # How long the first pace waits for devices that other clients keep.


class Standing(Enum):
    """Where a device is in the picture above."""

    UNREAD = auto()
    CHECKING = auto()
    ON_PACE = auto()
    OFF_PACE = auto()


class Verdict(NamedTuple):
    """The end of a check. One that "strayed" or "wavered" is on pace now, but was not just before.

    Noise explains the first, and not the second.
    """

    device: Device
    finding: Literal["kept pace", "strayed", "wavered"] | Side
    ratio: float  # Of its time to the pace.


@dataclass
class _Record:
    """What is known of one device's speed."""

    standing: Standing = Standing.UNREAD
    readings: list[Reading] = field(default_factory=list)  # Of its present check, or its last.
    has_changed: bool = False  # It kept the pace, and left it. That costs it its vote.
    has_kept_a_pace: bool = False

    @property
    def lately(self) -> Reading:
        return typical(self.readings[-REPEATS:])

    def keep_pace(self) -> None:
        self.standing, self.has_changed, self.has_kept_a_pace = Standing.ON_PACE, False, True


@dataclass
class _Pace:
    """What the reference takes on this farm."""

    reading: Reading
    basis: list[Reading]
    keepers: set[Device] = field(default_factory=set)  # All that have ever kept it.
    slowed: float = 1  # Against the quickest pace of this run.


class Speeds:
    """Takes readings of one reference, and gives verdicts."""

    def __init__(self, terms: Terms, emit: Emit) -> None:
        self._terms = terms
        self._emit = emit
        self.noise = Noise()
        self.start_afresh()

    def start_afresh(self) -> None:
        """For a new reference whose true time is unknown."""
        self._records: dict[Device, _Record] = defaultdict(_Record)
        self._pace: _Pace | None = None
        self._vote_ends_at = math.inf
        self._vote_needs_repeats = False

    def carry_over(self, reading: Reading) -> None:
        """To a new reference, which gave this reading on a device that kept the pace."""
        assert self._pace
        for record in self._records.values():
            record.readings = [one.rescaled(self._pace.reading, reading) for one in record.readings]
        self._pace.reading, self._pace.basis = reading, [reading] * REPEATS

    @property
    def pace(self) -> Reading | None:
        return self._pace.reading if self._pace else None

    def speed_of(self, device: Device) -> float | None:
        record = self._records[device]
        return self.pace.seconds / record.lately.seconds if self.pace and record.readings else None

    def standing(self, device: Device) -> Standing:
        return self._records[device].standing

    def needs_reading(self, device: Device) -> bool:
        record = self._records[device]
        if record.standing is Standing.CHECKING and not self._pace:
            return self._vote_needs_repeats and len(record.readings) < REPEATS
        return record.standing in (Standing.UNREAD, Standing.CHECKING)

    def forget(self, device: Device) -> None:
        """It has been sick or away, so it must be read again."""
        record = self._records[device]
        record.standing, record.readings = Standing.UNREAD, []

    # Judging one device

    def add(self, device: Device, reading: Reading, now: float) -> Verdict | None:
        record = self._records[device]
        if record.standing is Standing.OFF_PACE:
            record.readings = [*record.readings[1 - REPEATS :], reading]
            if self.pace and (side := self.noise.side_of(reading, self.pace)):
                return Verdict(device, side, reading.seconds / self.pace.seconds)
        if record.standing is not Standing.CHECKING:
            record.standing, record.readings = Standing.CHECKING, []
        record.readings.append(reading)
        ends_at = now + _REPLIES_FOR_A_VOTE * self._terms.reply_s
        self._vote_ends_at = min(self._vote_ends_at, ends_at)
        return self._judge(device, self._pace) if self._pace else None

    def _judge(self, device: Device, pace: _Pace) -> Verdict | None:
        record = self._records[device]
        sides = [self.noise.side_of(reading, pace.reading) for reading in record.readings]
        if not (side := sides[-1]):
            return self._accept(device, pace)
        if {"slow", "fast"} <= set(sides):  # Either the noise is great, or it is changing.
            if self.noise.is_known:
                return self._accept(device, pace)
            record.standing = Standing.ON_PACE
            return Verdict(device, "wavered", 1)
        repeats = self.noise.repeats_to_convict(side, record.readings)
        if sides[-repeats:] != [side] * repeats:
            return None
        record.standing, record.has_changed = Standing.OFF_PACE, device in pace.keepers
        return Verdict(device, side, record.lately.seconds / pace.reading.seconds)

    def _accept(self, device: Device, pace: _Pace) -> Verdict:
        record = self._records[device]
        record.keep_pace()
        pace.keepers.add(device)
        if not self.noise.explains(record.readings, pace.reading):
            return Verdict(device, "wavered", 1)
        has_strayed = any(self.noise.side_of(one, pace.reading) for one in record.readings)
        self.noise.learn(record.readings, pace.reading)
        if len(pace.basis) < _READINGS_IN_A_PACE:
            pace.basis += record.readings
            pace.reading = typical(pace.basis)
        return Verdict(device, "strayed" if has_strayed else "kept pace", 1)

    # Setting the pace

    def review(self, devices: list[Device], now: float) -> list[Verdict]:
        """`devices` are all that could give a reading."""
        if self._pace:
            return self._move_pace(self._pace, self._find_successors(self._pace, devices))
        if not (group := self._vote(devices, now)):
            return []
        self._pace = pace = _Pace(typical(self._records[device].lately for device in group), [])
        others = (one for one in self._records if self.standing(one) is Standing.CHECKING)
        read = dict.fromkeys([*group, *others])
        return [verdict for device in read if (verdict := self._judge(device, pace))]

    def _vote(self, devices: list[Device], now: float) -> list[Device]:
        """The group that sets the first pace, once enough has been heard."""
        heard = {one: self._records[one] for one in devices if self._records[one].readings}
        group = largest_group({one: record.lately for one, record in heard.items()}, None)
        is_majority = 2 * len(group) > len(devices)
        unheard = [device for device in devices if device not in heard]
        is_late = now >= self._vote_ends_at and not any(device.jobs for device in unheard)
        self._vote_needs_repeats = is_majority or is_late or not unheard or len(group) < len(heard)
        repeated = [len(record.readings) >= REPEATS for record in heard.values()]
        is_settled = (
            (is_majority and sum(len(heard[one].readings) for one in group) >= REPEATS)
            or (not unheard and all(repeated))
            or (is_late and any(repeated))
        )
        return group if is_settled else []

    def _find_successors(self, pace: _Pace, devices: list[Device]) -> list[Device]:
        """Devices that are off the pace, and should set it."""
        if not (off := [one for one in devices if self.standing(one) is Standing.OFF_PACE]):
            return []
        is_abandoned = len(off) == len(devices)
        votes = {
            device: record.lately
            for device in off
            if is_abandoned or not self._records[device].has_changed
            if ABSURD * (record := self._records[device]).lately.seconds * pace.slowed
            > pace.reading.seconds
        }
        group = largest_group(votes, pace.reading)
        # One that was away while another took over has the older claim.
        seniority = any(self._records[device].has_kept_a_pace for device in group) / 2
        return group if is_abandoned or len(group) + seniority > len(pace.keepers) else []

    def _move_pace(self, old: _Pace, group: list[Device]) -> list[Verdict]:
        if not group:
            return []
        basis = [self._records[device].lately for device in group]
        factor = typical(basis).seconds / old.reading.seconds
        self._emit(PaceChanged(factor))
        self._pace = _Pace(typical(basis), basis * REPEATS, set(group), max(1, old.slowed * factor))
        for device, record in self._records.items():
            if device in group:
                record.keep_pace()
            elif record.standing is not Standing.OFF_PACE:
                record.has_kept_a_pace = False  # It was outvoted.
                self.forget(device)
        return [Verdict(device, "kept pace", 1) for device in group]
