"""What the client hears matches what happened."""

from collections.abc import Iterator

from harness.checks.check import HELD, Case, Harm, Violation, check
from harness.guarantees import CALLER_ANSWERED, GOOD_WORK_UNHARMED, REASON_GIVEN
from harness.history import History, Job
from harness.history.events import JobOutcome
from harness.kernels import Fate

_RIGHT: dict[Fate, JobOutcome] = {
    "returns": "ok",
    "raises": "error",
    "hangs": "timeout",
    "exits": "exit",
    "crashes": "crash",
    "reboots": "lost",
}


@check(
    "client told why",
    guarantee=REASON_GIVEN,
    harm=Harm(22, "The caller is not told what happened"),
    advice="Tell the caller of the timeout, the exit code or the signal.",
)
def client_told_why(history: History) -> Iterator[Case]:
    limits, client = history.limits, history.target.words.client
    for job in history.jobs:
        ended = job.ended
        is_late = ended.t > job.deadline + limits.grace_s + 3 * limits.slack_s
        problem = None
        if is_late:
            problem = (
                f"its {client} was still waiting {ended.t - job.deadline:.1f} s after the limit"
            )
        elif ended.garbled:
            problem = "an error packet arrived in the middle of its reply"
        elif ended.outcome == "ok" and ended.answer != job.began.answer:
            problem = f"it answered {ended.answer}, not {job.began.answer}"
        elif ended.outcome == "abandoned" or (history.is_turned_away(job) and not ended.silent):
            continue
        elif not _is_excused(history, job) and not _is_right(history, job):
            is_own_clock = ended.outcome == "timeout" and not ended.told
            heard = "was given no reason" if is_own_clock else f"got '{ended.outcome}'"
            problem = f"its {client} {heard}: {ended.message}"
        guarantee = CALLER_ANSWERED if is_late or ended.silent else REASON_GIVEN
        yield Violation(ended.t, job.device, f"{job}: {problem}", guarantee) if problem else HELD
        if problem and job.began.fate == "returns" and _has_lost_its_result(history, job):
            text = f"{job} was a good job, and its {client} did not get its result"
            yield Violation(ended.t, job.device, text, GOOD_WORK_UNHARMED)


def _has_lost_its_result(history: History, job: Job) -> bool:
    ended = job.ended
    if ended.outcome == "ok":
        return ended.answer != job.began.answer
    return not (job.began.stalls or history.is_disturbed(job) or history.is_turned_away(job))


def _is_excused(history: History, job: Job) -> bool:
    """A fault excuses any answer. Only a held session has a deadline that ends a silence."""
    if job.ended.silent and not history.target.has_sessions:
        # With no server, the caller is frozen with the rest.
        return "server" not in history.target.capabilities and any(
            fault.began.stops_clock and fault.began.t <= job.ended.t and job.began.t <= fault.end
            for fault in history.disturbances(job.device)
        )
    return history.is_disturbed(job)


def _is_right(history: History, job: Job) -> bool:
    began, ended, traits = job.began, job.ended, history.target.traits
    device = history.devices[job.device]
    isolated = device.isolated
    if began.fate in ("exits", "crashes") and ended.outcome == "lost":
        # A job on a thread takes with it the only process that could have spoken.
        return not ended.silent and (not isolated or "no-error-on-crash" in traits)
    if job.is_overdue and job.session.limit_s == device.longest_limit_s and not isolated:
        # Its client cannot tell a bare close at the server's own limit from a loss.
        return ended.outcome in ("timeout", "lost") and not ended.silent
    if began.stalls and began.fate == "returns":  # Its reply was cut off, or fitted in a buffer.
        return ended.outcome in ("ok", "timeout")
    if ended.outcome == "ok":
        return began.fate == "returns" or history.may_finish(job)
    # The wait for a worker may have used up a limit that counts from the call.
    has_waited = (
        job.is_overdue and "calls" in history.target.capabilities and history.is_crowded(job)
    )
    has_waited &= not history.target.counts_from_start
    if ended.outcome == "timeout" and (began.fate == "hangs" or has_waited):
        return ended.told or not isolated or "no-error-on-expiry" in traits
    return ended.outcome == _RIGHT[began.fate] and ended.status == began.status
