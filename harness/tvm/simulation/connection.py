"""Simulated TCP: ordered bytes with delay, a bounded window, resets and half-open ends."""

import errno
import math
import os
from collections import deque
from typing import NamedTuple

import trio

from harness.targets.link import BOTH, Direction, Link
from harness.tvm.simulation.clock import Alarm, current_clock
from harness.tvm.simulation.process import Process
from rpcstack.host import CHUNK_BYTES
from rpcstack.protocol.address import Address

_WINDOW_BYTES = 1 << 20
_SPLIT_CHANCE = 0.03
_FIN = b""


class Route(NamedTuple):
    """The link between two simulated machines, and its speed."""

    link: Link
    latency_s: float = 0.0
    bytes_per_s: float = math.inf
    is_noisy: bool = False  # Delays vary, and writes are sometimes split.

    def transit_s(self) -> float:
        return self.latency_s * (0.5 + self.link.random.random() if self.is_noisy else 1)


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


class ConnectionEnd:
    """One end of a connection."""

    other: "ConnectionEnd"

    def __init__(self, route: Route, way: Direction, local: Address, peer: Address) -> None:
        self.local, self.peer = local, peer
        self._clock = clock = current_clock()
        self._route = route
        self._way = way  # Of what it sends.
        self._inbox: deque[tuple[float, bytes]] = deque()
        self._held: list[bytes | None] = []  # While the link is blocked. None is a reset.
        self._unread = 0  # Of what the other end has sent.
        self._busy_until = 0.0
        self._hangs_up_at = math.inf
        self._breaks_at, self._error = math.inf, errno.ECONNRESET
        self._probe_s = self._fail_s = 0
        self._cut_off_at = 0.0
        self._is_closed = self._is_forgotten = self._is_probing = False
        self._readable, self._writable, self._hung_up = Alarm(clock), Alarm(clock), Alarm(clock)
        route.link.flows[self] = None

    def give_to(self, process: Process) -> None:
        self._process = process
        process.descriptors[self] = None

    async def send(self, data: bytes) -> None:
        await self._process.scheduled()
        self._raise_if_broken()
        while len(data) > (room := _WINDOW_BYTES - self.other._unread):
            if room > 0:
                self.other._unread += room
                self._transmit(data[:room])
                data = data[room:]
            await self._process.wait_for(self._writable, self._breaks_at)
            self._raise_if_broken()
        if data:
            self.other._unread += len(data)
            self._transmit(data)

    async def receive(self, max_bytes: int = CHUNK_BYTES) -> bytes:
        inbox, clock = self._inbox, self._clock
        # A wait sees to this by itself, and most calls must wait.
        if inbox or self._is_closed or self._breaks_at < math.inf:
            await self._process.scheduled()
        while self._is_closed or not inbox or inbox[0][0] > clock.now:
            self._raise_if_broken()
            until = min(self._breaks_at, inbox[0][0]) if inbox else self._breaks_at
            await self._process.wait_for(self._readable, until)
        data, now = b"", clock.now
        while inbox and inbox[0][0] <= now and inbox[0][1] != _FIN:
            arrival, piece = inbox.popleft()
            data += piece
            if len(data) > max_bytes:
                inbox.appendleft((arrival, data[max_bytes:]))
                data = data[:max_bytes]
                break
        if self._unread >= _WINDOW_BYTES:
            self.other._writable.ring_at(now)
        self._unread -= len(data)
        return data

    def send_last_words(self, data: bytes) -> None:
        if not self._is_closed and self._clock.now < self._breaks_at:
            self.other._unread += len(data)
            self._transmit(data)

    async def wait_closed(self) -> None:
        while not self._is_closed and self._clock.now < self._hangs_up_at:
            await self._process.wait_for(self._hung_up, self._hangs_up_at)

    def keep_alive(self, probe_s: int, fail_s: int) -> None:
        self._probe_s, self._fail_s = probe_s, fail_s
        self._start_probing()

    def silent_s(self) -> float:
        return self._clock.now - self._cut_off_at if self._is_probing else 0

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            if hasattr(self, "_process"):
                del self._process.descriptors[self]
            # As on Linux, closing on unread data resets the connection.
            self._transmit(None if self._unread else _FIN)
            self._wake(self._clock.now)
            self._leave_link()
            if self.other._is_closed and not self._route.link.spells:
                del self.other.other  # Or else only the cycle collector could free the two.

    def link_changed(self) -> None:
        if not self._route.link.spells:
            self._catch_up()
        if not self._route.link.is_blocked(self._way, flow=self):
            held, self._held = self._held, []
            for segment in held:
                self._transmit(segment)
            self._leave_link()
        self._start_probing()

    def reset(self) -> None:
        self._held.clear()
        self._break(self._clock.now, errno.ECONNRESET)
        self._leave_link()

    def orphan(self) -> None:
        if self._way == "from device":
            self._is_forgotten = True
            self.reset()
            self.other._start_probing()

    def _transmit(self, segment: bytes | None) -> None:
        route, other, now = self._route, self.other, self._clock.now
        if self._is_forgotten and segment is not None:
            return
        if route.link.spells and route.link.stops(self._way, flow=self):
            route.link.flows[self] = None
            self._held.append(segment)
        elif segment is None:
            other._break(max(self._busy_until, now + route.transit_s()), errno.ECONNRESET)
        elif other._is_closed or other._is_forgotten:
            if segment != _FIN:
                other._transmit(None)
        else:
            for delay_s, busy_s, piece in self._cut(segment):
                start = max(self._busy_until, now + route.transit_s() + delay_s)
                self._busy_until = arrival = start + busy_s + len(piece) / route.bytes_per_s
                other._inbox.append((arrival, piece))
                other._readable.ring_at(arrival)
            if segment == _FIN:
                other._hangs_up_at = min(other._hangs_up_at, self._busy_until)
                other._hung_up.ring_at(self._busy_until)

    def _catch_up(self) -> None:
        """What was crawling along a slow link goes at full speed once the link is healed."""
        other, route = self.other, self._route
        soon = self._clock.now + route.latency_s + other._unread / route.bytes_per_s
        if self._busy_until > soon:
            self._busy_until = soon
            for _ in range(len(other._inbox)):
                arrival, piece = other._inbox.popleft()
                other._inbox.append((min(arrival, soon), piece))
            if other._hangs_up_at < math.inf:
                other._hangs_up_at = min(other._hangs_up_at, soon)
            other._wake(soon)

    def _cut(self, data: bytes) -> list[tuple[float, float, bytes]]:
        link = self._route.link
        if link.spells:
            return link.shape(data)
        if self._route.is_noisy and len(data) > 1 and link.random.random() < _SPLIT_CHANCE:
            cut = link.random.randrange(1, len(data))
            return [(0, 0, data[:cut]), (0, 0, data[cut:])]
        return [(0, 0, data)]

    def _break(self, when: float, error: int) -> None:
        if when < self._breaks_at:
            self._breaks_at, self._error = when, error
            self._hangs_up_at = min(self._hangs_up_at, when)
            self._wake(when)

    def _wake(self, when: float) -> None:
        for alarm in self._readable, self._writable, self._hung_up:
            alarm.ring_at(when)

    def _raise_if_broken(self) -> None:
        if self._is_closed:
            raise failure(errno.EBADF)
        if self._breaks_at <= self._clock.now:
            raise failure(self._error)

    def _leave_link(self) -> None:
        if self._is_closed and not self._route.link.spells:
            self._route.link.flows.pop(self, None)

    def _is_cut_off(self) -> bool:
        return self.other._is_forgotten or self._route.link.is_blocked(*BOTH, flow=self)

    def _start_probing(self) -> None:
        if self._fail_s and not (self._is_probing or self._is_closed) and self._is_cut_off():
            self._is_probing, self._cut_off_at = True, self._clock.now
            self._process.table.nursery.start_soon(self._probe)

    async def _probe(self) -> None:
        """TCP keepalive. It costs nothing until there is something to find."""
        for second in range(self._fail_s):
            await trio.sleep(1)
            if self._is_closed or not self._is_cut_off():
                break
            if second >= self._probe_s and not self._route.link.is_blocked(*BOTH, flow=self):
                self._break(self._clock.now, errno.ECONNRESET)
                break
        else:
            self._break(self._clock.now, errno.ETIMEDOUT)
        self._is_probing = False


def pair(
    route: Route, way: Direction, local: Address, peer: Address
) -> tuple[ConnectionEnd, ConnectionEnd]:
    """The end at `local`, which sends this way, and the other."""
    back: Direction = "to device" if way == "from device" else "from device"
    near, far = ConnectionEnd(route, way, local, peer), ConnectionEnd(route, back, peer, local)
    near.other, far.other = far, near
    return near, far
