"""A tracker's figures, as Prometheus reads them."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import get_args

from prometheus_client.metrics_core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from rpcstack.protocol import limits, record
from rpcstack.protocol.address import Address
from rpcstack.protocol.endings import FAILURE_KINDS
from rpcstack.protocol.tracker import ServerInfo, Summary

_WAITS_S = (0.01, 0.1, 1.0, 10.0, 60.0, 600.0)
_OTHER_KEYS = "(other)"


@dataclass
class _KeyCounts:
    """What has happened under one device key."""

    waits: list[int] = field(default_factory=lambda: [0] * (len(_WAITS_S) + 1))
    waited_s: float = 0
    abandoned: int = 0
    changes: Counter[str] = field(default_factory=Counter)


class Metrics(Collector):
    """Counts entries as they come, and reads the rest off the summary when it is scraped."""

    def __init__(self, summary: Callable[[], Summary], dropped: Callable[[], int]) -> None:
        self._summary = summary
        self._dropped = dropped
        self._keys: dict[str, _KeyCounts] = {}

    def count(self, entry: record.Entry) -> None:
        if isinstance(entry, record.Grant):
            counts, waited_s = self._under(entry.key), entry.waited_ms / 1000
            counts.waits[bisect_left(_WAITS_S, waited_s)] += 1
            counts.waited_s += waited_s
        elif isinstance(entry, record.Abandoned):
            self._under(entry.key).abandoned += 1
        elif isinstance(entry, record.Presence):
            self._under(entry.key).changes[entry.change] += 1

    def collect(self) -> Iterator[Metric]:
        summary = self._summary()
        yield from self._queues(summary)
        yield from self._counts()
        yield from _devices(summary.server_info)
        meaning = "Entries that could not be written to the record."
        yield CounterMetricFamily("rpcstack_record_dropped", meaning, self._dropped())

    def _under(self, key: str) -> _KeyCounts:
        if key not in self._keys and len(self._keys) >= limits.VACANT_KEYS:
            key = _OTHER_KEYS  # Any client can make up keys.
        return self._keys.get(key) or self._keys.setdefault(key, _KeyCounts())

    def _queues(self, summary: Summary) -> Iterator[Metric]:
        devices = GaugeMetricFamily(
            "rpcstack_devices", "Devices by state.", labels=["key", "state"]
        )
        pending = GaugeMetricFamily(
            "rpcstack_requests_pending", "Waiting requests.", labels=["key"]
        )
        out = Counter(server.device_key for server in summary.server_info if server.is_out)
        for key in sorted({*summary.queue_info, *filter(None, out)}):
            queue = summary.queue(key)
            states = {"idle": queue.free, "busy": (queue.total or 0) - queue.free, "out": out[key]}
            for state, count in states.items():
                devices.add_metric([key, state], count)
            pending.add_metric([key], queue.pending)
        yield from (devices, pending)

    def _counts(self) -> Iterator[Metric]:
        by_key = ["key"]
        grants = CounterMetricFamily("rpcstack_grants", "Devices given to clients.", labels=by_key)
        waits = HistogramMetricFamily("rpcstack_wait_seconds", "Waits for a grant.", labels=by_key)
        abandoned = CounterMetricFamily(
            "rpcstack_requests_abandoned", "Requests whose client left the queue.", labels=by_key
        )
        changes = CounterMetricFamily(
            "rpcstack_device_changes", "Devices coming and going.", labels=["key", "change"]
        )
        for key, counts in self._keys.items():
            bounds = *map(str, _WAITS_S), "+Inf"
            buckets = list(zip(bounds, accumulate(counts.waits), strict=True))
            grants.add_metric([key], sum(counts.waits))
            waits.add_metric([key], buckets, counts.waited_s)
            abandoned.add_metric([key], counts.abandoned)
            for change in get_args(record.Change):
                changes.add_metric([key, change], counts.changes[change])
        yield from (grants, waits, abandoned, changes)


def _devices(servers: list[ServerInfo]) -> Iterator[Metric]:
    labels = ["key", "device"]
    up = GaugeMetricFamily(
        "rpcstack_device_up", "Whether a listed device can serve.", labels=labels
    )
    held = GaugeMetricFamily("rpcstack_device_held_seconds", "Its session so far.", labels=labels)
    restarts = CounterMetricFamily("rpcstack_device_restarts", "Of its server.", labels=labels)
    reboots = CounterMetricFamily("rpcstack_device_reboots", "As its gateway saw.", labels=labels)
    failures = CounterMetricFamily(
        "rpcstack_device_failures", "Its failed sessions.", labels=[*labels, "kind"]
    )
    # A device that has connected again may still be listed under its old connection.
    latest = {
        (one.device_key or one.key, one.name or str(Address(one.addr[0] or "", one.addr[1]))): one
        for one in servers
        if one.addr
    }
    for names, server in latest.items():
        up.add_metric(names, not server.is_out)
        held.add_metric(names, server.held_s or 0)
        for metric, count in (restarts, server.restarts), (reboots, server.reboots):
            if count is not None:
                metric.add_metric(names, count)
        for kind in FAILURE_KINDS if server.instance else ():
            failures.add_metric([*names, kind], (server.failures or {}).get(kind, 0))
    yield from (up, held, restarts, reboots, failures)
