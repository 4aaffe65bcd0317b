"""A device as a gateway sees it: a place to run commands, with ports that can be forwarded."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Literal, NamedTuple, Protocol

from rpcstack.host.streams import Listener
from rpcstack.protocol.address import Address
from rpcstack.protocol.endings import Exit

OnOutput = Callable[[str], None]
# What a command is run for. Its processes carry that in their mark, and pass it to their children.
Role = Literal["server", "hook", "reboot"]
_NOT_RUNNABLE = {126: "is not executable", 127: "was not found, or a program that it needs"}


class BoardError(OSError):
    """A device cannot serve. The message is fit to show to its operator."""


class Unreachable(BoardError):
    """A device does not answer. It may be rebooting."""


class BadSetUp(BoardError):
    """Something that no reboot will mend, such as a missing program or a refused login."""


class Location(NamedTuple):
    """Where a device is, and how commands are run on it."""

    name: str
    ssh: str | None
    adb: str | None  # With neither, it is this machine.
    temp_dir: str | None  # There. None: the usual one.
    environment: dict[str, str]  # Added for each command there.
    folder: str  # Here, where a program with a relative path is found.


class BoardProcess(NamedTuple):
    """One process, within one boot of a device."""

    pid: int
    born: int  # Tells it from a later process with the same pid.


class ProcessFacts(NamedTuple):
    """What else is known of a process. It may change."""

    parent: int
    name: str
    is_shell: bool = False


Processes = dict[BoardProcess, ProcessFacts]


class Reboot(NamedTuple):
    """A reboot or a power cycle that a gateway ordered."""

    at: float  # On trio's clock.
    has_helped: bool = False  # The device went on to run a job to its end.


class Outcome(NamedTuple):
    """How a command ended."""

    status: int
    last_words: str = ""

    def as_error(self, what: str) -> BoardError:
        ending = _NOT_RUNNABLE.get(self.status, Exit(self.status))
        kind = BadSetUp if self.status in _NOT_RUNNABLE else BoardError
        return kind(f"{what} {ending}" + (f": {self.last_words}" if self.last_words else ""))


class Board(Protocol):
    """One connection to a device. No call has a deadline of its own.

    When the connection ends, however that comes about, a device that can tell kills the
    connection's servers and hooks, and removes its work folder.
    """

    boot: str  # Changes when the device reboots.
    work_dir: str
    ports: range  # On which a server may listen there.

    async def ping(self) -> None: ...

    async def make_work_dir(self) -> None:
        """Unless it is there already. Also remove those of earlier connections."""

    async def keep_present_files(self) -> None: ...

    async def empty_work_dir(self) -> None:
        """Of all but the files that are kept."""

    async def is_cut_short(self, name: str, size: int) -> bool:
        """Whether there are files of that name, and each is smaller.

        A relative name may begin in any folder below the work folder.
        """

    async def run(self, command: Sequence[str], role: Role) -> Outcome:
        """In the work folder, if there is one. Cancelling this leaves the command running."""

    async def run_at_the_end(self, command: Sequence[str]) -> None: ...

    async def processes(
        self, role: Role | None, watched: Collection[BoardProcess] = ()
    ) -> Processes:
        """The living with that role's mark. The server also has those that have cleared theirs.

        None stands for every role of earlier connections. A mark cannot be read once a process has
        begun to exit, so the watched, and a role's children, are listed without one too.
        """

    async def kill(self, processes: Collection[BoardProcess]) -> None:
        """Those of them that showed a mark when they were last listed.

        If one was born during that look, also all of the device's that have been born since.
        """

    async def listen(self, port: int | None) -> tuple[Listener, Address]:
        """Take connections that programs there make to an address of their own, and give that."""

    async def forward(self, port: int) -> Address:
        """An address here that leads to this port of the device's loopback."""


class BoardAccess(Protocol):
    """The way to one device. From its first connection until it is closed, nobody else gets it."""

    def connect(self) -> AbstractAsyncContextManager[Board]:
        """If the connection is lost, the block is cancelled and Unreachable is raised."""

    async def run_here(self, command: Sequence[str]) -> Outcome:
        """On this machine, as for a power switch. Cancelling this kills the command."""

    def recall_reboots(self) -> list[Reboot]:
        """As any earlier gateway of this machine last remembered them."""

    def remember_reboots(self, reboots: list[Reboot]) -> None: ...

    def close(self) -> None: ...
