"""The central question: did the job really end?"""

import math
from collections.abc import Iterator
from itertools import pairwise

from harness.checks.check import HELD, Case, Doubt, Harm, Violation, check
from harness.guarantees import ABANDONED_WORK_STOPS, WORK_STOPS
from harness.history import History, Job
from harness.history.events import JobSeen


@check(
    "job is dead",
    guarantee=WORK_STOPS,
    harm=Harm(1, "A job lives on after it should have ended"),
    advice="Send SIGKILL to the job and to every process that it started, daemons too, and wait "
    "for them before the next job. A job on a thread ends only with its process.",
)
def job_is_dead(history: History) -> Iterator[Case]:
    # Only a server that holds sessions chooses when the next one opens.
    has_sessions = history.target.has_sessions
    call = history.target.words.session
    for job in history.jobs:
        yield from _outlives_its_caller(history, job)
        due = _due(history, job)
        dying_s = history.limits.slack_s / 5 if has_sessions else math.inf
        overlap = job.next_session_at + dying_s
        late = [seen for seen in job.sightings if seen.alive and seen.t > min(due, overlap)]
        if start := _late_start(history, job):
            text = (
                f"{job} was started {start.t - job.ended.t:.1f} s after its caller had been told "
                f"'{job.ended.outcome}'"
            )
            yield Violation(start.t, job.device, text, job.began.guarantee)
        elif late:
            first, last = job.sightings[0], late[-1]
            pids = ", ".join(map(str, last.alive))
            pulse = "stopped or silent" if last.beats == first.beats else "still counting"
            beside = ", beside a later session" if last.t > overlap else ""
            text = (
                f"{job} was alive {last.t - job.closed_at:.1f} s after its {call} ended{beside}: "
                f"pid {pids}, {pulse} (beats {first.beats} to {last.beats})"
            )
            yield Violation(late[0].t, job.device, text, guarantee_of(history, job))
        elif rise := _rise_after(job, min(due, overlap)) or _second_run(history, job):
            how = (
                "was still counting" if rise.is_hidden else "ran again after it had been seen dead"
            )
            text = f"{job} {how} (beats rose to {rise.beats})"
            yield Violation(rise.t, job.device, text, job.began.guarantee)
        elif job.last_seen.alive:
            yield Doubt(
                job.last_seen.t, job.device, f"{job} was last seen alive", job.began.guarantee
            )
        elif why := _why_unseen(history, job):
            yield Doubt(
                job.last_seen.t, job.device, f"{job} may be alive: {why}", job.began.guarantee
            )
        elif job.sightings:
            yield HELD


def guarantee_of(history: History, survivor: Job) -> str:
    """One that its limit did end, or that had none, only outlived its caller."""
    last = max(seen.t for seen in survivor.sightings if seen.alive)
    is_in_time = last <= survivor.deadline + history.limits.grace_s
    is_ordinary = survivor.began.guarantee == WORK_STOPS
    if survivor.ended.outcome == "abandoned" and is_in_time and is_ordinary:
        return ABANDONED_WORK_STOPS
    return survivor.began.guarantee


def _outlives_its_caller(history: History, job: Job) -> Iterator[Case]:
    """Whatever then becomes of it at its limit."""
    if history.was_left_early(job) and not history.is_disturbed(job):
        due = job.closed_at + history.limits.grace_s
        if late := [seen for seen in job.sightings if seen.alive and seen.t > due]:
            text = f"{job} was alive {late[-1].t - job.closed_at:.1f} s after its caller had left"
            yield Violation(late[0].t, job.device, text, ABANDONED_WORK_STOPS)


def _late_start(history: History, job: Job) -> JobSeen | None:
    """From a queue. A network that was cut may deliver it late, and nobody can stop that."""
    if not history.is_turned_away(job) or job.ended.silent or history.is_disturbed(job):
        return None
    waiting = [seen for seen in job.sightings if not seen.beats]
    is_late = waiting[-1].t > job.ended.t + history.limits.slack_s
    return job.sightings[len(waiting)] if is_late and job.last_seen.beats else None


def _why_unseen(history: History, job: Job) -> str | None:
    if not job.sightings:
        return None
    last = job.last_seen
    if last.is_hidden and last.beats:
        return "its beats have stopped, but its process cannot be seen from here or from a session"
    if last.is_hidden:
        return "its device gave no later session in which to look"
    is_remote_hang = "local" not in history.target.capabilities and job.began.fate == "hangs"
    if is_remote_hang and not last.beats and not history.disturbances(job.device):
        return "a later session found no beat file; the beat folder must outlast the server"
    return None


def _rise_after(job: Job, due: float) -> JobSeen | None:
    """Beats prove life between two looks, wherever the job is."""
    pairs = pairwise(job.sightings)
    return next((new for old, new in pairs if old.t > due and new.beats > old.beats), None)


def _second_run(history: History, job: Job) -> JobSeen | None:
    """Of a hung job whose caller has been told. It may be over again before the grace is."""
    if job.began.fate != "hangs" or job.ended.outcome != "timeout" or history.is_disturbed(job):
        return None
    pairs = pairwise(job.sightings)
    return next((new for old, new in pairs if 0 < old.runs < new.runs), None)


def _due(history: History, job: Job) -> float:
    """When the job must be gone: a grace after its deadline, or after its client left."""
    grace_s, has_limit = history.limits.grace_s, job.session.limit_s is not None
    due = (job.deadline if has_limit else job.closed_at) + grace_s
    if history.is_turned_away(job) and (job.ended.silent or history.is_disturbed(job)):
        return math.inf  # Nobody knows when it will arrive.
    is_queued = history.target.counts_from_start and job.sightings and not job.sightings[0].beats
    if is_queued and job.ended.outcome == "abandoned":
        return math.inf  # Nor when its limit will begin.
    # A fault may leave it no way to notice.
    is_noticed = history.devices[job.device].notices_leaving
    if is_noticed and job.ended.outcome == "abandoned" and not history.disturbances(job.device):
        return min(due, job.closed_at + grace_s)
    for fault in history.disturbances(job.device):
        # A watchdog needs no network, but it can only hear of a client's leaving through one.
        if fault.began.t <= due and (fault.began.stops_clock or not has_limit):
            due = max(due, fault.end + grace_s)
    return due
