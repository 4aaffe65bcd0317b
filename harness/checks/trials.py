"""What becomes of the jobs of a batch."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import structs

from harness.checks.check import HELD, Case, Harm, Violation, check
from harness.guarantees import GOOD_WORK_UNHARMED, SERVICE_RECOVERS
from harness.history import History, Job
from harness.history.events import (
    JobBegan,
    Stalled,
    TrialRecorded,
    TrialSubmitted,
    TunerKilled,
)


@check(
    "work continues",
    guarantee=SERVICE_RECOVERS,
    harm=Harm(14, "Work stalls"),
    advice="Find what keeps jobs from being served; the other violations usually name it.",
)
def work_continues(history: History) -> Iterator[Case]:
    stalls, lane = history.of(Stalled), history.target.words.batches
    for stall in stalls:
        yield Violation(
            stall.t, lane, stall.what + (f" for {stall.for_s:.0f} s" if stall.for_s else "")
        )
    yield from _turned_away(history)
    for submitted, recorded in history.trials:
        if recorded:
            yield HELD
        elif not stalls:
            yield Violation(
                history.end, lane, f"item {submitted.index} of a batch never got a result"
            )


def _turned_away(history: History) -> Iterator[Case]:
    """Only a fault or a crowd excuses that. Of several in a row, the first says it all."""
    was_down = False
    for job in history.jobs:
        is_down = history.is_turned_away(job) and not _is_excused(history, job)
        if is_down and not was_down:
            text = f"{job} was never run, though no fault was in its way: {job.ended.message}"
            guarantee = GOOD_WORK_UNHARMED if job.began.fate == "returns" else ""
            yield Violation(job.ended.t, job.device, text, guarantee)
        was_down = is_down


def _is_excused(history: History, job: Job) -> bool:
    is_cut_off_early = job.began.fate != "returns" and history.had_no_time_to_start(job)
    return is_cut_off_early or history.is_crowded(job) or history.is_disturbed(job)


@check(
    "once, in order",
    guarantee=GOOD_WORK_UNHARMED,
    harm=Harm(4, "A result is repeated, or out of order"),
    advice="Record each result once, at its turn, and keep finished ones across a restart.",
)
def once_in_order(history: History) -> Iterator[Case]:
    submitted = {(one.run, one.index): one for one in history.of(TrialSubmitted)}
    turn: dict[int, int] = defaultdict(int)
    finished, lane = set(), history.target.words.batches
    standing: dict[tuple[int, int], TrialRecorded] = {}
    for event in history.events:
        match event:
            case TunerKilled(t, run):
                turn[run] = 0
                finished |= _measured_before(history, run, t - history.limits.slack_s)
            case JobBegan(t, trial=(run, index)) if (run, index) in finished:
                yield Violation(
                    t, lane, f"item {index} of a batch was measured again after it had finished"
                )
            case TrialRecorded(t, run, index, outcome, answer):
                if index != turn[run]:
                    problem = f"was recorded at {turn[run]}'s turn"
                elif outcome == "ok" and answer != submitted[run, index].answer:
                    problem = "was recorded with another's answer"
                else:
                    problem = _compare(history, standing.get((run, index)), event)
                yield Violation(t, lane, f"item {index} of a batch {problem}") if problem else HELD
                turn[run], standing[run, index] = index + 1, event
                if not event.unconfirmed:
                    finished.add((run, index))
    for job in history.jobs:
        seen, is_good = job.last_seen, job.began.fate == "returns" and not job.began.is_careless
        if is_good and seen.finishes > 1:
            text = f"{job} was sent once, and ran to its end {seen.finishes} times"
            yield Violation(seen.t, job.device, text)


def _measured_before(history: History, run: int, t: float) -> set[tuple[int, int]]:
    """A result is kept as it comes, not at its turn. Only a timing waits to be trusted."""
    return {
        (run, one.index)
        for one, _ in history.trials
        if one.run == run and one.nominal_s is None
        if any(
            job.ended.outcome == "ok" and job.ended.t < t for job in history.tries[run, one.index]
        )
    }


def _compare(history: History, earlier: TrialRecorded | None, again: TrialRecorded) -> str:
    """What is wrong with a trial's record on resuming, if anything."""
    if not earlier:
        return ""
    if earlier.unconfirmed:
        is_retried = history.tries[again.run, again.index][-1].began.t > earlier.t
        return "" if is_retried else "was not tried again, though its failure was unconfirmed"
    is_same = structs.replace(earlier, t=again.t) == again
    return "" if is_same else "was recorded differently on resuming"
