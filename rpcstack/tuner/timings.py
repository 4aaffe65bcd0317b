"""Holding each timing back until its device is known to have kept the farm's pace."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rpcstack.tuner.actions import Emit, Hold, Terms
from rpcstack.tuner.readings import Reading
from rpcstack.tuner.retry import Batch, Candidate, Failure, Trial
from rpcstack.tuner.roster import Device
from rpcstack.tuner.speeds import Speeds, Standing

_TRIALS_A_CHECK = 20  # So checks add about 5%.
_TRIALS_A_READING = 16  # Noise brings repeats, which must not make that 10%.
_REPLIES_OVERDUE = 4.4  # It leaves time to measure again, and still give a result in 30 s.
_ENOUGH_TO_COMPARE = 5  # Timings, to tell that the reference takes longer than most.


class Timing(NamedTuple):
    """A candidate that was measured, and gave a time."""

    candidate: Candidate
    device: Device
    trial: Trial[Any]
    reading: Reading


@dataclass
class _Account:
    """All that waits for one device's check."""

    held: list[Timing] = field(default_factory=list)
    covered: int = 0  # How many of those came before its latest reading.
    timeouts: list[Failure] = field(default_factory=list)  # They count unless it proves slow.
    due_since: float | None = None
    is_urgent: bool = False  # Somebody is waiting for it.


class Timings:
    """Says when a device's check is due, and keeps what waits for it."""

    def __init__(self, speeds: Speeds, terms: Terms, emit: Emit) -> None:
        self.cheaper: Timing | None = None  # A confirmed one, that would make a better reference.
        self.asking_since = -math.inf  # Until then there was no work, or no free measurer.
        self._speeds = speeds
        self._terms = terms
        self._emit = emit
        self._accounts: dict[Device, _Account] = defaultdict(_Account)
        self._confirmed: deque[Timing] = deque(maxlen=8)
        # By the candidate that is measured again for them: each list ends with its old timing.
        self._witnessed: dict[Candidate, list[Timing]] = {}
        # Results leave in order, so the first of these holds up the rest.
        self._unfinished: dict[Candidate, None] = {}
        self._first: Candidate | None = None
        self._overdue_at = math.inf

    @property
    def is_empty(self) -> bool:
        return not any(account.held for account in self._accounts.values())

    def confirmed(self) -> Iterator[Timing]:
        yield from reversed(self._confirmed)

    def held(self) -> Iterator[Timing]:
        return (timing for account in self._accounts.values() for timing in account.held)

    def count_held(self, device: Device) -> int:
        return len(self._accounts[device].held)

    def add(self, timing: Timing) -> None:
        candidate = timing.candidate
        self._accounts[timing.device].held.append(timing)
        self._unfinished[candidate] = None
        if not self._first or candidate.index < self._first.index:
            self._first = candidate
        self._emit(Hold(candidate, timing.trial))

    def add_timeout(self, device: Device, failure: Failure) -> None:
        self._accounts[device].timeouts.append(failure)

    def note_reading(self, device: Device) -> None:
        account = self._accounts[device]
        account.covered, account.due_since = len(account.held), None

    def release(self, device: Device, *, is_confirmed: bool = True) -> list[Timing]:
        """Those that its last reading covers. Or all, if they can never be confirmed."""
        account = self._accounts[device]
        count = account.covered if is_confirmed else len(account.held)
        released, self._accounts[device] = account.held[:count], _Account(account.held[count:])
        for failure in account.timeouts:
            failure.standing = "counted"
        if is_confirmed:
            self._confirmed += released
            self.cheaper = self._find_cheaper(released)
        return released

    def _find_cheaper(self, timings: list[Timing]) -> Timing | None:
        if len(timings) < _ENOUGH_TO_COMPARE or not (pace := self._speeds.pace):
            return None
        usual = sorted(timings, key=lambda one: one.reading.took_s)[len(timings) // 2]
        return usual if usual.reading.took_s < pace.took_s / 2 else None

    def discard(self, device: Device) -> list[Timing]:
        """Return those that must be measured again."""
        return self._withdraw(self._close(device))

    def seek_witness(self, device: Device) -> list[Timing]:
        """In place of its check, its last timing is taken again elsewhere. Return that one."""
        own: dict[Device, list[Timing]] = defaultdict(list)
        for timing in self._close(device):  # It may have borne witness for others.
            own[timing.device].append(timing)
        self._witnessed |= {timings[-1].candidate: timings for timings in own.values()}
        return self._withdraw([timings[-1] for timings in own.values()])

    def hear_witness(self, candidate: Candidate, new: Timing | None) -> list[Timing]:
        """If it agrees, those before it wait for this device's check. Return any that do not."""
        if candidate not in self._witnessed:
            return []
        *earlier, old = self._witnessed.pop(candidate)
        if not new or new.reading.side_of(old.reading):
            return self._withdraw(earlier)
        self._accounts[new.device].held += earlier
        return []

    def _close(self, device: Device) -> list[Timing]:
        account = self._accounts.pop(device, _Account())
        for failure in account.timeouts:
            failure.standing = "void"
        return account.held

    def _withdraw(self, timings: list[Timing]) -> list[Timing]:
        for timing in timings:
            self._emit(Hold(timing.candidate, None))
        return timings

    def start_afresh(self) -> None:
        """Neither readings nor confirmations mean anything for the new reference."""
        self._confirmed.clear()
        for account in self._accounts.values():
            account.covered = 0

    # When to check

    def expect_a_result(self, now: float) -> None:
        """One has just left, or work has come after a pause."""
        self._overdue_at = now + _REPLIES_OVERDUE * self._terms.reply_s

    def waited_s(self, device: Device, now: float) -> float:
        """For how long it has been asked for in vain."""
        since = max(device.seen_at, device.idle_since, self.asking_since)
        return 0 if device.jobs else now - since

    def is_due(self, device: Device) -> bool:
        return self._speeds.needs_reading(device) or self._accounts[device].due_since is not None

    def review(self, is_awaited: Callable[[Batch], bool], now: float) -> None:
        if self._first and self._first.trial:
            self._unfinished = {one: None for one in self._unfinished if not one.trial}
            self._first = min(self._unfinished, key=lambda one: one.index, default=None)
            self.expect_a_result(now)
        for device, account in self._accounts.items():
            unread = account.held[account.covered :]
            batches = {timing.candidate.batch for timing in account.held}
            account.is_urgent = any(map(is_awaited, batches)) or self._is_overdue(device, now)
            is_read = self._speeds.standing(device) is Standing.CHECKING
            is_due = (
                (account.is_urgent and bool(unread))
                or self._is_full(len(unread))
                or (bool(account.timeouts) and not is_read)
                or self._speeds.needs_reading(device)
            )
            if is_due and account.due_since is None:
                account.due_since = now
            elif not is_due:
                account.due_since = None

    def _is_full(self, count: int) -> bool:
        if count < max(_TRIALS_A_CHECK, self._terms.least_between_checks):
            return False
        return count >= _TRIALS_A_READING * self._speeds.noise.readings_a_check

    def _is_overdue(self, device: Device, now: float) -> bool:
        """A trial may come before its check, and it may be as hard to get again as it is now."""
        took_s = self._speeds.pace.took_s if self._speeds.pace else 0
        if now + 2 * took_s + self.waited_s(device, now) < self._overdue_at:
            return False
        return any(timing.candidate is self._first for timing in self._accounts[device].held)

    def urgent(self) -> list[Device]:
        """Those whose next job is a check that somebody is waiting for."""
        return [
            device
            for device, account in self._accounts.items()
            if account.is_urgent and account.due_since is not None and not device.jobs
        ]

    def stranded(self, working: Collection[Device], now: float) -> Iterator[Device]:
        """Those that another client keeps, while their work could be done again elsewhere."""
        for device in self.urgent():
            account = self._accounts[device]
            since = max(account.due_since or 0, device.idle_since, self.asking_since)
            is_another_to_be_had = any(one.jobs or one.seen_at >= since for one in working)
            if is_another_to_be_had and device.seen_at < since <= now - self._patience(account):
                yield device

    def _patience(self, account: _Account) -> float:
        """It grows with each try, in case every device is hard to get."""
        tries = max((timing.trial.tries for timing in account.held), default=1)
        return self._terms.reply_s / 5 * 2.0 ** (tries - 1)
