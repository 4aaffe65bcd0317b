"""What the engine can do to a machine, real or simulated."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct

from harness.errors import Unsupported
from harness.history.events import ResourceCount, Usage
from harness.kernels.beats import Sighting
from harness.targets.link import Link
from rpcstack.protocol.address import Address

_Positive = Annotated[float, Meta(gt=0)]


class Profile(Struct, frozen=True, forbid_unknown_fields=True):
    """A device's character. Only a simulated one can take on all of it."""

    model: str = "board"
    key: str = "board"
    compute_s: _Positive = 2.0  # For one candidate.
    boot_s: _Positive | None = None  # None: the target's.
    latency_s: _Positive = 0.002
    bytes_per_s: _Positive = 10e6
    faults_per_hour: _Positive = 6.0  # In a soak.


class Machine(ABC):
    """Processes that start and end together. Verbs that return a count say how many they hit."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.links: dict[str, Link] = {}  # By the name of their far end.

    def link_to(self, name: str) -> Link:
        if name not in self.links:
            raise Unsupported(
                f"{self.name} has no link to the {name} that can be impaired; call "
                "farm.needs('links') before anything is started"
            )
        return self.links[name]

    @property
    @abstractmethod
    def top_pid(self) -> int | None:
        """Of the process that booting started, while it lives."""

    @abstractmethod
    async def boot(self) -> None:
        """Start its top process, unless that is running already."""

    @abstractmethod
    async def halt(self) -> int:
        """End every process at once, and wipe the temporary files."""

    @abstractmethod
    def freeze(self) -> int: ...

    @abstractmethod
    def thaw(self) -> None: ...

    @abstractmethod
    def count_resources(self) -> ResourceCount: ...

    @abstractmethod
    def usage(self, pid: int) -> Usage | None: ...


class DeviceMachine(Machine):
    """The machine that is given jobs."""

    first_address: Address  # Where its server tries to listen first.
    programs: Sequence[Machine] = ()  # That its target file starts beside it.

    @property
    def to_tracker(self) -> Link:
        return self.link_to("tracker")

    @property
    def to_clients(self) -> Link:
        return self.link_to("clients")

    @abstractmethod
    def owns(self, address: Address) -> bool: ...

    @abstractmethod
    def server_pid(self) -> int | None:
        """Of the topmost process that holds the listening port."""

    @abstractmethod
    def signal(self, pid: int, number: int) -> bool:
        """Signal a process, if it is one of this machine's."""

    @abstractmethod
    def limit_files(self, max_bytes: int | None) -> int:
        """Make larger writes fail, as on a full disk."""

    @abstractmethod
    async def sight(self, job: int) -> Sighting: ...
