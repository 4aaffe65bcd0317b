"""A history cut down to what a chart can show. Violations are not here, so none is thinned away."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby, islice

from msgspec import Struct

from harness.history import History, Job
from harness.history import events as e
from harness.history.ledger import Ledger
from harness.results.answers import seen_dead_after_s
from harness.results.measures import FAILED

_COLUMNS = 1000  # Finer detail than this, across the whole run, is merged.
_LINES = 600
_MARKS = 3000

Point = tuple[float, float]
Offers = Mapping[str, list[float]]  # When each device said that it was free, if it does.


class Span(Struct, frozen=True, array_like=True):
    """One bar of the chart."""

    lane: str
    start: float
    end: float
    kind: str  # A job's outcome, or "survivor", "starting", "up", "fault", "waiting" or "retry".
    label: str


class Mark(Struct, frozen=True, array_like=True):
    """An instant in a lane."""

    lane: str
    t: float
    kind: str  # "limit", "kill", "return" or, in a record, "failure".
    label: str


class Line(Struct, frozen=True, array_like=True):
    """One line of a log."""

    t: float
    source: str
    text: str


class Timeline(Struct, frozen=True):
    """All that the chart and the logs of one scenario show."""

    lanes: dict[str, str] = {}  # Each with a description.
    spans: list[Span] = []
    counters: dict[str, list[Point]] = {}
    queues: dict[str, list[Point]] = {}
    progress: list[Point] = []
    errors: list[Line] = []
    log: list[Line] = []
    omitted_lines: int = 0
    marks: list[Mark] = []


def column_width(history: History) -> float:
    return history.end / _COLUMNS or 1


def chart(history: History, ledger: Ledger, offers: Offers | None = None) -> Timeline:
    column_s, last_lane = column_width(history), history.target.words.batches
    counters = {
        device: thin(
            ((one.t, one.counter) for one in sessions if one.counter is not None), column_s
        )
        for device, sessions in history.sessions.items()
    }
    recorded = sorted(trial.t for _, trial in history.trials if trial)
    errors = [
        Line(round(job.ended.t, 3), job.device, f"{job}: {job.ended.message}")
        for job in history.jobs
        if job.ended.message
    ]
    log = _choose_lines(history.of(e.Logged))
    spans = [*_job_spans(history, column_s), *_other_spans(history, ledger, column_s)]
    others = [one.lane for one in spans if one.lane != last_lane]
    return Timeline(
        lanes=dict.fromkeys((*history.devices, *others, last_lane), ""),
        spans=spans,
        counters={device: points for device, points in counters.items() if points},
        progress=thin(((t, count) for count, t in enumerate(recorded, 1)), column_s),
        marks=list(islice(_marks(history, offers or {}), _MARKS)),
        errors=errors[:_LINES],
        log=log,
        omitted_lines=len(history.of(e.Logged)) - len(log) + len(errors[_LINES:]),
    )


def span(lane: str, start: float, end: float, kind: str, label: str) -> Span:
    return Span(lane, round(start, 3), round(end, 3), kind, label)


def _job_spans(history: History, column_s: float) -> Iterator[Span]:
    for job in history.jobs:
        alive = [seen for seen in job.sightings if seen.alive]
        if alive and alive[-1].t > job.closed_at + history.limits.slack_s / 5:
            yield span(job.device, job.closed_at, alive[-1].t, "survivor", f"{job} is still alive")
    # In a crowded run, good trials with no visible gap between them are one span.
    gap_s = column_s / 2 if len(history.jobs) > 2 * _COLUMNS else -1
    for device, jobs in history.jobs_by_device.items():
        bundles: list[list[Job]] = []
        for job in jobs:
            last = bundles[-1][-1].ended if bundles else None
            if last and last.outcome == job.ended.outcome == "ok" and job.began.t - last.t < gap_s:
                bundles[-1].append(job)
            else:
                bundles.append([job])
        for first, *rest in bundles:
            what = f"{first}, as a reference" if first.began.reference else first
            label = f"{1 + len(rest)} good jobs" if rest else f"{what}: {first.ended.outcome}"
            end = (first, *rest)[-1].ended.t
            yield span(device, first.began.t, end, first.ended.outcome, label)


def _marks(history: History, offers: Offers) -> Iterator[Mark]:
    """The story of each failed job: its limit, its death, and its device's return."""
    sessions = {(one.device, one.t): one for own in history.sessions.values() for one in own}
    for job in history.jobs:
        if job.ended.outcome not in FAILED:
            continue
        if job.is_overdue:
            yield Mark(
                job.device, round(job.deadline, 3), "limit", f"{job.session.limit_s:g} s limit"
            )
            if (late_s := seen_dead_after_s(job)) is not None:
                dead_at = job.deadline - (job.session.t - job.session.began_at) + late_s
                yield Mark(job.device, round(dead_at, 3), "kill", "job dead")
        after = sessions.get((job.device, job.next_session_at))
        if not history.target.has_sessions:  # Any call opens at once, served or not.
            later = filter(history.is_served, history.calls_after(job.device, job.ended.t))
            after = next((one.session for one in later if not history.is_turned_away(job)), None)
        if after:
            times = offers.get(job.device, [])
            between = times[
                bisect_left(times, min(job.ended.t, job.deadline)) : bisect_left(times, after.t)
            ]
            back_at = between[-1] if between else after.began_at
            yield Mark(
                job.device, round(back_at, 3), "return", _describe_return(job.session, after)
            )


def _describe_return(before: e.SessionOpened, after: e.SessionOpened) -> str:
    words = ["registered again" if after.match_key else "serves again"]
    if None not in (before.server_pid, after.server_pid):
        words.append("same server" if before.server_pid == after.server_pid else "new server")
    if after.counter is not None:
        words.append(f"counter {after.counter}")
    return ", ".join(words)


def _other_spans(history: History, ledger: Ledger, column_s: float) -> Iterator[Span]:
    for fault in history.faults:
        yield span(fault.began.subject, fault.began.t, fault.end, "fault", fault.began.name)
    for account in ledger.accounts:
        until = min(account.running_at or history.end, account.ended_at or history.end)
        if until - account.began_at > 5 * column_s:
            label = f"{account.role} {account.pid} is starting"
            yield span(account.machine, account.began_at, until, "starting", label)


def thin(points: Iterable[Point], column_s: float) -> list[Point]:
    """Keep each column's lowest and highest point, so that no reset or spike is lost."""
    kept: list[Point] = []
    for _, group in groupby(points, lambda point: point[0] // column_s):
        column = list(group)
        extremes = {pick(column, key=lambda point: point[1]) for pick in (min, max)}
        kept += [(round(t, 3), value) for t, value in sorted({*extremes, column[-1]})]
    return kept


def _choose_lines(logged: list[e.Logged]) -> list[Line]:
    def is_routine(line: e.Logged) -> bool:
        return bool(line.tag) and not line.entry.is_trouble

    chosen = sorted(sorted(logged, key=is_routine)[:_LINES], key=lambda line: line.t)
    return [Line(round(line.t, 3), line.source, str(line.entry)) for line in chosen]
