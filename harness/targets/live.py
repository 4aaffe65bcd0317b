"""A farm that is already running, known only by its tracker."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple, NoReturn, TypeVar

import trio

from harness.errors import Unsupported
from harness.history.description import Capability, Description, Limits
from harness.history.flags import Flags
from harness.kernels.artifacts import Artifact
from harness.kernels.beats import fresh_prefix
from harness.targets.interface import Layout, Machine, Profile, TrackedTestbed
from harness.targets.observed_host import ObservedHost
from harness.targets.observer import Observer
from rpcstack.host import Host
from rpcstack.protocol.address import Address

T = TypeVar("T")


class LiveDevice(NamedTuple):
    """One device of a running farm, and how to tell it from the others under its key."""

    tracker: Address
    key: str
    address: Address
    others: frozenset[Address]
    artifact: Artifact
    beat_folder: str


def describe_farm(tracker: Address, key: str, limits: Limits) -> Description:
    capabilities: tuple[Capability, ...] = "sessions", "tracker", "tuner"
    return Description(f"{key} at {tracker}", limits, capabilities, policies=("unknown",))


class LiveTarget:
    """One device of a running farm. The harness can only send it kernels."""

    def __init__(self, device: LiveDevice, limits: Limits) -> None:
        self.description = describe_farm(device.tracker, device.key, limits)
        self._device = device

    def run(self, main: Callable[[], Awaitable[T]], seed: int) -> T:
        return trio.run(main)

    @asynccontextmanager
    async def open_testbed(
        self, observer: Observer, seed: int, layout: Layout
    ) -> AsyncIterator[TrackedTestbed]:
        yield _LiveTestbed(self._device, observer)


class _LiveTestbed:
    """A testbed with no machine of the harness's own."""

    def __init__(self, device: LiveDevice, observer: Observer) -> None:
        self.machines: dict[str, Machine] = {}
        self.host: Host = ObservedHost(observer)
        self.artifact = device.artifact
        self.tracker_address = device.tracker
        self.vacant_address = Address("127.0.0.1", 0)
        self._device = device
        self._beat_prefix = fresh_prefix(device.beat_folder)

    def may_use(self, address: Address) -> bool:
        """A restarted server may be on another port. That tells it only on a host of its own."""
        own, others = self._device.address, self._device.others
        is_alone = all(other.host != own.host for other in others)
        return address == own or (is_alone and address.host == own.host)

    def beat_path(self, job: int) -> str:
        return f"{self._beat_prefix}{job}"

    @property
    def tracker(self) -> NoReturn:
        raise Unsupported("the harness did not start this tracker, so it injects no faults there")

    async def add_machine(self, name: str, policy: str, profile: Profile, flags: Flags) -> NoReturn:
        raise Unsupported("a running farm cannot be given devices")
