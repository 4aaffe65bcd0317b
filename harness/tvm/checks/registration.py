"""A device that was hurt comes back, under a new key."""

from collections.abc import Iterator

from harness.checks.check import HELD, Case, Doubt, Violation, check
from harness.checks.recovery import service_returns
from harness.guarantees import SERVICE_RECOVERS
from harness.history import History
from harness.history.events import ReturnAwaited
from harness.tvm.description import REGISTERS_AGAIN
from harness.tvm.events import OldKeyTried


@check(
    "registers again",
    guarantee=REGISTERS_AGAIN,
    harm=service_returns.harm,
    advice="Keep serving whatever becomes of a worker or a peer, replace a worker or a server "
    "that dies, and make a new match key for every session.",
)
def registers_again(history: History) -> Iterator[Case]:
    has_tracker = "tracker" in history.target.capabilities
    for wait in history.of(ReturnAwaited):
        text = f"the device did not serve again in {wait.waited_s:.0f} s ({wait.complaint})"
        guarantee = "" if has_tracker and not wait.is_listed else SERVICE_RECOVERS
        yield HELD if wait.returned else Violation(wait.t, wait.device, text, guarantee)
    for attempt in history.of(OldKeyTried):
        if attempt.refused is None:
            yield Doubt(attempt.t, attempt.device, "the server did not answer a used match key")
        else:
            text = "a match key that had been used opened another session"
            yield HELD if attempt.refused else Violation(attempt.t, attempt.device, text)
    for device, sessions in history.sessions.items():
        seen = set()
        for session in sessions:
            if session.match_key and session.match_key in seen:
                yield Violation(session.t, device, "the device offered a used match key again")
            seen.add(session.match_key)
