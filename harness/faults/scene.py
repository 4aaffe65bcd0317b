"""What a fault may use."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from random import Random
from typing import TypeVar

from harness.drivers.async_driver import AsyncDriver
from harness.errors import WrongUse
from harness.history.description import Limits
from harness.history.events import Event
from harness.history.recorder import Recorder
from harness.targets.fleet import Device

E = TypeVar("E", bound=Event)


@dataclass
class Scene:
    """Where one fault strikes, and how it reports that it did."""

    number: int  # No other fault of the scenario has it.
    aimed_at: Device | None
    hold: Callable[[], Awaitable[None]]  # Await it once the harm is done, until it is time to heal.
    limits: Limits
    random: Random
    driver: AsyncDriver
    recorder: Recorder
    reboot: Callable[[Device], None]  # As a fault of its own, in the background.
    # Waits until a device holds no process or file. The text says when that was due.
    expect_nothing_left: Callable[[Device, str], Awaitable[None]]
    evidence: str | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self._first_event = len(self.recorder.events)

    @property
    def device(self) -> Device:
        if not self.aimed_at:
            raise WrongUse("this fault needs a device: pass one to farm.inject or farm.during")
        return self.aimed_at

    def fired(self, proof: object, evidence: str) -> None:
        """Without a true proof, the scenario is inconclusive."""
        if proof:
            self.evidence = evidence

    def record(self, kind: type[Event], *facts: object) -> None:
        """Add what the fault has seen to the history, for a check to judge."""
        self.recorder.add(kind(self.recorder.now(), *facts))

    def since_it_began(self, kind: type[E]) -> list[E]:
        events = self.recorder.events[self._first_event :]
        return [event for event in events if isinstance(event, kind)]
