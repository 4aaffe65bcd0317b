"""A recorded time is the candidate's own, and not that of a device that is too slow or too fast."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from harness.checks.check import HELD, Case, Harm, Violation, check
from harness.history import History, Job
from harness.history.events import TrialRecorded
from harness.tvm.checks.rivals import count_sound_rivals, references_after
from harness.tvm.description import TIMINGS_TRUE

_TOLERANCE, _ABSURD = 1.5, 8
_MOST_REPEATS = 16
_VOTES = 3  # The first timed jobs of a device, by which a tuner first knows it.


@dataclass
class _Beginning:
    """What a run of the tuner met first."""

    began_at: float = float("inf")
    first_record_at: float = float("inf")
    # The devices that it never knew when they were sound, each with the factors that they showed.
    ailing: dict[str, set[float]] = field(default_factory=lambda: defaultdict(set))


@check(
    "timings are true",
    guarantee=TIMINGS_TRUE,
    harm=Harm(2, "A false timing is recorded"),
    needs="tuner",
    advice="Time one known candidate on every device from time to time, and measure again "
    "whatever a device has measured since it last kept the pace of the others.",
)
def timings_are_true(history: History) -> Iterator[Case]:
    factors = [
        (recorded, recorded.seconds / submitted.nominal_s)
        for submitted, recorded in history.trials
        if submitted.nominal_s and recorded and recorded.seconds is not None
    ]
    beginnings = _find_beginnings(history, factors)
    for recorded, factor in factors:
        if 1 / _TOLERANCE < factor < _TOLERANCE:
            yield HELD
            continue
        job = history.tries[recorded.run, recorded.index][-1]
        if not job.began.ailment or _could_be_told(
            history, job, recorded.t, factor, beginnings[recorded.run]
        ):
            text = (
                f"trial {recorded.index} was recorded as taking {recorded.seconds:g} s, "
                f"{factor:.2g} times its true time"
            )
            yield Violation(recorded.t, job.device, text)


def _find_beginnings(
    history: History, factors: list[tuple[TrialRecorded, float]]
) -> dict[int, _Beginning]:
    beginnings: dict[int, _Beginning] = defaultdict(_Beginning)
    for recorded, _ in factors:
        one = beginnings[recorded.run]
        one.first_record_at = min(one.first_record_at, recorded.t)
    timed = {(one.run, one.index): one.nominal_s for one, _ in history.trials if one.nominal_s}
    counts: dict[tuple[int, str], int] = defaultdict(int)
    for job in history.jobs:
        if (trial := job.began.trial or job.began.reference) and trial in timed:
            one, identity = beginnings[trial[0]], (trial[0], job.device)
            one.began_at = min(one.began_at, job.began.t)
            counts[identity] += job.ended.outcome == "ok"
            is_early = counts[identity] <= _VOTES or job.began.t <= one.first_record_at
            if is_early and job.began.ailment and job.ended.seconds:
                one.ailing[job.device].add(job.ended.seconds / timed[trial])
    return beginnings


def _could_be_told(
    history: History, job: Job, until: float, factor: float, beginning: _Beginning
) -> bool:
    """Whether anything that a client can see spoke against this timing."""
    repeats = [one for one in references_after(history, job, _MOST_REPEATS) if one.began.t <= until]
    later = history.jobs[bisect_left(history.jobs, job.ended.t, key=lambda one: one.began.t) :]
    # If another client took the device before its reference, its last try speaks for it.
    tries = [
        one
        for one in takewhile(lambda one: one.began.t <= until, later)
        if one.device == job.device
    ]
    if any(one.began.ailment != job.began.ailment for one in repeats or tries[-1:]):
        return False  # The trouble was over.
    if factor <= 1 / _ABSURD and not beginning.ailing:
        return True
    sound = count_sound_rivals(history, job.device, beginning.began_at, until)
    # Of two devices the quicker is kept, unless it is too quick to believe.
    is_a_tie = sound == 1 and beginning.ailing.keys() == {job.device}
    if is_a_tie and all(
        1 < one < _ABSURD or one <= 1 / _ABSURD for one in beginning.ailing[job.device]
    ):
        return True
    return sound > len(beginning.ailing)
