"""All that the stack needs from a machine. Time is not here: it comes from trio's clock."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import NoReturn, Protocol

from rpcstack.events import AnyEvent
from rpcstack.host.board import BoardAccess, Location, OnOutput
from rpcstack.host.streams import CHUNK_BYTES, Connection, Listener, Stream
from rpcstack.protocol.address import Address
from rpcstack.protocol.endings import Exit

__all__ = [
    "CHUNK_BYTES",
    "CannotStart",
    "Connection",
    "Host",
    "Job",
    "Listener",
    "ServerProcess",
    "Stream",
]


class CannotStart(Exception):
    """A daemon cannot run as it was set up. The message is fit to show to its operator."""

    def __init__(self, message: str, *, may_pass: bool = False) -> None:
        super().__init__(message)
        self.may_pass = may_pass  # As when the network is not up yet.


class ServerProcess(Protocol):
    """A server, as its launcher sees it."""

    @property
    def pid(self) -> int: ...

    @property
    def link(self) -> Stream: ...

    async def wait(self) -> Exit:
        """Return once it has ended, and all that it started and all its work folders are gone.

        ChildProcessError means that this host has lost its means of starting servers.
        """

    def kill(self) -> None: ...


class Job(Protocol):
    """The runtime's side of one session, in a worker process or on a thread of the server."""

    async def start(self, connection: Connection, folder: Path) -> None:
        """Hand over the connection. The job answers its packets until the client leaves."""

    async def wait(self) -> Exit | None:
        """Return once it and all that it started have ended; None if it ended in good order."""

    def kill(self) -> None:
        """Kill the worker. Nothing can kill a thread, so there this raises RuntimeError."""

    def waited_s(self) -> float:
        """How long the job has spent waiting on its connection."""

    def reclaim(self) -> bool:
        """Take the connection back. False means that a reply was cut off halfway."""

    def hang_up(self) -> None:
        """End the connection, although the job may still hold it."""


class Host(Protocol):
    """All that the stack needs from a machine, real or simulated."""

    async def listen(self, address: Address) -> Listener: ...

    async def connect(self, address: Address) -> Connection: ...

    def secret(self) -> str:
        """Letters and digits that nobody can guess."""

    def log(self, event: AnyEvent, device: str | None = None) -> None:
        """A gateway says which of its devices the event is about."""

    def work_folder(self) -> AbstractAsyncContextManager[Path]:
        """An empty folder, removed when the block ends."""

    async def start_server(self) -> ServerProcess:
        """Start a process that runs `rpcstack.server.serving.serve` on the other end of a link."""

    async def prepare_job(self, isolated: bool) -> Job:
        """Get ready for the next session: in a worker process if isolated, else on a thread."""

    def access_board(self, location: Location, on_output: OnOutput) -> BoardAccess:
        """For a gateway. `on_output` gets each line that a command prints there."""

    async def exit(self, code: int, *, run_hooks: bool) -> NoReturn:
        """End this process."""
