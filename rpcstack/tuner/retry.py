"""One candidate's tries, and the verdict that they add up to."""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar, cast

from msgspec import Struct

from rpcstack.client import RpcError, Session
from rpcstack.protocol.address import Address

Value = TypeVar("Value")
Outcome = Literal["ok", "timeout", "exit", "crash", "error", "build-failed", "set-aside"]


class Trial(Struct, Generic[Value], frozen=True):
    """What became of one candidate."""

    index: int
    outcome: Outcome
    value: Value | None = None
    error: str | None = None
    tries: int = 0
    device: str | None = None  # The address of the one that gave this outcome.
    unconfirmed: bool = False  # It failed, but the farm or this machine may be at fault.


class RetryPolicy(Struct, frozen=True):
    """How many failures on healthy devices end a trial."""

    # Failures before a candidate is blamed. One proves little: the out-of-memory killer, a driver
    # or a stalled link looks just like a bad kernel.
    strikes: int = 2
    # Lost devices before a candidate is set aside, unblamed, so that it stops felling the farm.
    losses: int = 4


@dataclass(eq=False)
class Failure:
    """A failed try. It is in doubt until its device has been asked to measure a reference."""

    address: Address
    error: RpcError
    at: float
    standing: Literal["in doubt", "counted", "void"] = "in doubt"


@dataclass(eq=False)
class Batch:
    """Candidates whose results somebody awaits together."""

    is_full: bool = False  # No more will join it until some of these have finished.


@dataclass(eq=False)
class Candidate:
    """A built candidate, on its way to a Trial."""

    index: int
    measure: Callable[[Session], Awaitable[Any]]
    batch: Batch
    policy: RetryPolicy
    tries: int = 0
    failures: list[Failure] = field(default_factory=list)
    setback: tuple[str, str] | None = None  # Why its last try came to nothing, and where.
    not_before: float = -math.inf
    is_repeatable: bool = True  # Until it fails as a reference on a device that works.
    trial: Trial[Any] | None = None

    def strikes_on(self, address: Address) -> int:
        strikes, _ = self._split("in doubt", "counted")
        return sum(strike.address == address for strike in strikes)

    def failures_on(self, address: Address) -> int:
        return sum(failure.address == address for failure in self.failures)

    @property
    def needs_another_try(self) -> bool:
        return not (self._ending("in doubt", "counted") or self._is_hopeless)

    def verdict(self) -> Trial[Any] | None:
        """Its Trial, if its failures settle one."""
        if ending := self._ending("counted"):
            return self._trial(*ending, unconfirmed=False)
        if self._is_hopeless and all(one.standing != "in doubt" for one in self.failures):
            return self._trial("set-aside", self.failures[-1], unconfirmed=True)
        return None

    def presumed_verdict(self) -> Trial[Any]:
        """What its failures would mean if every device were healthy."""
        ending = self._ending("in doubt", "counted") or ("set-aside", self.failures[-1])
        return self._trial(*ending, unconfirmed=True)

    @property
    def _is_hopeless(self) -> bool:
        """A candidate that makes each device sick leaves none to vouch for its failure."""
        return len(self.failures) >= self.policy.strikes + self.policy.losses

    def _split(self, *standings: str) -> tuple[list[Failure], list[Failure]]:
        """Its strikes and its losses."""
        failures = [failure for failure in self.failures if failure.standing in standings]
        strikes = [failure for failure in failures if failure.error.implicates_candidate]
        return strikes, [failure for failure in failures if failure not in strikes]

    def _ending(self, *standings: str) -> tuple[Outcome, Failure] | None:
        strikes, losses = self._split(*standings)
        if strikes and len(strikes) >= self.policy.strikes:
            return cast(Outcome, strikes[-1].error.failure), strikes[-1]
        if losses and len(losses) >= self.policy.losses:
            return "set-aside", losses[-1]
        return None

    def _trial(self, outcome: Outcome, failure: Failure, unconfirmed: bool) -> Trial[Any]:
        error, device = str(failure.error), str(failure.address)
        return Trial(self.index, outcome, None, error, self.tries, device, unconfirmed)
