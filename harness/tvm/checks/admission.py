"""Who gets in, and in which order."""

from collections.abc import Iterator

from harness.checks.check import HELD, Case, Harm, Violation, check
from harness.history import History
from harness.tvm.description import QUEUE_TRUE, REGISTERS_AGAIN, TRACKER
from harness.tvm.events import Dequeued, Intruded, Queued


@check(
    "intruders are refused",
    guarantee=REGISTERS_AGAIN,
    harm=Harm(10, "A stranger gets in"),
    advice="Admit only a peer with the whole, fresh key, from an address and at a port that the "
    "operator chose. Refuse one that goes past a limit, and say why.",
)
def intruders_are_refused(history: History) -> Iterator[Case]:
    for one in history.of(Intruded):
        text = f"a peer that {one.attempt} was not turned away"
        yield HELD if one.was_refused else Violation(one.t, one.subject, text)


@check(
    "turns are fair",
    guarantee=QUEUE_TRUE,
    advice="Grant the request with the highest priority, and among equals the one that came first.",
)
def turns_are_fair(history: History) -> Iterator[Case]:
    waiting: dict[int, Queued] = {}
    for event in history.events if history.of(Queued) else ():
        if isinstance(event, Queued):
            waiting[event.client] = event
        elif isinstance(event, Dequeued) and event.client in waiting:
            first = min(waiting.values(), key=lambda one: (-one.priority, one.t))
            served = waiting.pop(event.client)
            if event.was_granted:
                text = f"{_name(served)} was served before {_name(first)}"
                yield HELD if served is first else Violation(event.t, TRACKER, text)
    for left in waiting.values():
        yield Violation(history.end, TRACKER, f"{_name(left)} was never served")


def _name(queued: Queued) -> str:
    return f"client {queued.client + 1} (priority {queued.priority:g})"
