"""The real machine."""

import atexit
import ctypes
import logging
import os
import secrets
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NoReturn

import trio

from rpcstack.events import AnyEvent, LeftBehind
from rpcstack.folders import make_private, remove_tree
from rpcstack.host import Connection, Job, Listener, ServerProcess
from rpcstack.host.board import BoardAccess, Location, OnOutput
from rpcstack.host.linux import sockets
from rpcstack.host.linux.boards.access import ShellAccess
from rpcstack.host.linux.forkserver import ForkServer
from rpcstack.host.linux.jobs import Jobs
from rpcstack.protocol.address import Address

logger = logging.getLogger("rpcstack")


class LinuxHost:
    """The Host for this machine.

    Clients and trackers need only `LinuxHost()`. A launcher adds servers, and a server jobs.
    """

    def __init__(
        self,
        servers: ForkServer | None = None,
        jobs: Jobs | None = None,
        temporary: Path | None = None,
    ) -> None:
        self._temporary = temporary
        self._servers = servers
        self._jobs = jobs

    async def listen(self, address: Address) -> Listener:
        return await sockets.listen(address)

    async def connect(self, address: Address) -> Connection:
        return await sockets.connect(address)

    def secret(self) -> str:
        return secrets.token_hex(16)

    def log(self, event: AnyEvent, device: str | None = None) -> None:
        level = logging.WARNING if event.is_trouble else logging.INFO
        if logger.isEnabledFor(level):
            logger.log(level, event.for_a_log(), extra={"event": event, "device": device})

    @asynccontextmanager
    async def work_folder(self) -> AsyncIterator[Path]:
        # The job's temporary files lie beside its work folder, and go with it.
        if self._temporary:
            make_private(self._temporary)
        session = Path(tempfile.mkdtemp(prefix="session-", dir=self._temporary)).resolve()
        try:
            (folder := session / "work").mkdir(0o700)
            yield folder
        finally:
            with trio.CancelScope(shield=True):
                if not await trio.to_thread.run_sync(remove_tree, session):
                    self.log(LeftBehind(str(session)))

    async def start_server(self) -> ServerProcess:
        assert self._servers, "this host was not set up for a launcher"
        return await self._servers.next_child()

    async def prepare_job(self, isolated: bool) -> Job:
        assert self._jobs, "this host was not set up for a server"
        return await self._jobs.prepare(isolated, self._temporary)

    def access_board(self, location: Location, on_output: OnOutput) -> BoardAccess:
        return ShellAccess(location, on_output)

    async def exit(self, code: int, *, run_hooks: bool) -> NoReturn:
        if run_hooks:
            # sys.exit would unwind our tasks first, and then wait for the job's threads.
            atexit._run_exitfuncs()
        # A thread that is stuck in a driver would keep the process, and its sockets, open.
        if self._jobs and self._jobs.latest:
            self._jobs.latest.hang_up()
        if run_hooks:
            ctypes.CDLL(None).exit(code)
        os._exit(code)
