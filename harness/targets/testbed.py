"""The named machines of one scenario, and the links between them. A system lays out its own."""

from random import Random
from typing import TypeVar

from harness.targets.link import Link
from harness.targets.machines import Machine
from harness.targets.observer import Observer

M = TypeVar("M", bound=Machine)


class Testbed:
    """Holds a scenario's machines, whether they are real or simulated."""

    def __init__(self, observer: Observer, beat_prefix: str) -> None:
        self.observer = observer
        self.machines: dict[str, Machine] = {}
        self._beat_prefix = beat_prefix

    def add(self, machine: M) -> M:
        self.machines[machine.name] = machine
        return machine

    def join(self, near: str, far: str, random: Random) -> Link:
        """A new link, which faults reach through the near machine."""
        link = self.machines[near].links[far] = Link(random)
        return link

    def beat_path(self, job: int) -> str:
        return f"{self._beat_prefix}{job}"
