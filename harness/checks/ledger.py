"""The accounts of processes and of work agree with themselves."""

from collections.abc import Iterator

from harness.checks.check import HELD, Case, Violation, check
from harness.guarantees import GOOD_WORK_UNHARMED
from harness.history import History
from harness.history.events import Stalled, TunerKilled
from harness.history.ledger import draw_up


@check(
    "ledger adds up",
    guarantee=GOOD_WORK_UNHARMED,
    advice="Report each change of state once, and count every try.",
)
def ledger_adds_up(history: History) -> Iterator[Case]:
    ledger = draw_up(history)
    yield from (HELD for _ in ledger.accounts)
    yield from (Violation(t, "ledger", refusal) for t, refusal in ledger.refusals)
    # A tuner that was cut short forgets the tries of its unfinished trials.
    if not history.trials or len(history.of(TunerKilled)) + len(history.of(Stalled)):
        return
    work = ledger.work
    recorded = [recorded for _, recorded in history.trials if recorded]
    claimed = sum(trial.tries for trial in recorded)
    measured = sum(trial.outcome == "ok" for trial in recorded)
    # An earlier try may have completed too, with a timing that was thrown away.
    completed = sum(tries[-1].ended.outcome == "ok" for tries in history.tries.values() if tries)
    if work.dispatched == claimed == len(recorded) + work.retried and completed == measured:
        yield HELD
    else:
        text = (
            f"{work.dispatched} tries were seen and {completed} jobs completed, but the batches "
            f"counted {claimed} tries and {work.retried} retries for {len(recorded)} jobs, "
            f"{measured} of them good"
        )
        yield Violation(history.end, history.target.words.batches, text)
