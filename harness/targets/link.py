"""The state of the network between a device and its tracker, or its clients.

Faults set it. The simulated network and the relay for real connections both obey it.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from random import Random
from typing import Literal, Protocol

import trio
from msgspec import Struct

Direction = Literal["from device", "to device"]
BOTH: tuple[Direction, ...] = ("from device", "to device")
_PIECE_GAP_S = 0.005  # Long enough for a peer to read each piece apart.
_MAGIC_BYTES = 4
# A server that is refused tries again at once, so no stall of the tracker may join these pieces.
_MAGIC_GAP_S = 0.3


class Flow(Protocol):
    """One connection over a link."""

    def link_changed(self) -> None: ...

    def reset(self) -> None: ...

    def orphan(self) -> None:
        """The device forgets the connection without a word, and resets it if it is used."""


class Impairment(Struct, frozen=True):
    """One thing that is wrong with a link."""

    blocked: tuple[Direction, ...] = ()
    only: tuple[Flow, ...] | None = None  # Which connections are blocked. None: all, new ones too.
    delay_s: float = 0.0
    bytes_per_s: float = math.inf
    rechunk: bool = False


class Link:
    """The impairments and the open connections between a device and one other machine."""

    def __init__(self, random: Random) -> None:
        self.random = random
        self.flows: dict[Flow, None] = {}
        self.impairments: list[Impairment] = []
        self.hits = 0  # How often an impairment has met traffic.
        self._changed = trio.Event()

    @contextmanager
    def impaired(self, impairment: Impairment) -> Iterator[None]:
        self.impairments.append(impairment)
        self._announce()
        try:
            yield
        finally:
            self.impairments.remove(impairment)
            self._announce()

    def is_blocked(self, *directions: Direction, flow: Flow | None = None) -> bool:
        return any(
            way in one.blocked and (one.only is None or flow in one.only)
            for one in self.impairments
            for way in directions
        )

    async def passable(self, *directions: Direction, flow: Flow | None = None) -> None:
        while self.is_blocked(*directions, flow=flow):
            self.hits += 1
            await self._changed.wait()

    def shape(self, data: bytes) -> list[tuple[float, float, bytes]]:
        """Cut data into pieces, each with its delay and the time it keeps the link busy."""
        delay_s = sum(one.delay_s for one in self.impairments)
        rate = min((one.bytes_per_s for one in self.impairments), default=math.inf)
        rechunk = any(one.rechunk for one in self.impairments)
        self.hits += bool(delay_s or rate < math.inf or rechunk)
        if not rechunk or len(data) < 2:
            return [(delay_s, len(data) / rate, data)]
        # Few cuts, since each costs a pause, and this impairment must not use up a session's time.
        cuts, gap_s = {self.random.randrange(1, min(len(data), _MAGIC_BYTES))}, _MAGIC_GAP_S
        if len(data) > _MAGIC_BYTES:  # Then that cut is in its length prefix.
            cuts, gap_s = cuts | {self.random.randrange(1, len(data))}, _PIECE_GAP_S
        return [
            (delay_s, gap_s * bool(start) + (end - start) / rate, data[start:end])
            for start, end in pairwise([0, *sorted(cuts), len(data)])
        ]

    def reset(self) -> int:
        flows = tuple(self.flows)
        for flow in flows:
            flow.reset()
        return len(flows)

    def orphan(self) -> None:
        for flow in tuple(self.flows):
            flow.orphan()

    def _announce(self) -> None:
        self._changed.set()
        self._changed = trio.Event()
        for flow in tuple(self.flows):
            flow.link_changed()
