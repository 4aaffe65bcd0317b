"""Real connections, passed through a Link so that faults can reach them.

They fare as simulated ones do, and one set of tests holds both to that.
"""

import socket
import struct
from collections import deque
from contextlib import closing, suppress

import trio

from harness.targets.link import BOTH, Direction, Link
from harness.targets.process.filters import answer_dials, answer_probes, count_dropped
from rpcstack.host.linux import sockets
from rpcstack.host.linux.sockets import SocketStream
from rpcstack.protocol.address import Address
from rpcstack.tasks import together

_PIECE_BYTES = 1 << 16
_WINDOW_BYTES = 1 << 20  # That a slow link may have on its way.
_LOOK_S = 0.05


class RelayedConnection:
    """Copies one connection's bytes both ways, as its link allows."""

    def __init__(self, link: Link, device: SocketStream, other: SocketStream) -> None:
        self.is_broken = False  # So it ends in a reset.
        self._link = link
        self._device, self._other = device, other
        self._is_orphan = False
        self._scope = trio.CancelScope()

    async def run(self) -> None:
        self._link.flows[self] = None
        try:
            with self._scope:
                async with together() as nursery:
                    nursery.start_soon(self._pump, self._device, self._other, "from device")
                    nursery.start_soon(self._pump, self._other, self._device, "to device")
        finally:
            del self._link.flows[self]
            for side in self._device, self._other:
                (_abort if self.is_broken else SocketStream.close)(side)

    def link_changed(self) -> None:
        is_cut_off = self._is_orphan or self._link.is_blocked(*BOTH, flow=self)
        answer_probes(self._other.socket, not is_cut_off)

    def reset(self) -> None:
        self.is_broken = True
        self._scope.cancel()

    def orphan(self) -> None:
        self._is_orphan = True
        self.link_changed()

    async def _pump(self, source: SocketStream, sink: SocketStream, way: Direction) -> None:
        transit = _Transit(self._link, sink)
        try:
            async with together() as nursery:
                while data := await self._take(source, way):
                    await transit.send(data, nursery)
            if self._is_orphan:
                if way == "to device":
                    self.reset()
            elif data is None or self.is_broken:
                self.reset()
            else:
                sink.socket.shutdown(socket.SHUT_WR)
        except OSError:  # The far side has gone. The other pump still delivers its last words.
            self.is_broken = True

    async def _take(self, source: SocketStream, way: Direction) -> bytes | None:
        """None is a reset."""
        data = None
        with suppress(OSError):
            data = await source.receive(_PIECE_BYTES)
        await self._link.passable(way, flow=self)
        return None if self._is_orphan else data


class _Transit:
    """What is on its way in one direction. A delay holds each piece back, and not the next."""

    def __init__(self, link: Link, sink: SocketStream) -> None:
        self._link = link
        self._sink = sink
        self._pieces: deque[tuple[float, bytes]] = deque()  # Each with the time of its arrival.
        self._bytes = 0
        self._delivered = trio.Event()

    async def send(self, data: bytes, nursery: trio.Nursery) -> None:
        if not (self._link.spells or self._pieces):
            await self._sink.send(data)
            return
        if not self._pieces:
            nursery.start_soon(self._deliver)
        for delay_s, busy_s, piece in self._link.shape(data):
            busy_until = self._pieces[-1][0] if self._pieces else 0
            self._pieces.append((max(busy_until, trio.current_time() + delay_s) + busy_s, piece))
        self._bytes += len(data)
        while self._bytes > _WINDOW_BYTES:
            self._delivered = trio.Event()
            await self._delivered.wait()

    async def _deliver(self) -> None:
        while self._pieces:
            arrival, piece = self._pieces[0]
            with trio.move_on_at(arrival):
                while self._link.spells:  # Once it is healed, the rest goes at full speed.
                    await self._link.changed()
            await self._sink.send(piece)
            self._pieces.popleft()
            self._bytes -= len(piece)
            self._delivered.set()


async def relay(link: Link, address: Address, far: Address, *, far_is_device: bool = False) -> None:
    """Stand in at `address` for a machine that is dialled: by a device, unless it is one."""

    async def carry(dialler: SocketStream) -> None:
        link.has_been_dialled = True
        with closing(dialler):
            await link.passable(*BOTH)
            try:
                dialled = await sockets.connect(far)
            except OSError:
                _abort(dialler)
                return
            ends = (dialled, dialler) if far_is_device else (dialler, dialled)
            await RelayedConnection(link, *ends).run()

    with closing(await sockets.listen(address)) as listener:
        async with together() as nursery:
            nursery.start_soon(_ignore_dials_while_cut_off, link, listener.socket)
            while True:
                nursery.start_soon(carry, await listener.accept())


async def _ignore_dials_while_cut_off(link: Link, listener: trio.socket.SocketType) -> None:
    """Linux would complete each connection for us, and no client would ever wait in `connect`."""
    while True:
        while not link.is_blocked(*BOTH):
            await link.changed()
        dropped = count_dropped(listener)
        answer_dials(listener, False)
        while link.is_blocked(*BOTH):
            if dropped < (dropped := count_dropped(listener)):
                link.stops(*BOTH)
            with trio.move_on_after(_LOOK_S):
                await link.changed()
        answer_dials(listener, True)


def _abort(stream: SocketStream) -> None:
    stream.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    stream.close()
