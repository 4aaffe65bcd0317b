"""What to run on a device that has been granted, and what its answer means. No I/O."""

from dataclasses import dataclass
from typing import Any

import trio

from rpcstack.client import DeviceLost, Devices, RpcError
from rpcstack.events import ReferenceFailed, Retrying, Unconfirmed
from rpcstack.tuner.health import Health
from rpcstack.tuner.retry import Candidate, Failure, Trial
from rpcstack.tuner.roster import Device, Roster
from rpcstack.tuner.speeds import Seconds, Speeds
from rpcstack.tuner.timings import Timings

# With no reference, each device gets this many chances to be the one that works.
_CHANCES_A_DEVICE = 8


@dataclass(eq=False)
class Job:
    """One run of a candidate on a device: a try, or else a reference."""

    device: Device
    candidate: Candidate
    is_reference: bool
    is_last_resort: bool = False  # A try on a device that has failed every reference.
    began_at: float | None = None  # Once its session is open.

    @property
    def took_s(self) -> float:
        assert self.began_at is not None
        return trio.current_time() - self.began_at


class Planner:
    """Chooses the job for each granted device, and settles trials, with no I/O.

    A candidate is waiting, running, held until its timing is trusted, or finished.
    """

    def __init__(
        self, devices: Devices, seconds: Seconds | None, least_between_rounds: int
    ) -> None:
        self._devices = devices
        self._log = devices.host.log
        self.roster = Roster(devices)
        self.jobs: list[Job] = []
        self._health = Health(self.roster)
        self._speeds = Speeds(seconds, self._log)
        self._timings = Timings(self.roster, self._speeds, least_between_rounds, self._put_back)
        self._fresh: list[Candidate] = []
        self._again: list[Candidate] = []  # Those that have had a try.
        self._latest_s: float | None = None  # What the latest reference took, if it is timed.
        self._active_at = trio.current_time()

    def add(self, candidate: Candidate) -> None:
        self._fresh.append(candidate)

    @property
    def untried(self) -> int:
        return len(self._fresh)

    @property
    def is_idle(self) -> bool:
        return not (self.jobs or self._fresh or self._again or self._timings.held())

    # Choosing

    def demand(self) -> int:
        """How many more devices could be put to work."""
        if self.is_idle:
            return 0
        retries = sum(map(self._may_retry, self._again))
        owing = sum(not (one.jobs or one.is_gone) for one in self._owing_reference())
        # A candidate may be waiting for a device that is gone. Grants show that time is passing.
        is_stuck = self._health.has_reference and bool(self._again) and not self.jobs
        return max(len(self._fresh) + retries + owing, is_stuck)

    def take_job(self, device: Device) -> Job | None:
        is_free = device.is_proxy or not device.jobs
        if self.is_idle or not is_free or trio.current_time() < device.ready_at:
            return None
        if job := self._choose(device):
            self.jobs.append(job)
            device.jobs += 1
            if not job.is_reference:
                self._line_of(job.candidate).remove(job.candidate)
        return job

    def _choose(self, device: Device) -> Job | None:
        is_due = device.ailment is not None and trio.current_time() >= device.ask_at
        if device in self._owing_reference() or (is_due and not self._is_read(device)):
            if reference := self._health.next_reference(device):
                return Job(device, reference, True)
            # Before everyone rests: it may be the references that have gone bad.
            waiting = min(self._fresh + self._again, key=lambda one: one.tries, default=None)
            return Job(device, waiting, False, is_last_resort=True) if waiting else None
        if device.ailment:
            return None
        for candidate in self._again:
            if self._may_retry(candidate) and self._suits(candidate, device):
                # A sickness that strikes the whole farm at once must not use up all its tries.
                is_stale = len(candidate.failures) > 1 and not device.is_proxy
                is_stale = is_stale and device.proved_at < candidate.failures[-1].at
                reference = self._health.next_reference(device) if is_stale else None
                return Job(device, reference or candidate, reference is not None)
        return Job(device, self._fresh[0], False) if self._fresh else None

    def _is_read(self, device: Device) -> bool:
        """A slow device that has done its part in a round waits for the round's result."""
        return device.ailment == "slow" and self._speeds.is_comparing

    def _owing_reference(self) -> list[Device]:
        if not self._health.has_reference:
            return []
        wanted = self._timings.wanted()
        return [one for one in self.roster if self._health.is_in_doubt(one) or one in wanted]

    def _may_retry(self, candidate: Candidate) -> bool:
        if self._health.has_reference:
            return candidate.needs_another_try
        return self._has_no_successor(candidate) and (
            candidate.needs_another_try or bool(self._untried_by(candidate))
        )

    def _has_no_successor(self, candidate: Candidate) -> bool:
        """With no reference, a failed candidate waits for as long as a later one may give one."""
        is_trying = any(not job.candidate.failures for job in self.jobs)
        # The builder may itself be waiting for this candidate's result.
        is_over = candidate.batch.is_full or self._has_idled(60)
        return is_over and not self._fresh and not is_trying

    def _untried_by(self, candidate: Candidate) -> list[Device]:
        if len(candidate.failures) >= candidate.policy.losses and all(
            not failure.error.implicates_candidate for failure in candidate.failures
        ):
            return []  # It may be felling them.
        return [
            device
            for device in self.roster.working()
            if device.failures < _CHANCES_A_DEVICE and not candidate.failures_on(device.address)
        ]

    def _suits(self, candidate: Candidate, device: Device) -> bool:
        """A retry waits for the device whose word on it would weigh the most."""

        def prejudice(one: Device) -> tuple[int, int, bool]:
            address = one.address
            return candidate.strikes_on(address), candidate.failures_on(address), one.has_erred

        if trio.current_time() < candidate.not_before:
            return False
        if not candidate.needs_another_try:
            return device in self._untried_by(candidate)
        if device.is_proxy or not candidate.failures:
            return True
        return all(prejudice(device) <= prejudice(other) for other in self.roster.working())

    # What became of a job

    def began(self, job: Job) -> None:
        job.began_at = trio.current_time()
        candidate = job.candidate
        if job.is_reference:
            job.device.references += 1
            return
        candidate.tries += 1
        if candidate.setback:
            address, reason = candidate.setback
            self._log(Retrying(candidate.index, reason, str(address)))

    def never_began(self, job: Job) -> None:
        self._end(job)
        if not job.is_reference:
            self._line_of(job.candidate).insert(0, job.candidate)

    def succeeded(self, job: Job, value: Any) -> None:
        self._end(job)
        device, candidate, health = job.device, job.candidate, self._health
        assert job.began_at is not None
        device.proved_at = job.began_at
        reading = self._speeds.read(value, job.took_s)
        if device.ailment == "sick":
            self.roster.restore(device)
            device.speed = None
        vouched = health.passed(device)
        if not job.is_reference:
            self._adopt(candidate, reading and reading.took_s)
        self._choose_standard()
        if not job.is_reference:
            trial = Trial(candidate.index, "ok", value, None, candidate.tries, str(device))
            if reading:
                self._timings.add(device, candidate, trial, job.took_s)
            else:
                device.trials += 1
                candidate.finish(trial)
        if candidate is health.standard and self._timings.is_on and not device.is_proxy:
            if reading:
                self._timings.add_reading(device, reading)
            else:
                self._drop(candidate)
        for failure in vouched:
            self._timings.vouch(device, failure)

    def failed(self, job: Job, error: RpcError) -> None:
        self._end(job)
        device, candidate, health = job.device, job.candidate, self._health
        device.failures += 1
        device.is_unreachable = isinstance(error, DeviceLost)
        if job.is_reference:
            if not device.ailment:  # It may never come back to be rested.
                self._log(ReferenceFailed(str(device), str(error)))
            device.has_erred = True
            device.symptom = f"failed a reference: {error}", job.took_s
            health.failed(device, candidate)
            self._rest_if_sick(device)
            return
        self._put_back(candidate, device, str(error))
        if job.is_last_resort:
            self._rest_sick(device)
            return
        candidate.failures.append(failure := Failure(device.address, error, trio.current_time()))
        health.doubt(device, failure)
        if not error.implicates_candidate:  # Trouble that passes should not use up every try.
            pause_s = self._devices.patience.reply_s / 10 * 2 ** min(len(candidate.failures), 3)
            candidate.not_before = failure.at + pause_s

    def could_not_repeat(self, job: Job) -> None:
        """`measure` itself could not run a reference, as when its file has been deleted."""
        self._end(job)
        self._drop(job.candidate)

    def _end(self, job: Job) -> None:
        self.jobs.remove(job)
        job.device.jobs -= 1
        self._active_at = trio.current_time()

    def _line_of(self, candidate: Candidate) -> list[Candidate]:
        return self._again if candidate.tries else self._fresh

    def _put_back(self, candidate: Candidate, device: Device, reason: str) -> None:
        candidate.setback = device.address, reason
        self._again.append(candidate)

    def _rest_if_sick(self, device: Device) -> None:
        health = self._health
        may_ask_more = health.is_last_hope(device) and (self._fresh or self._again)
        if health.has_failed_all(device) and not device.jobs and not may_ask_more:
            self._rest_sick(device)

    def _rest_sick(self, device: Device) -> None:
        self._health.start_over(device)
        self.roster.rest(device, "sick", *device.symptom)
        self._timings.discard(device, "it failed its reference, so its timing is in doubt")

    # References

    def _adopt(self, candidate: Candidate, took_s: float | None) -> None:
        for failure in candidate.failures:
            self.roster[failure.address].has_erred = True
        candidate.failures.clear()
        if not self._health.has_reference:
            # The farm may only just have recovered, so the deciding failure must be a new one.
            for other in [*self._again, *(job.candidate for job in self.jobs)]:
                del other.failures[min(other.policy.strikes, other.policy.losses) - 1 :]
        self._health.latest, self._latest_s = candidate, took_s

    def _drop(self, reference: Candidate) -> None:
        self._health.drop(reference)
        self._choose_standard()

    def _choose_standard(self) -> None:
        """Replace one that has gone bad, has no time in it, or takes far longer than the rest."""
        health = self._health
        took_s = self._latest_s if health.latest else None
        if not health.standard or (took_s is not None and self._timings.prefers(took_s)):
            health.standard = health.latest
            self._timings.start_afresh(took_s)

    # Verdicts

    def stop_waiting(self, since: float) -> None:
        """Nothing has run since then, though devices were granted."""
        self.roster.give_up_on_unseen(since, self.roster)
        for device in self.roster:
            if device.is_gone and self._health.has_reference:
                self._health.excuse(device)

    def review(self) -> None:
        """Finish every candidate that can be finished."""
        for device in self.roster:
            self._rest_if_sick(device)
            if device.is_gone:
                self._timings.discard(device, "it left before its speed was confirmed")
                if self._health.has_reference:  # One that reboots may yet vouch for a loss.
                    self._health.excuse(device, losses_too=False)
        self._timings.review(self._is_timing_awaited())
        self.roster.keep_one_working()
        if self._health.has_reference:
            self._finish({one: trial for one in self._again if (trial := one.verdict())})
        elif not self.jobs and not any(map(self._may_retry, self._again)):
            ended = filter(self._has_no_successor, self._again)
            self._finish({one: one.presumed_verdict() for one in ended})

    def _is_timing_awaited(self) -> bool:
        """Whether only held timings stand between somebody and their results."""
        running = (job.candidate for job in self.jobs if not job.is_reference)
        busy = {one.batch for one in (*self._fresh, *self._again, *running)}
        held = {one.batch for one in self._timings.held()}
        return any(batch.is_full for batch in held - busy) or self._has_idled(6)

    def _has_idled(self, replies: int) -> bool:
        idle_s = trio.current_time() - self._active_at
        return not self.jobs and idle_s >= replies * self._devices.patience.reply_s

    def _finish(self, trials: dict[Candidate, Trial[Any]]) -> None:
        for candidate, trial in trials.items():
            self._again.remove(candidate)
            candidate.finish(trial)
        if unconfirmed := [trial for trial in trials.values() if trial.unconfirmed]:
            self._log(Unconfirmed(len(unconfirmed), "the farm", str(unconfirmed[-1].error)))
