"""Who listens where, and the route between any two machines."""

import errno
import itertools
from collections import deque

import trio

from harness.targets.link import BOTH, Direction
from harness.tvm.simulation.clock import sleep
from harness.tvm.simulation.connection import ConnectionEnd, Route, failure, pair
from harness.tvm.simulation.process import Process
from rpcstack.protocol.address import Address


class Listener:
    """A simulated listening port."""

    def __init__(self, network: "Network", process: Process, address: Address) -> None:
        self.address = address
        self.process = process
        self._network = network
        self._backlog: deque[ConnectionEnd] = deque()
        self._changed = trio.Event()
        process.descriptors[self] = None

    def offer(self, end: ConnectionEnd) -> None:
        self._backlog.append(end)
        self._changed.set()

    async def accept(self) -> ConnectionEnd:
        await self.process.scheduled()
        while not self._backlog:
            if self not in self.process.descriptors:
                raise failure(errno.EBADF)
            self._changed = trio.Event()
            await self.process.wait(self._changed.wait)
        end = self._backlog.popleft()
        end.give_to(self.process)
        return end

    def close(self) -> None:
        if self in self.process.descriptors:
            del self.process.descriptors[self], self._network.listeners[self.address]
            while self._backlog:
                self._backlog.popleft().close()
            self._changed.set()


class Network:
    """Connects simulated machines by their addresses."""

    def __init__(self, default: Route) -> None:
        self.listeners: dict[Address, Listener] = {}
        self._default = default
        self._routes: dict[tuple[str, str], tuple[Route, Direction]] = {}
        self._ports = itertools.cycle(range(32768, 61000))

    def join(self, device: str, other: str, route: Route) -> None:
        self._routes[device, other] = route, "from device"
        self._routes[other, device] = route, "to device"

    def listen(self, process: Process, address: Address) -> Listener:
        if address in self.listeners:
            raise failure(errno.EADDRINUSE)
        self.listeners[address] = Listener(self, process, address)
        return self.listeners[address]

    async def connect(self, process: Process, origin: str, address: Address) -> ConnectionEnd:
        route, way = self._routes.get((origin, address.host), (self._default, BOTH[0]))

        async def shake_hands() -> None:
            await route.link.passable(*BOTH)
            await sleep(2 * route.transit_s())

        await process.wait(shake_hands)
        await process.scheduled()
        if address not in self.listeners:
            raise failure(errno.ECONNREFUSED)
        near, far = pair(route, way, Address(origin, next(self._ports)), address)
        near.give_to(process)
        self.listeners[address].offer(far)
        return near
