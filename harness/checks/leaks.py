"""A machine at rest holds no more than it did at the start."""

from collections.abc import Iterator

from harness.checks.check import HELD, Case, Harm, Violation, check
from harness.checks.death import guarantee_of
from harness.guarantees import CRASH_CONTAINED, SERVICE_RECOVERS
from harness.history import History
from harness.history.events import GROWING, CensusTaken


@check(
    "nothing leaks",
    guarantee=SERVICE_RECOVERS,
    harm=Harm(20, "Processes, threads, files or descriptors are left behind"),
    needs="local",
    advice="After each job and on exit, end every descendant, close every socket and remove "
    "the work folder.",
)
def nothing_leaks(history: History) -> Iterator[Case]:
    # With no session to close, a driver that was never answered still waits on its connection.
    has_sessions = history.target.has_sessions
    awaited = {job.device for job in history.jobs if job.ended.silent and not has_sessions}
    far = {name for name, added in history.devices.items() if added.is_cleared_from_afar}
    # What a survivor holds is no second weakness.
    survivors = {
        job.device: guarantee_of(history, job) for job in history.jobs if job.last_seen.alive
    }
    # With no survivor, a leak is no sign that a stubborn job or a child did not stop.
    has_crash = history.faults or any(
        job.began.fate in ("exits", "crashes") or job.began.guarantee == CRASH_CONTAINED
        for job in history.jobs
    )
    for counted in history.of(CensusTaken):
        since = counted.t - history.limits.grace_s
        faults = history.disturbances(counted.machine) if counted.machine in far else ()
        if any(
            one.began.stops_clock and one.began.t <= counted.t and since < one.end for one in faults
        ):
            continue
        excess = counted.found.exceeds(counted.allowed)
        for name in GROWING if counted.machine in awaited else ():
            excess.pop(name, None)
        is_in_use = counted.allowed.processes or counted.allowed.descriptors
        names = {name: f"{name} that grow with use" for name in GROWING if is_in_use}
        left = ", ".join(f"{names.get(name, name)}: {count}" for name, count in excess.items())
        text = f"left behind {counted.when}: {left}"
        guarantee = survivors.get(counted.machine, "" if has_crash else SERVICE_RECOVERS)
        yield Violation(counted.t, counted.machine, text, guarantee) if excess else HELD
