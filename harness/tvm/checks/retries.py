"""The tuner tries a candidate as often as it promises, where, and when."""

from collections.abc import Iterator
from itertools import groupby, pairwise

from harness.checks.check import HELD, Case, Violation, check
from harness.history import History, Job
from harness.history.events import TrialRecorded, TunerKilled
from harness.tvm.checks.rivals import count_sound_rivals, references_after
from harness.tvm.description import BLAME_RIGHT, TUNER
from harness.tvm.events import Granted

_STRIKES, _LOSSES = 2, 4
# As shares of the client's patience, which is 5 s by default.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 0.8
_FIRST_REST, _LONGEST_REST = 0.2, 6
_ROUNDING_S = 0.001


@check(
    "retries keep to policy",
    guarantee=BLAME_RIGHT,
    needs="tuner",
    advice="End a trial at its second strike or its fourth loss, and no sooner. Pause after a "
    "loss, retry on another device, and ask a resting one ever less often.",
)
def retries_keep_to_policy(history: History) -> Iterator[Case]:
    # With one device and one tuner, the history shows all that the tuner knew.
    addresses = {grant.address for grant in history.of(Granted)}
    is_plain = len(addresses) == 1 and not history.of(TunerKilled)
    is_healthy = all(job.ended.outcome == "ok" for job in history.jobs if job.began.reference)
    # A timing or a timeout of a device that is off the pace is taken again.
    is_healthy &= not any(job.began.ailment in ("slow", "fast") for job in history.jobs)
    is_calm = not history.faults and all(
        job.ended.outcome in ("ok", "error") for job in history.jobs
    )
    for _, recorded in history.trials:
        if recorded and (tries := history.tries[recorded.run, recorded.index]):
            yield from _not_too_soon(recorded, tries)
            if is_plain and is_healthy and len(tries) > 1:
                yield from _not_too_often(history, recorded, tries)
            if is_calm and len(tries) > 1:
                yield _on_another_device(history, recorded, tries)
    if is_plain:
        yield from _rests(history)


def _not_too_soon(recorded: TrialRecorded, tries: list[Job]) -> Iterator[Case]:
    failed = [job for job in tries if job.ended.outcome != "ok"]
    strikes = sum(job.ended.blamed for job in failed)
    losses = len(failed) - strikes
    if recorded.outcome != "ok":
        is_enough = strikes >= _STRIKES
        if recorded.outcome == "set-aside":
            is_hopeless = recorded.unconfirmed and len(failed) >= _STRIKES + _LOSSES
            is_enough = losses >= _LOSSES or is_hopeless
        text = (
            f"trial {recorded.index} ended as '{recorded.outcome}' after only {strikes} strike(s) "
            f"and {losses} loss(es)"
        )
        yield HELD if is_enough else Violation(recorded.t, TUNER, text)


def _not_too_often(history: History, recorded: TrialRecorded, tries: list[Job]) -> Iterator[Case]:
    """While a reference was at hand, and the device measured one after each failure."""
    earlier = (one for _, one in history.trials if one and one.run == recorded.run)
    if not any(one.outcome == "ok" and one.t <= tries[0].began.t for one in earlier):
        return
    strikes = losses = 0
    for job, retry in pairwise(tries):
        references = references_after(history, job, 1)
        if not references or references[0].ended.t >= retry.began.t:
            return
        strikes, losses = strikes + job.ended.blamed, losses + (not job.ended.blamed)
        share = min(_FIRST_PAUSE * 2 ** (strikes + losses - 1), _LONGEST_PAUSE)
        due_s = 0 if job.ended.blamed else share * history.limits.reply_s
        waited_s = retry.began.t - job.ended.t
        trial = f"trial {recorded.index} was tried again"
        if strikes >= _STRIKES or losses >= _LOSSES:
            text = f"{trial} after {strikes} strike(s) and {losses} loss(es)"
            yield Violation(retry.began.t, TUNER, text)
        elif waited_s < due_s - _ROUNDING_S:
            text = f"{trial} {waited_s:.1f} s after a loss, not {due_s:.1f} s"
            yield Violation(retry.began.t, TUNER, text)
        else:
            yield HELD


def _on_another_device(history: History, recorded: TrialRecorded, tries: list[Job]) -> Case:
    first, second = tries[:2]
    if first.device == second.device and count_sound_rivals(
        history, first.device, first.began.t, second.began.t
    ):
        text = f"trial {recorded.index} was tried twice here, though another device was working"
        return Violation(second.began.t, first.device, text)
    return HELD


def _rests(history: History) -> Iterator[Case]:
    """Each time that it is asked, a resting device gets at most two references."""
    reply_s, slack_s = history.limits.reply_s, history.limits.slack_s
    # It may be granted just too early, and be handed back.
    longest_s = 2 * ((_LONGEST_REST + 1) * reply_s + slack_s + history.limits.session_s)
    asked = [job for job in history.jobs if job.began.reference or job.ended.outcome == "ok"]
    for is_failing, group in groupby(asked, lambda job: job.ended.outcome != "ok"):
        streak = list(group) if is_failing else []
        if len({job.began.reference[0] for job in streak if job.began.reference}) > 1:
            continue  # Each run of the tuner rests it afresh.
        for number, (job, later) in enumerate(zip(streak, streak[2:], strict=False)):
            due_s = min(_FIRST_REST * 2 ** (number // 2), _LONGEST_REST) * reply_s
            waited_s = later.began.t - job.ended.t
            is_late = waited_s > longest_s and len(history.faults) == 1 and job.ended.told
            text = f"it was asked again after {waited_s:.1f} s, where the rest is {due_s:.1f} s"
            is_wrong = is_late or waited_s < due_s - _ROUNDING_S
            yield Violation(later.began.t, job.device, text) if is_wrong else HELD
