"""A simulated farm. Its daemons run at their default settings, so its times are lifelike."""

import ipaddress
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from random import Random
from typing import TypeVar

from msgspec import structs

from harness.farm.target import Layout
from harness.faults.fault import faults_of
from harness.history.description import Capability, Limits
from harness.targets.fleet import DeviceKind
from harness.targets.link import Link
from harness.targets.machines import DeviceMachine, Profile
from harness.targets.testbed import Testbed
from harness.tvm.artifacts import Artifact
from harness.tvm.description import CAPABILITIES, TRACKER, TUNER, describe
from harness.tvm.faults import FAULTS
from harness.tvm.observer import FarmObserver
from harness.tvm.simulation import board_faults
from harness.tvm.simulation.board import SimBoard
from harness.tvm.simulation.connection import Route
from harness.tvm.simulation.gateway import SimGatewayDevice
from harness.tvm.simulation.host import SimHost
from harness.tvm.simulation.job import BoardState
from harness.tvm.simulation.machines import SimDevice, SimMachine
from harness.tvm.simulation.network import Network
from harness.tvm.simulation.process import Process, ProcessTable
from harness.tvm.simulation.repeatable import run_repeatably
from harness.tvm.site import Site
from harness.tvm.target import FarmTarget
from rpcstack.protocol.address import Address
from rpcstack.server.policies import BUILT_IN
from rpcstack.server.settings import ServerSettings
from rpcstack.tasks import background
from rpcstack.tracker.service import Tracker, TrackerSettings

T = TypeVar("T")

_LIFELIKE = Limits(
    session_s=10,
    grace_s=3,
    slack_s=0.5,
    heartbeat_s=2,
    reconnect_s=2,
    start_s=65,
    recover_s=80,  # The launcher may have backed off to a minute.
    boot_s=30,
    outage_s=600,
    long_run_s=600,
    hang_s=3600,
)
_BOTH_HAVE: tuple[Capability, ...] = "ipv6", "start", "reboot", "local", "simulated"
SIMULATIONS = {
    description.name: description
    for description in (
        describe(
            "sim",
            _LIFELIKE,
            ("counter", "launcher", "flags", *_BOTH_HAVE, *CAPABILITIES),
            policies=tuple(BUILT_IN),
        ),
        describe(
            "sim-gateway",
            # It waits two minutes for a silent board before it cuts the power.
            structs.replace(_LIFELIKE, recover_s=300),
            ("board", *_BOTH_HAVE, *CAPABILITIES),
            traits=("no-error-on-crash",),
        ),
    )
}


class Simulation(FarmTarget):
    """The stack on a virtual clock: its server, or its gateway in front of a stock server."""

    faults = (*FAULTS, *faults_of(board_faults))
    wedge = board_faults.Wedge()

    def __init__(self, name: str = "sim", noisy: bool = True) -> None:
        """Without noise every delay is the same, so many things happen at the same instant."""
        self.description = SIMULATIONS[name]
        self._noisy = noisy

    def run(self, main: Callable[[], Awaitable[T]], seed: int) -> T:
        return run_repeatably(main, seed)

    @asynccontextmanager
    async def open_site(
        self, observer: FarmObserver, seed: int, layout: Layout
    ) -> AsyncIterator[Site]:
        async with background() as nursery:
            table = ProcessTable(nursery)
            world = _World(table, observer, seed, layout.ipv6, self._noisy)
            world.has_gateways = "board" in self.description.capabilities
            try:
                yield world.site
            finally:
                for machine in world.testbed.machines.values():  # A frozen one cannot be cancelled.
                    await machine.halt()
                if table.crashes:  # Here, because a farm ends its testbed by cancelling it.
                    raise RuntimeError(f"a simulated process crashed:\n{table.crashes[0]}")


class _World:
    """A simulated tracker, clients and devices, and the network between them."""

    has_gateways = False

    def __init__(
        self, table: ProcessTable, observer: FarmObserver, seed: int, ipv6: bool, noisy: bool
    ) -> None:
        self._table = table
        self._observer = observer
        self._seed = seed
        self._noisy = noisy
        # From the ranges for documentation and for benchmarks. Nothing is sent to them.
        first = ipaddress.ip_address("2001:db8::1" if ipv6 else "198.18.0.1")
        self._ips = (str(first + n) for n in itertools.count())
        self._network = Network(Route(Link(self._random("network")), 0.0005, 100e6, noisy))
        self._clients = self._host(TUNER)
        vacant = Address(next(self._ips), 9090)
        tracker_host = self._host(TRACKER)
        settings = TrackerSettings(tracker_host.ip)
        self._tracker = Address(settings.host, settings.port)
        self.testbed = testbed = Testbed(observer, beat_prefix="")
        testbed.add(
            SimMachine(TRACKER, tracker_host, observer, lambda host: Tracker(host, settings).run())
        )
        artifact = Artifact("kernel.sim", b"simulated")
        self.site = Site(testbed, self._clients, self._tracker, vacant, artifact, self._add_machine)

    async def _add_machine(self, name: str, profile: Profile, kind: DeviceKind) -> DeviceMachine:
        host, flags = self._host(name, profile.compute_s), kind.flags
        settings = ServerSettings(profile.key, tracker=self._tracker, on_timeout=kind.policy)
        settings = structs.replace(
            settings,
            max_session_s=flags.max_session,
            grace_s=flags.grace or settings.grace_s,
            relaunch_s=flags.relaunch_delay or settings.relaunch_s,
            heartbeat_s=flags.heartbeat or settings.heartbeat_s,
            start_s=flags.start_timeout or settings.start_s,
        )
        parts = name, host, self._observer, settings
        if self.has_gateways:
            device: SimDevice = SimGatewayDevice(*parts, self._board(name, host, profile))
        else:
            device = SimDevice(*parts)
        self.testbed.add(device)
        for far, ip in (TRACKER, self._tracker.host), ("clients", self._clients.ip):
            link = self.testbed.join(name, far, self._random(f"{name} {far}"))
            route = Route(link, profile.latency_s, profile.bytes_per_s, self._noisy)
            self._network.join(host.ip, ip, route)
        return device

    def _board(self, name: str, gateway: SimHost, profile: Profile) -> SimBoard:
        host = self._host(f"{name} board", profile.compute_s)
        link = Link(self._random(f"{name} link"))
        route = Route(link, profile.latency_s, profile.bytes_per_s, self._noisy)
        self._network.join(host.ip, gateway.ip, route)
        return SimBoard(host, link, profile.boot_s or _LIFELIKE.boot_s)

    def _random(self, purpose: str) -> Random:
        """A stream for each purpose, so that a change in one does not shift all the others."""
        return Random(f"{self._seed} {purpose}")

    def _host(self, name: str, compute_s: float = 0) -> SimHost:
        report = partial(self._observer.log_event, name)
        process, ip = Process(self._table), next(self._ips)
        return SimHost(
            process, self._network, ip, BoardState(compute_s), self._random(name), report
        )
