"""The farm's side of a fault's Scene."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from random import Random
from typing import TypeVar

from harness.drivers.async_driver import AsyncDriver, Tracker
from harness.drivers.tvm.driver import TvmDriver
from harness.drivers.tvm.peers import OddPeers
from harness.errors import Unsupported, WrongUse
from harness.farm.resources import ResourceWatcher
from harness.history.description import Limits
from harness.history.events import Event, ResourceCount
from harness.history.recorder import Recorder
from harness.targets.fleet import Device

E = TypeVar("E", bound=Event)


@dataclass
class FarmScene:
    """Does for one fault what `harness.faults.scene` promises, and keeps its evidence."""

    limits: Limits
    random: Random
    _driver: AsyncDriver
    _resources: ResourceWatcher
    _recorder: Recorder
    _reboot: Callable[[Device], None]
    number: int
    _device: Device | None
    _hold: Callable[[], Awaitable[None]]
    evidence: str | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self._first_event = len(self._recorder.events)

    @property
    def device(self) -> Device:
        if not self._device:
            raise WrongUse("this fault needs a device: pass one to farm.inject or farm.during")
        return self._device

    @property
    def tracker(self) -> Tracker:
        return self._driver.tracker

    @property
    def peers(self) -> OddPeers:
        if not isinstance(self._driver, TvmDriver):
            raise Unsupported("its driver does not speak TVM's protocol")
        return self._driver.peers

    async def hold(self) -> None:
        await self._hold()

    def fired(self, proof: object, evidence: str) -> None:
        if proof:
            self.evidence = evidence

    def since_it_began(self, kind: type[E]) -> list[E]:
        events = self._recorder.events[self._first_event :]
        return [event for event in events if isinstance(event, kind)]

    async def next_event(self, kind: type[E], matches: Callable[[E], bool]) -> E:
        return await self._recorder.next(kind, matches)

    def reboot_device(self) -> None:
        self._reboot(self.device)

    async def expect_nothing_left(self, when: str) -> None:
        await self._resources.expect_at_most(self.device.name, ResourceCount(), when)
