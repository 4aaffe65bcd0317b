"""A session from the server's side, and the steps out of which a policy ends it."""

from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import NoReturn

import trio

from rpcstack.host import Connection, Host, Job
from rpcstack.protocol import endings, packets

# How long a client may go on sending requests to a session that has ended.
_LINGER_S = 30.0


class NewServingLoop(Exception):
    """Raised by a policy to make the server listen and register afresh."""


@dataclass
class Session:
    """A session that must end, and the steps that a policy can take to end it."""

    _host: Host
    _job: Job
    _connection: Connection
    _grace_s: float
    _farewells: trio.Nursery
    # Withdraws this server from the tracker until it next starts a serving loop.
    leave_tracker: Callable[[], Awaitable[None]]
    # Removes the work folder.
    clean_up: Callable[[], Awaitable[None]]
    # What the client is to be told. None if it has left.
    ending: endings.Ending | None
    _client_gone: trio.Event | None = field(default=None, init=False)

    async def kill_job(self) -> None:
        """Kill the worker and all that it started. Only an isolated policy can."""
        self._job.kill()
        with trio.move_on_after(self._grace_s / 4):
            await self._job.wait()
            return
        # It is stuck in a driver. Its client must not wait for that, nor for us once we are killed.
        await self.tell_client()
        await self._let_client_leave()
        self._job.hang_up()
        await self._job.wait()

    async def tell_client(self) -> None:
        """Take the connection from the job, and answer with the reason. Only once."""
        if self._client_gone is not None:
            return
        self._client_gone = trio.Event()
        # In the middle of a reply, an error would be read as data.
        if self._job.reclaim() and self.ending:
            error = packets.encode(packets.Raised(endings.describe(self.ending)))
            with suppress(OSError), trio.move_on_after(self._grace_s / 4):
                await self._connection.send(error)
                self._farewells.start_soon(self._repeat, error, self._client_gone)
                return
        self._job.hang_up()
        self._connection.close()
        self._client_gone.set()

    async def exit(self, code: int = 0) -> NoReturn:
        """Exit at once, through the process's exit hooks."""
        await self._host.exit(code, run_hooks=True)

    async def end_process(self) -> NoReturn:
        """End the process without hooks, once a client that was told has had a moment to leave."""
        await self._let_client_leave()
        await self._host.exit(0, run_hooks=False)

    def restart_serving_loop(self) -> NoReturn:
        """Listen and register afresh in this process. It does nothing about the job."""
        raise NewServingLoop

    async def _let_client_leave(self) -> None:
        if self._client_gone is not None:
            with trio.move_on_after(self._grace_s / 4):
                await self._client_gone.wait()

    async def _repeat(self, error: bytes, client_gone: trio.Event) -> None:
        await repeat_error(self._connection, error)
        client_gone.set()


async def repeat_error(connection: Connection, error: bytes) -> None:
    """Give every further request the same answer, so that no clean-up call hides it."""
    with closing(connection), suppress(OSError), trio.move_on_after(_LINGER_S):
        while await connection.receive():
            await connection.send(error)


def describe_failure(ending: endings.Ending | None) -> str:
    if ending is None:
        return "the client left while its job ran"
    return f"the worker {ending}" if isinstance(ending, endings.Exit) else str(ending)
