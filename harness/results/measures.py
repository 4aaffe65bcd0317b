"""The figures of one scenario. docs/reports.md defines each."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from harness.history import History
from harness.history.events import DeviceAdded
from harness.results.answers import seen_dead_after_s

FAILED = ("timeout", "exit", "crash", "lost")


class Measures(Struct, frozen=True):
    """The times and counts that a report pools."""

    kill_s: list[float | None] = []  # None: it never happened.
    recover_s: list[float | None] = []
    device_s: float = 0  # Summed over the devices.
    down_s: float = 0
    trials: int = 0
    retried: int = 0
    lost: int = 0
    set_aside: int = 0
    wrongly_failed: int = 0
    watched_s: float = 0  # The longest that a job was watched after its timeout.


def measure(history: History) -> Measures:
    outages = outages_of(history).values()
    recorded = [(submitted, trial) for submitted, trial in history.trials if trial]
    # A session's job ends with it. Any other may be delivered again.
    called = () if history.target.has_sessions else history.jobs
    timeouts = (job.ended.t for job in called if job.began.fate == "hangs" and job.is_overdue)
    return Measures(
        kill_s=list(_times_to_kill(history)),
        recover_s=[one.recover_s for own in outages for one in own],
        device_s=sum(history.end - added.t for added in history.of(DeviceAdded)),
        down_s=sum(sum(merged_lengths([(one.began, one.back) for one in own])) for own in outages),
        watched_s=round(history.end - min(timeouts, default=history.end), 1),
        trials=len(history.trials),
        retried=sum(trial.tries > 1 for _, trial in recorded),
        lost=len(history.trials) - len(recorded),
        set_aside=sum(trial.outcome == "set-aside" for _, trial in recorded),
        wrongly_failed=sum(
            submitted.fate == "returns" and trial.outcome not in ("ok", "set-aside")
            for submitted, trial in recorded
        ),
    )


def _times_to_kill(history: History) -> Iterator[float | None]:
    """None for a job that was never seen dead."""
    if "local" not in history.target.capabilities:
        return  # A remote job is not looked at until the next session.
    for job in history.jobs:
        is_hang = job.began.fate == "hangs" and job.is_overdue and not history.is_disturbed(job)
        if is_hang and job.last_seen.beats and not job.last_seen.is_hidden:
            yield seen_dead_after_s(job)


class Outage(NamedTuple):
    """From when a device became unable to serve, until it next served, or the end."""

    began: float
    back: float
    recover_s: float | None  # Counted from when the cause was over. None: it never did.


def outages_of(history: History) -> dict[str, list[Outage]]:
    causes = {
        device: [(fault.began.t, fault.end) for fault in history.disturbances(device)]
        for device in history.devices
    }
    for job in history.jobs:
        if job.ended.outcome in FAILED and not history.is_disturbed(job):
            # A session's device is lost until it ends. Other workers serve beside a late call.
            failed_at = min(job.ended.t, job.deadline if history.target.has_sessions else math.inf)
            if not history.is_turned_away(job):  # That is no new cause.
                causes[job.device].append((failed_at, failed_at))
    outages: dict[str, list[Outage]] = {device: [] for device in causes}
    for device, own in causes.items():
        opened = sorted(session.t for session in history.sessions[device])
        for began, over in sorted(own):
            if not history.target.has_sessions:
                recover_s = _time_to_serve_a_call(history, device, over)
            elif (index := bisect_left(opened, over)) < len(opened):
                recover_s = opened[index] - over
            else:
                recover_s = None
            back = history.end if recover_s is None else over + recover_s
            outages[device].append(Outage(began, back, recover_s and round(recover_s, 3)))
    return outages


def _time_to_serve_a_call(history: History, device: str, since: float) -> float | None:
    """If the very next call is served, only its own wait counts, and no pause of the harness's."""
    for place, job in enumerate(history.calls_after(device, since)):
        if history.is_served(job):
            is_timed = job.began.fate == "returns" and not job.began.is_crowded
            started = job.ended.t - job.began.busy_s if is_timed else job.began.t
            return max(0, started - (since if place else job.began.t))
    return None


def merged_lengths(spans: list[tuple[float, float]]) -> list[float]:
    merged: list[list[float]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([start, end])
    return [end - start for start, end in merged]
