"""What to run on a device that has been granted, and what its answer means.

It has no I/O and no clock. Each call is told the time, and leaves what must be done in `actions`.
"""

from collections import Counter, deque
from dataclasses import dataclass
from functools import cache
from typing import Any

from rpcstack.client import DeviceLost, RpcError
from rpcstack.events import DeviceTally, ReferenceFailed, Retrying, RunEnded, Unconfirmed
from rpcstack.tuner.actions import Action, Finish, Terms
from rpcstack.tuner.backlog import Backlog
from rpcstack.tuner.health import Health
from rpcstack.tuner.noise import REPEATS
from rpcstack.tuner.readings import Reading, time_in
from rpcstack.tuner.rests import Rests
from rpcstack.tuner.retry import Batch, Candidate, Failure, Trial
from rpcstack.tuner.roster import Device, Presence, Roster
from rpcstack.tuner.speeds import Speeds, Verdict
from rpcstack.tuner.timings import Timing, Timings

_NOT_BORNE_OUT = "a later timing of its device was not borne out by another"


@dataclass(eq=False)
class Job:
    """One run of a candidate on a device: a try, or else a reference."""

    device: Device
    candidate: Candidate
    is_reference: bool
    is_last_resort: bool = False  # A try on a device that has failed every reference.
    began_at: float | None = None  # Once its session is open.


class Planner:
    """Passes each job's outcome to the parts that judge it, and acts on their verdicts."""

    def __init__(self, terms: Terms, now: float) -> None:
        self.actions: deque[Action] = deque()
        self.jobs: list[Job] = []
        self._terms = terms
        self._emit = emit = self.actions.append
        self.roster = Roster(terms, emit)
        self.rests = Rests(self.roster, terms, emit)
        self._health = Health(self.roster, self.rests)
        self._backlog = Backlog(self._health, self.rests, terms, now)
        self._speeds = Speeds(terms, emit)
        self._timings = Timings(self._speeds, terms, emit)
        self._is_timed = False  # Whether the standard reference gives a time.
        self._trials: Counter[Device] = Counter()
        self._references: Counter[Device] = Counter()

    def add(self, candidate: Candidate, now: float) -> None:
        if self.is_idle:
            self._timings.expect_a_result(now)
            self._timings.asking_since = now
        self._backlog.fresh.append(candidate)

    @property
    def untried(self) -> int:
        return len(self._backlog.fresh)

    @property
    def is_idle(self) -> bool:
        return not self.jobs and not self._backlog.has_waiting and self._timings.is_empty

    # Choosing

    def demand(self, now: float) -> int:
        """How many more devices could be put to work."""
        if self.is_idle:
            return 0
        owing = sum(self._owes_reference(one) for one in self.roster.present() if not one.jobs)
        # A candidate may be waiting for a device that is gone. Grants show that time is passing.
        is_stuck = self._health.has_reference and bool(self._backlog.again) and not self.jobs
        return max(self._backlog.count_ready(now) + owing, is_stuck)

    def ready_at(self, device: Device) -> float:
        """When it has cooled down, and if it is resting, is to be asked again."""
        cooled_at, rest = device.idle_since + self._terms.cooldown_s, self.rests.of(device)
        if rest and not self._health.is_in_doubt(device):
            return max(cooled_at, rest.ask_at)
        return cooled_at

    def take_job(self, device: Device, now: float) -> Job | None:
        is_free = device.is_proxy or not device.jobs
        spare = self._terms.measurers - len(self.jobs)
        if self.is_idle or not is_free or not spare or now < self.ready_at(device):
            return None
        # With fewer measurers than devices, a check that results wait for would wait for its turn.
        if len(urgent := self._timings.urgent()) >= spare and device not in urgent:
            return None
        if job := self._choose(device, now):
            self.jobs.append(job)
            self.roster.occupy(device)
            self._backlog.idle_since = None
            if not job.is_reference:
                self._backlog.line_of(job.candidate).remove(job.candidate)
                self._backlog.running.append(job.candidate)
        return job

    def _choose(self, device: Device, now: float) -> Job | None:
        health = self._health
        if self.rests.of(device) or self._owes_reference(device):
            if reference := health.next_reference(device):
                return Job(device, reference, True)
            # Before everyone rests: it may be the references that have gone bad.
            waiting = self._backlog.least_tried()
            return Job(device, waiting, False, is_last_resort=True) if waiting else None
        # Results wait for a timing that is taken again, so it goes to a device that is to be had.
        is_shared = self._timings.waited_s(device, now) >= self._terms.reply_s
        may_repeat = not (is_shared and any(one.jobs for one in self.rests.working()))
        if not (candidate := self._backlog.next_for(device, may_repeat, now)):
            return None
        # A sickness that strikes the whole farm at once must not use up all its tries.
        is_stale = len(candidate.failures) > 1 and not device.is_proxy
        is_stale = is_stale and health.charts[device].proved_at < candidate.failures[-1].at
        reference = health.next_reference(device) if is_stale else None
        return Job(device, reference or candidate, reference is not None)

    def _owes_reference(self, device: Device) -> bool:
        if not self._health.has_reference:
            return False
        is_due = self._is_compared(device) and self._timings.is_due(device)
        return is_due or self._health.is_in_doubt(device)

    def _is_compared(self, device: Device) -> bool:
        return self._is_timed and not device.is_proxy and self.rests.ailment(device) != "sick"

    # What became of a job

    def began(self, job: Job, now: float) -> None:
        job.began_at, candidate = now, job.candidate
        if job.is_reference:
            self._references[job.device] += 1
            return
        candidate.tries += 1
        if candidate.setback:
            self._emit(Retrying(candidate.index, *candidate.setback))

    def never_began(self, job: Job, now: float) -> None:
        self._end(job, now)
        if not job.is_reference:
            self._backlog.line_of(job.candidate).insert(0, job.candidate)

    def succeeded(self, job: Job, value: Any, now: float) -> None:
        device, candidate, health = job.device, job.candidate, self._health
        took_s, seconds = self._end(job, now), time_in(value, self._terms.seconds)
        reading = Reading(seconds, took_s, bool(self._terms.seconds)) if seconds else None
        if self.rests.ailment(device) == "sick":
            self.rests.restore(device, now)
        vouched = health.passed(device, now - took_s)
        if not job.is_reference:
            self._take_result(job, value, reading)
        elif candidate is health.standard and self._is_timed and not reading:
            health.drop(candidate)
        self._choose_standard(now)
        for failure in vouched:
            if failure.error.failure == "timeout" and self._is_compared(device):
                self._timings.add_timeout(device, failure)
            else:
                failure.standing = "counted"
        if reading and candidate is health.standard and self._is_compared(device):
            self._timings.note_reading(device)
            if verdict := self._speeds.add(device, reading, now):
                self._act_on(verdict, took_s, now)

    def _take_result(self, job: Job, value: Any, reading: Reading | None) -> None:
        device, candidate = job.device, job.candidate
        is_first = not self._health.has_reference
        self._health.adopt(candidate)
        if is_first:  # The farm may only just have recovered, so a new failure must decide.
            for other in self._backlog:
                del other.failures[min(other.policy.strikes, other.policy.losses) - 1 :]
        trial = Trial(candidate.index, "ok", value, None, candidate.tries, str(device.address))
        if reading and not device.is_proxy:
            timing = Timing(candidate, device, trial, reading)
            self._measure_again(self._timings.hear_witness(candidate, timing), _NOT_BORNE_OUT)
            self._timings.add(timing)
        else:
            self._trials[device] += 1
            self._finish(candidate, trial)

    def failed(self, job: Job, error: RpcError, now: float) -> None:
        device, candidate, took_s = job.device, job.candidate, self._end(job, now)
        self._backlog.failures[device] += 1
        if isinstance(error, DeviceLost):
            self.roster.lost(device)
        if job.is_reference:
            if not self.rests.of(device):  # It may never come back to be rested.
                self._emit(ReferenceFailed(str(device), str(error)))
            self._health.failed(device, candidate, str(error), took_s)
            self._rest_if_sick(device, now)
            return
        self._put_back(candidate, device, str(error))
        if job.is_last_resort:
            self._rest_sick(device, now)
            return
        candidate.failures.append(failure := Failure(device.address, error, now))
        self._health.doubt(device, failure)
        if not error.implicates_candidate:  # Trouble that passes should not use up every try.
            pause_s = self._terms.reply_s / 10 * 2 ** min(len(candidate.failures), 3)
            candidate.not_before = failure.at + pause_s

    def could_not_repeat(self, job: Job, now: float) -> None:
        """`measure` itself could not run a reference, as when its file has been deleted."""
        self._end(job, now)
        self._health.drop(job.candidate)
        self._choose_standard(now)

    def _end(self, job: Job, now: float) -> float:
        """Return how long it ran."""
        self._note_if_not_asking(now)
        self.jobs.remove(job)
        self.roster.vacate(job.device, now)
        if not job.is_reference:
            self._backlog.running.remove(job.candidate)
        if not self.jobs:
            self._backlog.idle_since = now
        return 0 if job.began_at is None else now - job.began_at

    def _note_if_not_asking(self, now: float) -> None:
        if len(self.jobs) == self._terms.measurers or not self.demand(now):
            self._timings.asking_since = now

    # Acting on verdicts

    def _act_on(self, verdict: Verdict, asking_took_s: float, now: float) -> None:
        device, finding, ratio = verdict
        if finding == "slow" or finding == "fast":
            reason = f"takes {ratio:.2g} times as long as the farm's pace"
            self.rests.rest(device, finding, reason, asking_took_s, now)
            self._discard(device, f"it was too {finding}")
            return
        self.rests.restore(device, now)
        is_cheap = self._timings.count_held(device) <= REPEATS
        if finding == "wavered" or (finding == "strayed" and is_cheap):
            self._discard(device, "its speed wavered")
        else:
            self._release(self._timings.release(device))

    def _rest_if_sick(self, device: Device, now: float) -> None:
        if self._health.has_failed_all(device) and not device.jobs:
            may_ask_more = self._health.is_last_hope(device) and self._backlog.has_waiting
            if not may_ask_more:
                self._rest_sick(device, now)

    def _rest_sick(self, device: Device, now: float) -> None:
        self._health.start_over(device)
        self._speeds.forget(device)
        self.rests.rest(device, "sick", *self._health.charts[device].symptom, now)
        self._discard(device, "it failed its reference, so its timing is in doubt")

    def _discard(self, device: Device, reason: str) -> None:
        self._measure_again(self._timings.discard(device), reason)

    def _measure_again(self, timings: list[Timing], reason: str) -> None:
        for timing in timings:
            self._put_back(timing.candidate, timing.device, reason)

    def _put_back(self, candidate: Candidate, device: Device, reason: str) -> None:
        candidate.setback = reason, str(device)
        self._backlog.again.append(candidate)

    def _release(self, timings: list[Timing]) -> None:
        for timing in timings:
            self._trials[timing.device] += 1
            self._finish(timing.candidate, timing.trial)

    def _finish(self, candidate: Candidate, trial: Trial[Any]) -> None:
        self._measure_again(self._timings.hear_witness(candidate, None), _NOT_BORNE_OUT)
        candidate.trial = trial
        self._emit(Finish(candidate, trial))

    def _choose_standard(self, now: float) -> None:
        """Replace one that has gone bad, has no time in it, or takes far longer than the rest."""
        health, timings = self._health, self._timings
        better, timings.cheaper = timings.cheaper, None
        if health.standard and not better and (self._is_timed or timings.is_empty):
            return
        confirmed = (*filter(None, [better]), *timings.confirmed())
        if spare := next((one for one in confirmed if one.candidate.is_repeatable), None):
            health.standard = spare.candidate
            self._speeds.carry_over(spare.reading)
            return
        held = next((one.candidate for one in timings.held() if one.candidate.is_repeatable), None)
        health.standard, self._is_timed = held or health.latest, held is not None
        self._speeds.start_afresh()
        timings.start_afresh()
        for device in self.roster:
            if self.rests.ailment(device) != "sick":
                self.rests.restore(device, now)
            if not held:
                self._release(timings.release(device, is_confirmed=False))

    # As time passes

    def stop_waiting(self, since: float) -> None:
        """Nothing has run since then, though devices were granted."""
        self.roster.give_up_on_unseen(since)
        for device in self.roster:
            if device.is_gone and self._health.has_reference:
                self._health.excuse(device)

    def review(self, now: float) -> None:
        """Finish every candidate that can be finished."""
        for device in self.roster:
            self._rest_if_sick(device, now)
            if device.is_gone:
                self._discard(device, "it left before its speed was confirmed")
                if not self.rests.of(device):
                    self._speeds.forget(device)
                if self._health.has_reference:  # One that reboots may yet vouch for a loss.
                    self._health.excuse(device, losses_too=False)
        if self._is_timed:
            self._review_timings(now)
        self.rests.tell_if_all_rest()
        settled = self._backlog.take_settled(now)
        for candidate, trial in settled.items():
            self._finish(candidate, trial)
        if unconfirmed := [trial for trial in settled.values() if trial.unconfirmed]:
            self._emit(Unconfirmed(len(unconfirmed), "the farm", str(unconfirmed[-1].error)))

    def _review_timings(self, now: float) -> None:
        @cache
        def is_awaited(batch: Batch) -> bool:
            """Only held timings stand between somebody and their results."""
            is_done = batch.is_full and all(one.batch is not batch for one in self._backlog)
            return is_done or self._backlog.has_idled(1, now)

        compared = [one for one in self.roster.present() if self._is_compared(one)]
        for verdict in self._speeds.review(compared, now):
            self._act_on(verdict, 0, now)
        self._note_if_not_asking(now)
        self._timings.review(is_awaited, now)
        for device in self._timings.stranded(self.rests.working(), now):
            is_listed = device.presence is Presence.HERE and device.missing_since is None
            give_up = self._timings.seek_witness if is_listed else self._timings.discard
            self._measure_again(give_up(device), "it was not free for its speed to be confirmed")

    def summarise(self, now: float) -> None:
        def tally(one: Device) -> DeviceTally:
            counts = self._trials[one], self._backlog.failures[one], self._references[one]
            rested_s, speed = self.rests.rested_s(one, now), self._speeds.speed_of(one)
            return DeviceTally(str(one), *counts, rested_s, speed)

        if used := sorted(
            (one for one in self.roster if one.was_seen), key=lambda one: one.address
        ):
            self._emit(RunEnded([tally(device) for device in used]))
