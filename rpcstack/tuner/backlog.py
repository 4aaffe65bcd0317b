"""The candidates that wait for a try: which of them may have one, where, and which are settled."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from rpcstack.tuner.actions import Terms
from rpcstack.tuner.health import Health
from rpcstack.tuner.rests import Rests
from rpcstack.tuner.retry import Candidate, Trial
from rpcstack.tuner.roster import Device

# With no reference, each device gets this many chances to be the one that works.
_CHANCES_A_DEVICE = 8
_REPLIES_FOR_A_SUCCESSOR = 60


class Backlog:
    """A candidate is fresh, running or waiting for another try, until it has a result."""

    def __init__(self, health: Health, rests: Rests, terms: Terms, now: float) -> None:
        self.fresh: list[Candidate] = []
        self.running: list[Candidate] = []
        self.again: list[Candidate] = []
        self.failures: Counter[Device] = Counter()  # Of tries and of references.
        self.idle_since: float | None = now  # None while any job runs, a reference too.
        self._health = health
        self._rests = rests
        self._terms = terms

    def __iter__(self) -> Iterator[Candidate]:
        return iter((*self.fresh, *self.running, *self.again))

    @property
    def has_waiting(self) -> bool:
        return bool(self.fresh or self.again)

    def line_of(self, candidate: Candidate) -> list[Candidate]:
        return self.again if candidate.tries else self.fresh

    def has_idled(self, replies: float, now: float) -> bool:
        since = self.idle_since
        return since is not None and now - since >= replies * self._terms.reply_s

    def count_ready(self, now: float) -> int:
        return len(self.fresh) + sum(self._may_retry(one, now) for one in self.again)

    def next_for(self, device: Device, may_repeat: bool, now: float) -> Candidate | None:
        """`may_repeat`: it may take one that has not failed, but whose timing was in doubt."""
        for candidate in (one for one in self.again if one.failures or may_repeat):
            if self._may_retry(candidate, now) and self._suits(candidate, device, now):
                return candidate
        return self.fresh[0] if self.fresh else None

    def least_tried(self) -> Candidate | None:
        return min(self.fresh + self.again, key=lambda one: one.tries, default=None)

    def take_settled(self, now: float) -> dict[Candidate, Trial[Any]]:
        """Those whose failures add up to an outcome."""
        settled = {}
        if self._health.has_reference:
            settled = {one: trial for one in self.again if (trial := one.verdict())}
        elif self.idle_since is not None and not any(self._may_retry(c, now) for c in self.again):
            ended = (one for one in self.again if self._has_no_successor(one, now))
            settled = {one: one.presumed_verdict() for one in ended}
        for candidate in settled:
            self.again.remove(candidate)
        return settled

    def _may_retry(self, candidate: Candidate, now: float) -> bool:
        if self._health.has_reference or not candidate.failures:
            return candidate.needs_another_try
        return self._has_no_successor(candidate, now) and (
            candidate.needs_another_try or bool(self._untried_by(candidate))
        )

    def _has_no_successor(self, candidate: Candidate, now: float) -> bool:
        """With no reference, a failed candidate waits for as long as a later one may give one."""
        is_trying = any(not one.failures for one in self.running)
        # The builder may itself be waiting for this candidate's result.
        is_over = candidate.batch.is_full or self.has_idled(_REPLIES_FOR_A_SUCCESSOR, now)
        return is_over and not self.fresh and not is_trying

    def _untried_by(self, candidate: Candidate) -> list[Device]:
        if len(candidate.failures) >= candidate.policy.losses and all(
            not failure.error.implicates_candidate for failure in candidate.failures
        ):
            return []  # It may be felling them.
        return [
            device
            for device in self._rests.working()
            if self.failures[device] < _CHANCES_A_DEVICE
            if not candidate.failures_on(device.address)
        ]

    def _suits(self, candidate: Candidate, device: Device, now: float) -> bool:
        """A retry waits for the device whose word on it would weigh the most."""

        def prejudice(one: Device) -> tuple[int, int, bool]:
            address, has_erred = one.address, self._health.charts[one].has_erred
            return candidate.strikes_on(address), candidate.failures_on(address), has_erred

        if now < candidate.not_before:
            return False
        if not candidate.needs_another_try:
            return device in self._untried_by(candidate)
        if device.is_proxy or not candidate.failures:
            return True
        return all(prejudice(device) <= prejudice(other) for other in self._rests.working())
