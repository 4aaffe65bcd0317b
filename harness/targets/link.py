"""The state of the network between a device and one other machine.

Faults set it. The simulated network and the relay for real connections both obey it.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from random import Random
from typing import Literal, Protocol

import trio
from msgspec import Struct

from harness.errors import WrongUse

Direction = Literal["from device", "to device"]
BOTH: tuple[Direction, ...] = ("from device", "to device")
_PIECE_GAP_S = 0.005  # Long enough for a peer to read each piece apart.
_MAGIC_BYTES = 4
# A server that is refused tries again at once, so no stall of its peer may join these pieces.
_MAGIC_GAP_S = 0.3
_MOST_DRIPS = 256  # Of one piece. The rest comes together.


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
    # Past this many, bytes arrive one by one at that rate, and not in the pieces that were sent.
    drips_after: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.blocked, tuple) or any(way not in BOTH for way in self.blocked):
            raise WrongUse(
                f"blocked must be a tuple of one or both of {BOTH}, not {self.blocked!r}"
            )

    @property
    def shapes(self) -> bool:
        return bool(self.delay_s) or self.bytes_per_s < math.inf or self.rechunk


@dataclass(eq=False)
class Spell:
    """The time for which one impairment is on a link."""

    impairment: Impairment
    hits: int = 0  # How often it has met traffic.
    bytes_shaped: int = 0


class Link:
    """The impairments and the open connections between a device and one other machine."""

    def __init__(self, random: Random) -> None:
        self.random = random
        self.flows: dict[Flow, None] = {}
        self.spells: list[Spell] = []
        self.hits = 0  # Of every spell so far.
        self.has_been_dialled = False
        self._changed = trio.Event()

    @contextmanager
    def impaired(self, impairment: Impairment) -> Iterator[Spell]:
        self.spells.append(spell := Spell(impairment))
        self._announce()
        try:
            yield spell
        finally:
            self.spells.remove(spell)
            self._announce()

    def is_blocked(self, *directions: Direction, flow: Flow | None = None) -> bool:
        return bool(self.spells) and bool(self._blocking(directions, flow))

    def stops(self, *directions: Direction, flow: Flow | None = None) -> bool:
        """Like `is_blocked`, for traffic that is really there."""
        return bool(self.spells) and bool(self._hit(self._blocking(directions, flow)))

    async def passable(self, *directions: Direction, flow: Flow | None = None) -> None:
        while self.stops(*directions, flow=flow):
            await self._changed.wait()

    async def changed(self) -> None:
        await self._changed.wait()

    def shape(self, data: bytes) -> list[tuple[float, float, bytes]]:
        """Cut data into pieces, each with its delay and the time it keeps the link busy."""
        spells = [spell for spell in self.spells if spell.impairment.shapes]
        shaping = self._hit(spells)
        delay_s = sum(one.delay_s for one in shaping)
        rate = min((one.bytes_per_s for one in shaping), default=math.inf)
        rechunk = any(one.rechunk for one in shaping)
        for spell in spells if data else ():
            if (after := spell.impairment.drips_after) is not None:
                free = max(0, after - spell.bytes_shaped)
                spell.bytes_shaped += len(data)
                cuts = {0, *range(free, len(data))[:_MOST_DRIPS], len(data)}
                return [
                    (delay_s, (end > free) * (end - start) / rate, data[start:end])
                    for start, end in pairwise(sorted(cuts))
                ]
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

    def _blocking(self, directions: tuple[Direction, ...], flow: Flow | None) -> list[Spell]:
        return [
            spell
            for spell in self.spells
            if any(way in spell.impairment.blocked for way in directions)
            if spell.impairment.only is None or flow in spell.impairment.only
        ]

    def _hit(self, spells: list[Spell]) -> list[Impairment]:
        for spell in spells:
            spell.hits += 1
            self.hits += 1
        return [spell.impairment for spell in spells]

    def _announce(self) -> None:
        self._changed.set()
        self._changed = trio.Event()
        for flow in tuple(self.flows):
            flow.link_changed()
