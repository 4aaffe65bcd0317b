"""Turning what the tracker does into entries, for its record and its metrics."""

from collections.abc import Callable
from math import trunc
from typing import NamedTuple, NoReturn

import trio
from msgspec import structs

from rpcstack.protocol import record
from rpcstack.tracker.peer import Peer
from rpcstack.tracker.scheduler import Match, Scheduler

_UP_EVERY_S = 10
_NS = 1_000_000  # In a millisecond. Divided in place: a helper would cost each grant three calls.


class EntrySink(NamedTuple):
    """Where entries go, and the calendar's clock, which trio's is not. `add` never waits."""

    add: Callable[[record.Entry], None]
    now_ns: Callable[[], int]


class Activity:
    """Exists only if something takes entries."""

    def __init__(self, sink: EntrySink, scheduler: Scheduler[Peer]) -> None:
        self._add, self._now_ns = sink
        self._count_pending = scheduler.count_pending
        self._connections: dict[str, Peer] = {}  # Each device's latest.

    async def show_life(self) -> NoReturn:
        self._add(record.Tracker(self._now_ns() // _NS, "started"))
        try:
            while True:
                await trio.sleep(_UP_EVERY_S)
                self._add(record.Tracker(self._now_ns() // _NS, "up"))
        finally:
            self._add(record.Tracker(self._now_ns() // _NS, "stopped"))

    def changed(self, peer: Peer, change: record.Change) -> None:
        if change == "joined":
            self._connections[peer.device] = peer
        # One that lost power may be back before its old connection is known to be dead.
        if self._connections.get(peer.device) is peer:
            self._add(record.Presence(self._now_ns() // _NS, peer.device, peer.key, change))
            if change == "left":
                del self._connections[peer.device]

    def reported(self, peer: Peer) -> None:
        info = peer.info
        if peer.device and info.instance:
            counts = info.failures or {}, info.restarts or 0, info.reboots or 0
            words = info.last_failure or "", info.recovery or "stuck" * info.is_stuck
            status = record.Status(0, peer.device, info.instance, info.boot or "", *counts, *words)
            if status != peer.last_status:
                peer.last_status = status
                self._add(structs.replace(status, ms=self._now_ns() // _NS))

    def offered(self, peer: Peer) -> None:
        self._add(record.Offer(self._now_ns() // _NS, peer.device))

    def queued(self, peer: Peer, key: str) -> None:
        self._add(record.Request(self._now_ns() // _NS, key, peer.client, self._count_pending(key)))

    def granted(self, match: Match[Peer], now: float) -> None:
        ms, waited_ms = self._now_ns() // _NS, trunc(1000 * (now - match.asked_at))
        device, client = match.server.device, match.client.client
        self._add(record.Grant(ms, device, match.key, client, waited_ms, match.pending))

    def abandoned(self, peer: Peer, requests: list[tuple[str, float]]) -> None:
        for key, asked_at in requests:
            waited_ms = trunc(1000 * (trio.current_time() - asked_at))
            pending = self._count_pending(key)
            self._add(record.Abandoned(self._now_ns() // _NS, key, peer.client, waited_ms, pending))
