"""The record of one scenario, which is all that checks and reports ever see."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, pairwise
from typing import Any, NamedTuple, TypeVar

from harness.history import events as e
from harness.history.description import Description

E = TypeVar("E", bound=e.Event)
_JOBS_IN_A_GRACE = 64  # That are looked back on, so that a soak is judged in linear time.


class FaultWindow(NamedTuple):
    """One injected fault, from its beginning to its end."""

    began: e.FaultBegan
    end: float
    evidence: str | None


class TableRow(NamedTuple):
    """The row of the report's table that a scenario fills."""

    fault: str
    job: int | None  # None: its batch.
    is_frozen: bool  # So that, like a job that hangs, only its limit can end it.


@dataclass(slots=True)
class Job:
    """One kernel's run, joined from its events."""

    session: e.SessionOpened
    began: e.JobBegan
    ended: e.JobEnded
    closed_at: float
    next_session_at: float  # On the same device.
    sightings: list[e.JobSeen] = field(default_factory=list)

    @property
    def device(self) -> str:
        return self.session.device

    @property
    def deadline(self) -> float:
        """The latest that the server's own deadline can be."""
        return self.session.t + self.ended.queued_s[1] + (self.session.limit_s or math.inf)

    @property
    def earliest_deadline(self) -> float:
        return self.session.began_at + self.ended.queued_s[0] + (self.session.limit_s or math.inf)

    @property
    def is_overdue(self) -> bool:
        return self.ended.t >= self.earliest_deadline

    @property
    def last_seen(self) -> e.JobSeen:
        return self.sightings[-1] if self.sightings else e.JobSeen(0, self.began.job, 0, (), False)

    def __str__(self) -> str:
        return f"job {self.began.job} ({self.began.kernel})"


class History:
    """The events of one scenario, and the jobs, trials and faults that they add up to."""

    def __init__(self, target: Description, events: Iterable[e.Event]) -> None:
        self.target = target
        self.limits = target.limits
        self.events = list(events)
        self._by_type: dict[type, list[Any]] = defaultdict(list)
        for event in self.events:
            self._by_type[type(event)].append(event)

    def of(self, kind: type[E]) -> list[E]:
        return self._by_type[kind]

    @property
    def end(self) -> float:
        return self.events[-1].t if self.events else 0.0

    @cached_property
    def devices(self) -> dict[str, e.DeviceAdded]:
        return {added.device: added for added in self.of(e.DeviceAdded)}

    @cached_property
    def sessions(self) -> dict[str, list[e.SessionOpened]]:
        """By device, in order. With no tracker, a client that dialled first may get in second."""
        sessions: dict[str, list[e.SessionOpened]] = {device: [] for device in self.devices}
        for opened in sorted(
            self.of(e.SessionOpened), key=lambda one: one.began_at if one.match_key else one.t
        ):
            sessions[opened.device].append(opened)
        return sessions

    @cached_property
    def jobs(self) -> list[Job]:
        opened = {event.session: event for event in self.of(e.SessionOpened)}
        closed = {event.session: event.t for event in self.of(e.SessionClosed)}
        ended = {event.job: event for event in self.of(e.JobEnded)}
        following = {
            earlier.session: later.t
            for sessions in self.sessions.values()
            for earlier, later in pairwise(sessions)
        }
        jobs = {
            began.job: Job(
                opened[began.session],
                began,
                ended.get(began.job) or e.JobEnded(self.end, began.job, "abandoned"),
                closed.get(began.session, self.end),
                following.get(began.session, math.inf),
            )
            for began in self.of(e.JobBegan)
        }
        for seen in self.of(e.JobSeen):
            jobs[seen.job].sightings.append(seen)
        return list(jobs.values())

    @cached_property
    def tries(self) -> dict[tuple[int, int], list[Job]]:
        """The jobs of each trial, by run and index."""
        tries = defaultdict(list)
        for job in self.jobs:
            if job.began.trial:
                tries[job.began.trial].append(job)
        return tries

    @cached_property
    def trials(self) -> list[tuple[e.TrialSubmitted, e.TrialRecorded | None]]:
        recorded = {(event.run, event.index): event for event in self.of(e.TrialRecorded)}
        return [(one, recorded.get((one.run, one.index))) for one in self.of(e.TrialSubmitted)]

    @cached_property
    def faults(self) -> list[FaultWindow]:
        ended = {event.fault: (event.t, event.evidence) for event in self.of(e.FaultEnded)}
        return [
            FaultWindow(began, *ended.get(began.fault, (self.end, None)))
            for began in self.of(e.FaultBegan)
        ]

    def disturbances(self, device: str) -> list[FaultWindow]:
        """The injected faults that may rightly cost this device a session."""
        return self._disturbances[device]

    def is_disturbed(self, job: Job) -> bool:
        return job.began.is_careless or any(
            began <= job.ended.t and job.session.began_at <= end
            for began, end in self._disturbed_spans[job.device]
        )

    def is_turned_away(self, job: Job) -> bool:
        """Its call failed before it had begun to run. A session is open before its job is sent."""
        has_failed = not self.target.has_sessions and job.ended.outcome not in ("ok", "abandoned")
        return has_failed and bool(job.sightings) and not job.sightings[0].beats

    def is_crowded(self, job: Job) -> bool:
        """Every worker may have been busy, if only with a job that was still within its grace."""
        t, own = job.began.t, self.jobs_by_device[job.device]
        place = bisect_left(own, t, key=lambda one: one.began.t)
        dying = [
            one
            for one in own[max(0, place - _JOBS_IN_A_GRACE) : place]
            if one.is_overdue and t <= one.deadline + self.limits.grace_s
            if one.began.is_crowded or any(seen.alive for seen in one.sightings)
        ]
        counts = (one.found for one in self.of(e.CapacityCounted) if one.device == job.device)
        return job.began.is_crowded or len(dying) >= max(1, next(counts, 1))

    def had_no_time_to_start(self, job: Job) -> bool:
        """Under so short a limit, it may be ended before its first beat."""
        return job.is_overdue and (job.session.limit_s or math.inf) < self.limits.slack_s

    def was_left_early(self, job: Job) -> bool:
        """So long before its limit that only its caller's leaving can explain a prompt end."""
        is_left = job.ended.outcome == "abandoned" and not self.target.has_sessions
        early_s = 2 * self.limits.grace_s + self.limits.slack_s
        return is_left and job.deadline - job.closed_at > early_s

    def may_finish(self, job: Job) -> bool:
        """It ends by itself so soon after its limit that its result is as right as a timeout."""
        limit_s = job.session.limit_s or math.inf
        return limit_s <= job.began.busy_s <= limit_s + self.limits.grace_s

    def calls_after(self, device: str, t: float) -> Iterator[Job]:
        own = self.jobs_by_device.get(device, [])
        return islice(own, bisect_left(own, t, key=lambda job: job.began.t), None)

    def is_served(self, job: Job) -> bool:
        """A good job got its result, or a faulty one was at least run."""
        is_good = job.began.fate == "returns"
        return job.ended.outcome == "ok" if is_good else not self.is_turned_away(job)

    @cached_property
    def jobs_by_device(self) -> dict[str, list[Job]]:
        by_device = defaultdict(list)
        for job in self.jobs:
            by_device[job.device].append(job)
        return dict(by_device)

    @cached_property
    def _disturbed_spans(self) -> dict[str, list[tuple[float, float]]]:
        """With no session to wait for, calls may fail after a fault until one gets its result."""
        spans = defaultdict(list)
        for device, faults in self._disturbances.items():
            for fault in faults:
                end = fault.end + self.limits.slack_s
                if not self.target.has_sessions:
                    later = self.calls_after(device, fault.end)
                    served = (job.began.t for job in later if job.ended.outcome == "ok")
                    end = max(end, next(served, math.inf))
                spans[device].append((fault.began.t, end))
        return spans

    @cached_property
    def _disturbances(self) -> dict[str, list[FaultWindow]]:
        by_device = defaultdict(list)
        for fault in self.faults:
            if fault.began.disturbs_sessions:
                by_device[fault.began.subject].append(fault)
        return by_device
