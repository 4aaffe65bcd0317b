"""The tracker's summary matches the farm."""

from collections.abc import Iterator

from harness.checks.check import HELD, Case, Harm, Violation, check
from harness.history import History
from harness.tvm.description import QUEUE_TRUE, TRACKER
from harness.tvm.events import QueueAwaited


@check(
    "queue is true",
    guarantee=QUEUE_TRUE,
    harm=Harm(21, "The tracker's figures are wrong"),
    advice="Drop a peer's offers and requests as soon as it leaves, pass over one that falls "
    "silent, and count each offer once.",
)
def queue_is_true(history: History) -> Iterator[Case]:
    for wait in history.of(QueueAwaited):
        seen = _show(wait.seen) if wait.seen else "nothing, for it did not answer"
        text = (
            f"after {wait.waited_s:.1f} s the tracker said {seen} of '{wait.key}', "
            f"where the truth was {_show(wait.expected)}"
        )
        yield HELD if wait.is_met else Violation(wait.t, TRACKER, text)


def _show(figures: tuple[int | None, ...]) -> str:
    named = zip(("total", "free", "pending"), figures, strict=True)
    return ", ".join(f"{name} {figure}" for name, figure in named if figure is not None)
