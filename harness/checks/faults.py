"""A scenario whose fault did not fire proves nothing."""

import math
from collections.abc import Iterator

from harness.checks.check import HELD, Case, Doubt, check
from harness.history import History, Job


@check("faults fired")
def faults_fired(history: History) -> Iterator[Case]:
    for fault in history.faults:
        text = f"there is no evidence that the fault '{fault.began.name}' fired"
        text += ": it hit nothing, or did not call scene.fired"
        if fault.evidence or fault.began.must_fire:
            yield HELD if fault.evidence else Doubt(fault.began.t, fault.began.subject, text)
    is_local = "local" in history.target.capabilities
    fired = {job.began.kernel for job in history.jobs if kernel_fired(job)}
    for job in history.jobs:
        if job.began.is_careless:
            has_run = any(seen.beats for seen in job.sightings)
            yield HELD if has_run else Doubt(job.began.t, job.device, f"{job} never ran")
        is_kernel_fault = job.began.fate != "returns" and job.began.answer is not None
        if not is_kernel_fault or history.is_disturbed(job):
            continue
        if kernel_fired(job):
            yield HELD
        elif history.is_turned_away(job):
            if not (history.had_no_time_to_start(job) or job.began.kernel in fired):
                yield Doubt(job.began.t, job.device, f"{job} never ran", job.began.guarantee)
        # A remote device that never serves again cannot be asked, and is reported for that.
        elif is_local or job.next_session_at < history.end:
            yield Doubt(job.began.t, job.device, f"there is no evidence that {job} misbehaved")


def kernel_fired(job: Job) -> bool:
    """It began to run, and unless its fault is to raise or to be late, it never reached its end."""
    last = job.last_seen
    if job.began.busy_s >= (job.session.limit_s or math.inf):
        return bool(last.beats)
    return bool(last.beats) and last.returned == (job.began.fate in ("raises", "returns"))
