"""What the tuner may measure again: a reference, and a few timings on resuming."""

from collections.abc import Iterator

from harness.checks import trials
from harness.checks.check import Case, Violation
from harness.history import History
from harness.history.events import TunerKilled
from harness.tvm.description import TUNER


def _repeats(history: History) -> Iterator[Case]:
    for job in history.jobs:
        if trial := job.began.reference:
            t, tries = job.began.t, history.tries[trial]
            if not any(one.ended.outcome == "ok" and one.ended.t <= t for one in tries):
                yield Violation(t, TUNER, f"trial {trial[1]} was a reference, though unmeasured")
    for kill in () if history.faults else history.of(TunerKilled):
        yield from _few_timings_are_repeated(history, kill)


def _few_timings_are_repeated(history: History, kill: TunerKilled) -> Iterator[Case]:
    """One for each device confirms the others, and one more may have been on its way."""
    timed = (one for one, _ in history.trials if one.run == kill.run and one.nominal_s)
    measured = [
        tries
        for one in timed
        if (tries := history.tries[kill.run, one.index])
        if any(job.ended.outcome == "ok" and job.ended.t < kill.t for job in tries)
    ]
    repeated = sum(tries[-1].began.t > kill.t for tries in measured)
    if repeated > max(len(measured) / 5, 2 * len(history.devices)):
        text = f"{repeated} of {len(measured)} timings were measured again on resuming"
        yield Violation(kill.t, TUNER, text)


once_in_order = trials.once_in_order.also(_repeats)
