"""The real machine on which a farm's clients run."""

import errno
import os

import trio

from harness.targets.link import BOTH
from harness.targets.machines import DeviceMachine
from harness.targets.process.relay import RelayedConnection
from harness.targets.process.testbed import ProcessTestbed
from harness.tvm.observer import FarmObserver, ObservedHost
from rpcstack.host import CHUNK_BYTES, Connection
from rpcstack.host.linux import sockets
from rpcstack.host.linux.sockets import SocketStream
from rpcstack.protocol.address import Address


class ClientHost(ObservedHost):
    """The clients' machine. Their connections to devices go through those devices' links."""

    def __init__(self, observer: FarmObserver, testbed: ProcessTestbed) -> None:
        super().__init__(observer)
        self._testbed = testbed

    async def connect(self, address: Address) -> Connection:
        devices = (one for one in self._testbed.machines.values() if isinstance(one, DeviceMachine))
        machine = next((one for one in devices if one.owns(address)), None)
        if not machine:
            return await sockets.connect(address)
        await machine.to_clients.passable(*BOTH)
        device = await sockets.connect(address)
        near, far = trio.socket.socketpair()
        relayed = RelayedConnection(machine.to_clients, device, SocketStream(far))
        self._testbed.nursery.start_soon(relayed.run)
        return _NearEnd(near, device, relayed)


class _NearEnd(SocketStream):
    """The client's end of a relayed connection, with the addresses of the real one."""

    def __init__(
        self, sock: trio.socket.SocketType, real: Connection, relayed: RelayedConnection
    ) -> None:
        super().__init__(sock)
        self.local, self.peer = real.local, real.peer
        self._relayed = relayed

    async def receive(self, max_bytes: int = CHUNK_BYTES) -> bytes:
        data = await super().receive(max_bytes)
        if not data and self._relayed.is_broken:  # A pair of Unix sockets has no reset.
            raise OSError(errno.ECONNRESET, os.strerror(errno.ECONNRESET))
        return data

    def keep_alive(self, probe_s: int, fail_s: int) -> None:
        pass

    def silent_s(self) -> float:
        return 0
