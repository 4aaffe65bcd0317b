"""What becomes of the tuner's trials."""

from collections import defaultdict
from collections.abc import Iterator

from harness.checks.check import HELD, Case, Violation, check
from harness.history import History
from harness.history.events import (
    TUNER,
    JobBegan,
    Stalled,
    TrialRecorded,
    TrialSubmitted,
    TunerKilled,
)


@check(
    "tuning continues",
    advice="Find what keeps devices from serving; the other violations usually name it.",
)
def tuning_continues(history: History) -> Iterator[Case]:
    stalls = history.of(Stalled)
    for stall in stalls:
        yield Violation(
            stall.t, TUNER, stall.what + (f" for {stall.for_s:.0f} s" if stall.for_s else "")
        )
    for submitted, recorded in history.trials:
        if recorded:
            yield HELD
        elif not stalls:
            yield Violation(history.end, TUNER, f"trial {submitted.index} never got a result")


@check(
    "once, in order",
    advice="Record each trial once, at its turn, and keep finished ones across a restart.",
)
def once_in_order(history: History) -> Iterator[Case]:
    answers = {(one.run, one.index): one.answer for one in history.of(TrialSubmitted)}
    turn: dict[int, int] = defaultdict(int)
    finished = set()
    for event in history.events:
        match event:
            case TunerKilled(_, run):
                turn[run] = 0
            case JobBegan(t, trial=(run, index)) if (run, index) in finished:
                yield Violation(t, TUNER, f"trial {index} was measured again after it had finished")
            case JobBegan(t, reference=(run, index)):
                tries = history.tries[run, index]
                if not any(job.ended.outcome == "ok" and job.ended.t <= t for job in tries):
                    yield Violation(t, TUNER, f"trial {index} was a reference, though unmeasured")
            case TrialRecorded(t, run, index, outcome, answer):
                if index != turn[run]:
                    yield Violation(t, TUNER, f"trial {index} was recorded at {turn[run]}'s turn")
                elif outcome == "ok" and answer != answers.get((run, index)):
                    yield Violation(t, TUNER, f"trial {index} was recorded with another's answer")
                else:
                    yield HELD
                turn[run] = index + 1
                finished.add((run, index))
