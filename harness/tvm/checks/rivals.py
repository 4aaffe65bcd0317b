"""What a tuner could have compared a job with: a later reference, or another device."""

from bisect import bisect_left
from collections import defaultdict
from functools import lru_cache

from harness.history import History, Job
from harness.tvm.description import TRACKER, TUNER


def references_after(history: History, job: Job, count: int) -> list[Job]:
    """The next few on the same device."""
    references = _references(history)[job.device]
    start = bisect_left(references, job.ended.t, key=lambda one: one.began.t)
    return references[start : start + count]


def count_sound_rivals(history: History, device: str, since: float, until: float) -> int:
    """The other devices of its kind that were there, and unhurt, for all that time."""
    key = history.devices[device].key
    return sum(
        _is_sound(history, name, since, until)
        for name, added in history.devices.items()
        if name != device and added.key == key and added.t < since
    )


def _is_sound(history: History, device: str, since: float, until: float) -> bool:
    faults = (one for one in history.faults if one.began.subject in (device, TRACKER, TUNER))
    hurt_until = max((one.end for one in faults if one.began.t <= until), default=None)
    jobs = history.jobs
    return hurt_until is None or any(
        job.device == device and job.ended.outcome == "ok"
        for job in jobs[bisect_left(jobs, hurt_until, key=lambda one: one.began.t) :]
        if job.ended.t <= since
    )


@lru_cache(maxsize=1)
def _references(history: History) -> dict[str, list[Job]]:
    by_device = defaultdict(list)
    for job in history.jobs:
        if job.began.reference:
            by_device[job.device].append(job)
    return by_device
