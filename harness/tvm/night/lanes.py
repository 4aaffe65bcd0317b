"""A real night's timeline, cut down to what a chart can show."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby

from harness.results.timeline import Mark, Point, Span, Timeline, thin
from harness.tvm.description import TRACKER
from harness.tvm.night.device import DeviceNight

_COLUMNS = range(150, 1001)
_CELLS = 30_000  # Lanes times columns.
_LANES = 200  # The worst. The table has them all.


def draw(
    devices: list[DeviceNight], depths: Iterable[Point], down: list[tuple[float, float]], end: float
) -> Timeline:
    devices = devices[:_LANES]
    columns = min(max(_CELLS // max(1, len(devices)), _COLUMNS[0]), _COLUMNS[-1])
    column_s = end / columns or 1
    spans = [Span(TRACKER, start, stop, "out", "the tracker was down") for start, stop in down]
    for device in devices:
        spans += _sessions(device, column_s)
        spans += _outages(device, column_s)
    return Timeline(
        lanes=({TRACKER: ""} if down else {}) | {device.name: device.key for device in devices},
        spans=spans,
        queues={"waiting": [(0, 0), *thin(depths, end / _COLUMNS[-1] or 1)]},
        marks=[mark for device in devices for mark in _failures(device, column_s)],
    )


def _bundle(
    spans: Iterable[tuple[float, float]], column_s: float
) -> Iterator[tuple[float, float, int]]:
    """Join those with no visible gap between them, and say how many each bundle holds."""
    first, last, count = 0.0, 0.0, 0
    for start, end in spans:
        if count and start - last >= column_s:
            yield round(first, 3), round(last, 3), count
            count = 0
        first, last, count = first if count else start, end, count + 1
    if count:
        yield round(first, 3), round(last, 3), count


def _sessions(device: DeviceNight, column_s: float) -> Iterator[Span]:
    for start, end, count in _bundle(zip(device.starts, device.ends, strict=True), column_s):
        yield Span(device.name, start, end, "session", f"{count:,} session{'s' * (count > 1)}")


def _outages(device: DeviceNight, column_s: float) -> Iterator[Span]:
    causes = iter(", then ".join(one.causes) for one in device.outages)
    for start, end, count in _bundle(((one.began, one.ended) for one in device.outages), column_s):
        yield Span(
            device.name, start, end, "out", _tally(Counter(next(causes) for _ in range(count)))
        )


def _failures(device: DeviceNight, column_s: float) -> Iterator[Mark]:
    for _, group in groupby(device.failures, lambda failure: failure[0] // column_s):
        failures, kinds = list(group), Counter[str]()
        for _, kind, count in failures:
            kinds[kind] += count
        yield Mark(device.name, round(failures[0][0], 3), "failure", _tally(kinds))


def _tally(kinds: Counter[str]) -> str:
    return ", ".join(f"{kind} ({count})" if count > 1 else kind for kind, count in kinds.items())
