"""Who gets which device: highest priority first, then first come. No I/O and no clock."""

import heapq
import itertools
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from rpcstack.protocol.tracker import Grant, Queue

Peer = TypeVar("Peer", bound=Hashable)


class Match(NamedTuple, Generic[Peer]):
    """A request and the offer that it gets."""

    client: Peer
    grant: Grant
    server: Peer
    key: str
    asked_at: float
    pending: int  # Requests that still wait under that key.


@dataclass(slots=True)
class _Line(Generic[Peer]):
    """The offers and requests under one device key."""

    offers: OrderedDict[Grant, Peer] = field(default_factory=OrderedDict)
    requests: dict[int, Peer] = field(default_factory=dict)  # By ticket.
    # A heap of (-priority, ticket). A withdrawn ticket stays until it surfaces or is swept.
    order: list[tuple[float, int]] = field(default_factory=list)


@dataclass(slots=True)
class _Account:
    """What one peer has in the lines, each with its device key."""

    offers: dict[Grant, str] = field(default_factory=dict)
    requests: dict[int, tuple[str, float]] = field(default_factory=dict)  # And its time.
    suspended: bool = False


class Scheduler(Generic[Peer]):
    """Pairs offers with requests, with no I/O.

    The methods that can make matches return them.
    """

    def __init__(self) -> None:
        self._lines: dict[str, _Line[Peer]] = {}
        self._accounts: dict[Peer, _Account] = {}
        self._offered_by: dict[Grant, Peer] = {}
        self._tickets = itertools.count()

    def join(self, peer: Peer) -> None:
        self._accounts[peer] = _Account()

    def leave(self, peer: Peer) -> None:
        account = self._accounts[peer]
        for offer in list(account.offers):
            self._withdraw(offer)
        for ticket, (key, _) in account.requests.items():
            line = self._lines[key]
            del line.requests[ticket]
            self._tidy(key, line)
        del self._accounts[peer]

    def put(self, peer: Peer, key: str, offer: Grant) -> list[Match[Peer]]:
        # An offer that is still pending, on this connection or an earlier one, is the same offer.
        if offer in self._offered_by:
            self._withdraw(offer)
        account = self._accounts[peer]
        account.offers[offer] = key
        self._offered_by[offer] = peer
        if account.suspended:
            return []
        line = self._line(key)
        line.offers[offer] = peer
        return self._match(key, line)

    def request(self, peer: Peer, key: str, priority: float, now: float = 0) -> list[Match[Peer]]:
        ticket = next(self._tickets)
        line = self._line(key)
        line.requests[ticket] = peer
        heapq.heappush(line.order, (-priority, ticket))
        self._accounts[peer].requests[ticket] = key, now
        return self._match(key, line)

    def suspend(self, peer: Peer) -> None:
        """Keep a peer's offers, but grant none of them."""
        account = self._accounts[peer]
        for offer, key in account.offers.items():
            self._unlist(key, offer)
        account.suspended = True

    def resume(self, peer: Peer) -> list[Match[Peer]]:
        account = self._accounts[peer]
        account.suspended = False
        offers = list(account.offers.items())
        return [match for offer, key in offers for match in self.put(peer, key, offer)]

    def is_suspended(self, peer: Peer) -> bool:
        return self._accounts[peer].suspended

    def offers_of(self, peer: Peer) -> dict[Grant, str]:
        return self._accounts[peer].offers

    def count_requests(self, peer: Peer) -> int:
        return len(self._accounts[peer].requests)

    def requests_of(self, peer: Peer) -> list[tuple[str, float]]:
        """Each one's key, and when it was made."""
        return list(self._accounts[peer].requests.values())

    def count_pending(self, key: str) -> int:
        return len(line.requests) if (line := self._lines.get(key)) else 0

    def queues(self) -> dict[str, Queue]:
        return {key: Queue(len(at.offers), len(at.requests)) for key, at in self._lines.items()}

    def _line(self, key: str) -> _Line[Peer]:
        return self._lines.get(key) or self._lines.setdefault(key, _Line())

    def _match(self, key: str, line: _Line[Peer]) -> list[Match[Peer]]:
        matches = []
        while line.offers and line.requests:
            _, ticket = heapq.heappop(line.order)
            if ticket in line.requests:
                client = line.requests.pop(ticket)
                offer, server = line.offers.popitem(last=False)
                _, asked_at = self._accounts[client].requests.pop(ticket)
                del self._accounts[server].offers[offer], self._offered_by[offer]
                matches.append(Match(client, offer, server, key, asked_at, len(line.requests)))
        self._tidy(key, line)
        return matches

    def _withdraw(self, offer: Grant) -> None:
        key = self._accounts[self._offered_by.pop(offer)].offers.pop(offer)
        self._unlist(key, offer)

    def _unlist(self, key: str, offer: Grant) -> None:
        if line := self._lines.get(key):
            line.offers.pop(offer, None)
            self._tidy(key, line)

    def _tidy(self, key: str, line: _Line[Peer]) -> None:
        if not line.offers and not line.requests:
            del self._lines[key]
        elif len(line.order) > 2 * len(line.requests):
            line.order = sorted(entry for entry in line.order if entry[1] in line.requests)
