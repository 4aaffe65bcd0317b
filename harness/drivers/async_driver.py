"""The seam between the farm and any system: all that the farm asks of a driver, from trio.

A system may implement it itself. For a Driver that blocks, `blocking/` does.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from harness.drivers.call import KernelCall, Measurement
from harness.drivers.errors import JobError
from harness.history.description import Description
from harness.history.events import JobEnded, ResourceCount
from harness.history.recorder import Recorder
from harness.kernels import Kernel
from harness.targets.fleet import Device, DeviceKind, Fleet
from harness.targets.machines import DeviceMachine, Profile
from harness.targets.testbed import Testbed
from harness.targets.waits import Waits
from rpcstack.protocol.address import Address

QueueFigures = tuple[int | None, int | None, int | None]  # Total, free and pending. None is any.


class Stage(NamedTuple):
    """What a driver shares with its farm."""

    target: Description
    recorder: Recorder
    fleet: Fleet
    waits: Waits
    seed: int
    probe: "Callable[[Session], Awaitable[JobEnded]]"  # Runs a good job that is judged, and closes.


class Session(ABC):
    """A device that is taken for a job. Whatever can fail raises JobError."""

    device: Device
    opened_at: float  # On trio's clock, and no later than the system started its own.
    limit_s: float | None
    server_pid: int | None
    match_key = ""
    counter: int | None = None
    queued_s: tuple[float, float] = 0, 0  # As in the event JobEnded.
    is_garbled = False  # An error turned up inside the last reply.

    @abstractmethod
    async def load(self, kernel: Kernel) -> None:
        """Get the device ready to run this kernel."""

    @abstractmethod
    async def run(self, call: KernelCall, deaf_s: float = 0) -> str:
        """Return the kernel's reply. A deaf caller reads it late."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def hang_up(self) -> None:
        """Close without a goodbye, as a caller that is killed does."""


class HeldSession(Session):
    """The session of a system with the capability "sessions", which takes many requests."""

    @abstractmethod
    async def idle(self) -> None:
        """Send nothing, until the server ends the session."""

    @abstractmethod
    async def upload(self, name: str, data: bytes) -> None: ...

    @abstractmethod
    async def remove(self, name: str) -> None:
        """Through the server, as a client does when it cleans up."""

    @abstractmethod
    async def peek(self, path: str) -> str:
        """The text of a file on a remote device, once a kernel has been loaded."""

    @abstractmethod
    async def place(self) -> str:
        """Within which the pids that `peek` shows have a meaning."""

    @abstractmethod
    async def erase(self, path: str) -> None: ...


class Grant(Protocol):
    """Permission to open one session."""

    @property
    def address(self) -> Address: ...

    @property
    def match_key(self) -> str: ...


class Tracker(Protocol):
    """What a scenario can ask of a system with the capability "tracker"."""

    async def take_grant(self, key: str) -> Grant: ...

    async def await_queue(
        self, key: str, expected: QueueFigures, within_s: float, for_s: float
    ) -> bool:
        """Record whether these figures come in time, and then last."""


class Candidate(NamedTuple):
    """One kernel of a batch, and its place there."""

    number: int
    kernel: Kernel


class Trial(Struct, frozen=True):
    """What became of one candidate."""

    index: int
    outcome: str
    value: Measurement | None
    error: str | None
    tries: int
    device: str | None  # The address of the one that gave this outcome.
    unconfirmed: bool = False  # It failed, but its device may be at fault.


class Batch(NamedTuple):
    """Candidates that must each be recorded once, in order, and what to call on the way."""

    key: str
    limit_s: float | None
    width: int  # How many may be out at once. This and the next two are for a "tuner".
    shape: Any
    journal: Path | None
    candidates: Iterator[Candidate]
    build: Callable[[Candidate], Awaitable[Candidate]]
    # It closes the session. The flag says that this run is only a reference.
    measure: Callable[[Session, Candidate, bool], Awaitable[Measurement]]
    record: Callable[[Trial], Awaitable[None]]


class Diagnosis(NamedTuple):
    """What is left of a device that does not serve, in the fields of the event ReturnAwaited."""

    complaint: str = ""
    is_listed: bool = False


class AsyncDriver(ABC):
    """Lays out one testbed, and hands jobs to its devices. The farm bounds its waits."""

    tracker: Tracker | None = None
    most_tries = 1  # Of one candidate.
    logs_servers = False  # Its programs tell the ledger of each server that they start.

    def __init__(self, stage: Stage, testbed: Testbed) -> None:
        self.testbed = testbed
        self._stage = stage
        self._target = stage.target

    async def start(self) -> None:
        """Boot what the devices share, if there is any such thing."""
        return

    def name_device(self, profile: Profile, number: int) -> str:
        return "service" if number == 1 else f"service-{number}"

    @abstractmethod
    async def add_machine(self, name: str, profile: Profile, kind: DeviceKind) -> DeviceMachine:
        """It is not booted yet."""

    @abstractmethod
    def limit_as_sent(self, limit_s: float) -> float | None:
        """The limit that the system gets when a scenario asks for this one."""

    @abstractmethod
    async def is_serving(self, device: Device) -> bool:
        """Look once whether it would be given jobs."""

    @abstractmethod
    async def is_idle(self, device: Device) -> bool:
        """Whether a device that serves has come to rest."""

    @abstractmethod
    async def diagnose(self, device: Device) -> Diagnosis: ...

    async def explain_silence(self, device: Device) -> str:
        """Why a new device, whose programs still run, has not come to serve."""
        complaint = (await self.diagnose(device)).complaint
        return f"{self._target.name} did not serve within limits.start_s: {complaint}"

    @abstractmethod
    async def open_session(
        self, key: str, limit_s: float | None, grant: Grant | None = None
    ) -> Session:
        """Wait for any device under this key. A grant that is void raises JobError."""

    def admit(self, device: Device, count: int) -> int:
        """With "calls": give it up to this many at once from now on. Return the number before."""
        return 1

    async def tune(self, batch: Batch) -> None:
        """With no tuner, each is sent once: a retry would hide a loss."""
        for candidate in batch.candidates:
            await batch.build(candidate)
            session = await self.open_session(batch.key, batch.limit_s)
            number, where = candidate.number, str(session.device.address)
            try:
                value = await batch.measure(session, candidate, False)
                trial = Trial(number, "ok", value, None, 1, where)
            except JobError as error:
                told = error.failure.outcome
                trial = Trial(
                    number, "set-aside" if told == "lost" else told, None, str(error), 1, where
                )
            await batch.record(trial)

    # For healing

    async def count_free(self, key: str) -> int | None:
        """How many jobs it takes to reach each device. None: one for each that is known."""
        return None

    async def inspect(self, key: str, returned: list[Device]) -> None:
        """Record what more the system's own checks need of the devices that serve again."""
        return

    async def settle(self, devices: list[Device]) -> None:
        """Wait until devices that have just been used hold what they do at rest."""
        return

    def shared_at_rest(self) -> dict[str, ResourceCount]:
        """What each machine that `start` booted may hold by now."""
        return {}
