"""A farm that is already running, known only by its tracker."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from harness.farm.target import Layout
from harness.history.description import Description, Limits
from harness.kernels.beats import fresh_prefix
from harness.targets.testbed import Testbed
from harness.tvm.artifacts import Artifact
from harness.tvm.description import describe
from harness.tvm.observer import FarmObserver, ObservedHost
from harness.tvm.site import Site
from harness.tvm.target import FarmTarget
from rpcstack.protocol.address import Address


class LiveDevice(NamedTuple):
    """One device of a running farm, and how to tell it from the others under its key."""

    tracker: Address
    key: str
    address: Address
    others: frozenset[Address]
    artifact: Artifact
    beat_folder: str

    def is_at(self, address: Address) -> bool:
        """A restarted server may be on another port. That tells it only on a host of its own."""
        is_alone = all(other.host != self.address.host for other in self.others)
        return address == self.address or (is_alone and address.host == self.address.host)


def describe_farm(tracker: Address, key: str, limits: Limits) -> Description:
    name = f"{key} at {tracker}"
    return describe(name, limits, ("sessions", "tracker", "tuner"), policies=("unknown",))


class LiveTarget(FarmTarget):
    """One device of a running farm. The harness can only send it kernels."""

    def __init__(self, device: LiveDevice, limits: Limits) -> None:
        self.description = describe_farm(device.tracker, device.key, limits)
        self._device = device

    @asynccontextmanager
    async def open_site(
        self, observer: FarmObserver, seed: int, layout: Layout
    ) -> AsyncIterator[Site]:
        device, vacant = self._device, Address("127.0.0.1", 0)
        testbed, host = Testbed(observer, fresh_prefix(device.beat_folder)), ObservedHost(observer)
        yield Site(testbed, host, device.tracker, vacant, device.artifact, may_use=device.is_at)
