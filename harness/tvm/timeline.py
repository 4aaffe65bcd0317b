"""What a farm's chart has beyond any system's: the tracker, its queues, and the tuner's waits."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import structs

from harness.history import History
from harness.history.events import Logged
from harness.history.ledger import Ledger
from harness.results import timeline
from harness.results.timeline import Point, Span, Timeline, span, thin
from harness.tvm.description import TRACKER, TUNER
from harness.tvm.events import QueueSeen
from rpcstack.events import DeviceReady, GrantFailed, Registered, Retrying, Waiting


def chart(history: History, ledger: Ledger) -> Timeline:
    offers = defaultdict(list)
    for line in history.of(Logged):
        if isinstance(line.entry, Registered | DeviceReady):
            offers[line.source].append(line.t)
    plain, column_s = timeline.chart(history, ledger, offers), timeline.column_width(history)
    tracker = {TRACKER: ""} if "tracker" in history.target.capabilities else {}
    devices = {name: f"{one.key}, {one.policy}" for name, one in history.devices.items()}
    return structs.replace(
        plain,
        lanes=tracker | plain.lanes | devices,
        spans=[*plain.spans, *_spans(history, ledger, column_s)],
        queues={name: thin(points, column_s) for name, points in _queues(history).items()},
    )


def _queues(history: History) -> dict[str, list[Point]]:
    queues: dict[str, list[Point]] = defaultdict(list)
    latest: dict[str, QueueSeen] = {}
    for seen in history.of(QueueSeen):
        latest[seen.key] = seen
        for name in "total", "free", "pending":  # Summed over the device keys.
            queues[name].append((seen.t, sum(getattr(one, name) for one in latest.values())))
    return queues


def _spans(history: History, ledger: Ledger, column_s: float) -> Iterator[Span]:
    for account in ledger.accounts:
        if account.machine == TRACKER and account.running_at is not None:
            end = account.ended_at or history.end
            yield span(TRACKER, account.running_at, end, "up", f"tracker {account.pid}")
    shown = set()
    for line in history.of(Logged):
        if isinstance(entry := line.entry, Waiting | Retrying | GrantFailed):
            kind, for_s = (
                ("waiting", entry.waited_s) if isinstance(entry, Waiting) else ("retry", 0)
            )
            if (kind, line.t // column_s) not in shown:
                shown.add((kind, line.t // column_s))
                yield span(TUNER, line.t - for_s, line.t, kind, str(entry))
