"""A service that was hurt comes back."""

from collections.abc import Iterator

from harness.checks.check import HELD, Case, Harm, Violation, check
from harness.guarantees import SERVICE_RECOVERS
from harness.history import History
from harness.history.events import CapacityCounted, ReturnAwaited


@check(
    "service returns",
    guarantee=SERVICE_RECOVERS,
    harm=Harm(12, "Service does not come back"),
    advice="Keep serving whatever becomes of a worker, and replace a worker or a server that dies.",
)
def service_returns(history: History) -> Iterator[Case]:
    for wait in history.of(ReturnAwaited):
        text = f"it did not serve again in {wait.waited_s:.0f} s ({wait.complaint})"
        yield HELD if wait.returned else Violation(wait.t, wait.device, text)
    for one in (one for one in history.of(CapacityCounted) if one.wanted):
        text = f"it ran {one.wanted} jobs at once at first, and now it runs {one.found}"
        yield HELD if one.found >= one.wanted else Violation(one.t, one.device, text)
