"""A machine at rest holds no more than it did at the start."""

from collections.abc import Iterator

from harness.checks.check import HELD, Case, Violation, check
from harness.history import History
from harness.history.events import CensusTaken


@check(
    "nothing leaks",
    needs="local",
    advice="After each session and on exit, end every descendant, close every socket and remove "
    "the work folder.",
)
def nothing_leaks(history: History) -> Iterator[Case]:
    # With no session to close, a driver that was never answered still waits on its connection.
    has_sessions = "sessions" in history.target.capabilities
    awaited = {job.device for job in history.jobs if job.ended.silent and not has_sessions}
    has_boards = "board" in history.target.capabilities
    for counted in history.of(CensusTaken):
        # Nothing can clear up on a board that is frozen, wedged or cut off.
        since = counted.t - history.limits.grace_s
        faults = history.disturbances(counted.machine) if has_boards else ()
        if any(
            one.began.stops_clock and one.began.t <= counted.t and since < one.end for one in faults
        ):
            continue
        excess = counted.found.exceeds(counted.allowed)
        if counted.machine in awaited:
            excess.pop("descriptors", None)
        names = (
            {"descriptors": "descriptors that grow with use"} if counted.allowed.descriptors else {}
        )
        left = ", ".join(f"{names.get(name, name)}: {count}" for name, count in excess.items())
        text = f"left behind {counted.when}: {left}"
        yield Violation(counted.t, counted.machine, text) if excess else HELD
