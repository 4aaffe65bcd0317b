"""A failure is put down to a candidate only when its device was shown to work."""

import errno
import os
from collections.abc import Iterator

from harness.checks.check import HELD, Case, Harm, Violation, check
from harness.history import History, Job
from harness.history.events import TrialRecorded, TrialSubmitted, TunerKilled
from harness.tvm.checks.rivals import count_sound_rivals, references_after
from harness.tvm.description import BLAME_RIGHT, TUNER

_FEW_TRIES = 4


@check(
    "blame is right",
    guarantee=BLAME_RIGHT,
    harm=Harm(3, "A good candidate is blamed, or a bad one is not"),
    needs="tuner",
    advice="Retry a trial whose device failed, and blame a candidate only after the device on "
    "which it failed has measured one that is known to be good.",
)
def blame_is_right(history: History) -> Iterator[Case]:
    for job in history.jobs if "local" in history.target.capabilities else ():
        # Every local job that gets as far as being called is looked at.
        if job.began.upload_bytes and job.ended.blamed and not job.sightings:
            text = f"{job} was blamed, though its upload failed: {job.ended.message}"
            yield Violation(job.ended.t, TUNER, text)
    for job in history.jobs:
        if job.ended.blamed and _names_the_disk(job):
            text = f"{job} was blamed for its device's disk: {job.ended.message}"
            yield Violation(job.ended.t, TUNER, text)
    for submitted, recorded in history.trials:
        if not recorded:
            continue
        tries = history.tries[recorded.run, recorded.index]
        if _is_right(history, submitted, recorded, tries):
            yield HELD
            continue
        heard = ", ".join(f"{job.ended.outcome} on {job.device}" for job in tries)
        text = f"trial {recorded.index} ({submitted.kernel}) was recorded as '{recorded.outcome}'"
        yield Violation(recorded.t, TUNER, f"{text} after the tries: {heard}")


def _is_right(
    history: History, submitted: TrialSubmitted, recorded: TrialRecorded, tries: list[Job]
) -> bool:
    is_good = submitted.fate == "returns"
    if recorded.outcome == "ok" or not tries:
        return recorded.outcome == "ok" and is_good

    def is_hurt(job: Job) -> bool:
        is_lost = job.ended.outcome == "lost" or _names_the_disk(job)
        return _is_ailing(job) or is_lost or history.is_disturbed(job)

    failed = [job for job in tries if job.ended.outcome != "ok"]
    if is_good and not all(map(is_hurt, failed)):
        return False
    if recorded.unconfirmed:
        is_hopeless = recorded.outcome == "set-aside" and len(failed) > _FEW_TRIES
        return is_hopeless or _had_no_reference(history, recorded, tries[-1])
    # What no reference could have shown to be the device's doing.
    unexplained = [job for job in failed if not _is_ailing(job) or _is_excused(history, job)]
    if recorded.outcome == "set-aside":
        return sum(map(is_hurt, unexplained)) > 1
    if recorded.outcome not in [job.ended.outcome for job in unexplained]:
        return False
    # Rebooting a device is never proven to be the candidate's doing.
    if is_good or submitted.fate == "reboots":
        return len(unexplained) > 1 and any(map(_is_ailing, unexplained))
    return True


def _names_the_disk(job: Job) -> bool:
    return os.strerror(errno.ENOSPC) in job.ended.message


def _is_ailing(job: Job) -> bool:
    """Whether its device's ailment can be why it failed."""
    ailment = job.began.ailment
    return ailment == "sick" or (ailment == "slow" and job.ended.outcome == "timeout")


def _is_excused(history: History, job: Job) -> bool:
    """The spell was over by the device's next reference, or no device was any faster."""
    references = references_after(history, job, 1 if job.began.ailment == "sick" else 3)
    if any(one.began.ailment != job.began.ailment for one in references):
        return True
    until = references[-1].ended.t if references else job.ended.t
    return job.began.ailment == "slow" and not count_sound_rivals(
        history, job.device, job.began.t, until
    )


def _had_no_reference(history: History, recorded: TrialRecorded, last: Job) -> bool:
    """Every candidate at hand had been tried, and none had been measured."""
    kills = (one.t for one in history.of(TunerKilled) if one.run == recorded.run)
    since = max((t for t in kills if t < recorded.t), default=0)
    for submitted, _ in history.trials:
        if submitted.run == recorded.run and since <= submitted.t < last.ended.t:
            tries = history.tries[submitted.run, submitted.index]
            outcomes = [job.ended.outcome for job in tries if job.ended.t <= recorded.t]
            if not outcomes or "ok" in outcomes:
                return False
    return True
