"""A call ends at its deadline: not much later, and no earlier."""

from collections.abc import Iterator

from harness.checks.check import HELD, Case, Harm, Violation, check
from harness.guarantees import CALLER_ANSWERED, GOOD_WORK_UNHARMED
from harness.history import History


@check(
    "deadline kept",
    guarantee=CALLER_ANSWERED,
    harm=Harm(13, "A limit is not kept"),
    advice="End every call at its limit, from a process that the job cannot block.",
)
def deadline_kept(history: History) -> Iterator[Case]:
    for job in history.jobs:
        if not job.is_overdue or history.is_disturbed(job):
            continue
        if job.ended.silent or job.ended.t > job.deadline + history.limits.grace_s:
            late_s = job.ended.t - job.deadline
            call = history.target.words.session
            text = f"the {call} of {job} was still open {late_s:.1f} s after its limit"
            yield Violation(job.ended.t, job.device, text)
        else:
            yield HELD


@check(
    "no false kill",
    guarantee=GOOD_WORK_UNHARMED,
    harm=Harm(5, "A good job is killed"),
    advice="Give each call a deadline of its own, counted from when it begins.",
)
def no_false_kill(history: History) -> Iterator[Case]:
    for job in history.jobs:
        if job.is_overdue or job.ended.outcome == "abandoned":
            continue
        if history.is_turned_away(job):
            if job.began.is_crowded and job.ended.outcome == "timeout":
                text = f"{job} was timed out while it waited for a worker, before its limit began"
                yield Violation(job.ended.t, job.device, text)
            continue
        if history.is_disturbed(job) and not history.target.has_sessions:
            continue  # Its caller may have a shorter limit of its own on a silent network.
        is_blameless = job.began.fate in ("returns", "raises", "hangs")
        is_ended = job.ended.outcome in ("exit", "crash", "lost") and not history.is_disturbed(job)
        if job.ended.outcome == "timeout" or (is_blameless and is_ended):
            after_s = job.ended.t - job.session.began_at
            text = f"{job} was ended after {after_s:.1f} s, within its limit: {job.ended.message}"
            yield Violation(job.ended.t, job.device, text)
        elif is_blameless:
            yield HELD
