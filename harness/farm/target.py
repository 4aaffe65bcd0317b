"""What a system gives the engine. The defaults suit any system that only takes jobs."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from random import Random
from typing import Any, NamedTuple, TypeVar

import trio
from msgspec import structs

from harness.checks import STANDARD
from harness.checks.check import Check
from harness.drivers.async_driver import AsyncDriver, Stage
from harness.errors import Unsupported, WrongUse
from harness.faults import ANY_SYSTEMS, Fault
from harness.history import History
from harness.history.description import Description
from harness.history.ledger import Ledger
from harness.history.recorder import Recorder
from harness.results.timeline import Timeline, chart
from harness.targets.fleet import Device, DeviceKind

T = TypeVar("T")
MomentWaiter = Callable[[Recorder, Device, Random], Awaitable[None]]


class Layout(NamedTuple):
    """The arguments of `farm.start`, which only some systems take, and what it needs."""

    ipv6: bool = False
    route: str | None = None
    tracker_flags: Any = None
    has_links: bool = False  # The scenario has said that it needs them.


class Target(ABC):
    """One system, and the way to start it afresh for each scenario."""

    description: Description
    checks: Sequence[Check] = STANDARD
    faults: Sequence[type[Fault]] = ANY_SYSTEMS  # That explorations and soaks draw from.
    moments: Mapping[str, MomentWaiter] = {}  # Of its own, at which a plan may strike.
    wedge: Fault | None = None  # What a kernel that `wedges` does to its device.
    setup_advice = "check its target file"  # For when not even a good job runs.

    @abstractmethod
    def open(self, stage: Stage, layout: Layout) -> AbstractAsyncContextManager[AsyncDriver]:
        """Nothing is booted yet, and nothing is left when the block ends."""

    def run(self, main: Callable[[], Awaitable[T]], seed: int) -> T:
        """Run trio, on this target's clock."""
        return trio.run(main)

    def describe(self, layout: Layout) -> Description:
        """As it is when it is laid out so. Raises Unsupported if it cannot be."""
        if layout.ipv6 or layout.tracker_flags or layout.route not in (None, "tracker"):
            raise Unsupported(f"{self.description.name} can be started in only one way")
        return self.description

    def require_only(self, guarantees: Sequence[str]) -> None:
        """In place of its own choice, if any are given."""
        target = self.description
        if lacking := set(guarantees).difference(target.guarantees):
            raise WrongUse(f"{target.name} has no guarantee {min(lacking)} to require")
        self.description = structs.replace(target, required=tuple(guarantees) or target.required)

    def choose_kind(self, policy: str | type | None, flags: Any) -> DeviceKind:
        """From the arguments of `farm.add_device`. Raises Unsupported."""
        if flags or policy not in (None, *self.description.policies):
            raise Unsupported(f"{self.description.name} takes no flags, and no policy")
        return DeviceKind(self.description.policies[0], isolated=True)

    def chart(self, history: History, ledger: Ledger) -> Timeline:
        return chart(history, ledger)
