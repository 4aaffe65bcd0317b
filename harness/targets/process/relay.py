"""Real connections, passed through a Link so that faults can reach them."""

import socket
import struct
from contextlib import closing, suppress

import trio

from harness.targets.link import BOTH, Direction, Link
from harness.targets.process.probes import answer_probes
from rpcstack.host.linux import sockets
from rpcstack.host.linux.sockets import SocketStream
from rpcstack.protocol.address import Address
from rpcstack.tasks import together

_PIECE_BYTES = 1 << 16


class RelayedConnection:
    """Copies one connection's bytes both ways, as its link allows."""

    def __init__(self, link: Link, device: SocketStream, other: SocketStream) -> None:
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
                if self._scope.cancel_called:
                    abort = struct.pack("ii", 1, 0)
                    side.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, abort)
                side.close()

    def link_changed(self) -> None:
        is_cut_off = self._is_orphan or self._link.is_blocked(*BOTH, flow=self)
        answer_probes(self._other.socket, not is_cut_off)

    def reset(self) -> None:
        self._scope.cancel()

    def orphan(self) -> None:
        self._is_orphan = True
        self.link_changed()

    async def _pump(self, source: SocketStream, sink: SocketStream, way: Direction) -> None:
        while True:
            try:
                data = await source.receive(_PIECE_BYTES)
            except OSError:
                data = b""
            await self._link.passable(way, flow=self)
            if self._is_orphan:
                if way == "to device":
                    self.reset()
                return
            # If the far side has gone, the other pump still delivers its last words.
            with suppress(OSError):
                await self._forward(data, sink)
                if data:
                    continue
                sink.socket.shutdown(socket.SHUT_WR)
            return

    async def _forward(self, data: bytes, sink: SocketStream) -> None:
        for position, (delay_s, busy_s, piece) in enumerate(self._link.shape(data)):
            if pause_s := busy_s + (0 if position else delay_s):
                await trio.sleep(pause_s)
            await sink.send(piece)


async def relay(link: Link, address: Address, far: Address) -> None:
    """Stand in at `address` for a machine that a device dials."""

    async def carry(device: SocketStream) -> None:
        with closing(device), suppress(OSError):
            await link.passable(*BOTH)
            await RelayedConnection(link, device, await sockets.connect(far)).run()

    async with together() as nursery:
        with closing(await sockets.listen(address)) as listener:
            while True:
                nursery.start_soon(carry, await listener.accept())
