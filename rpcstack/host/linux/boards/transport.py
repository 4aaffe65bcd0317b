"""What it takes to reach a device: a command line that runs there, and forwarded ports."""

import os
import signal
import socket
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

import trio

from rpcstack.host.board import BadSetUp, Outcome

LOOPBACK = "127.0.0.1"
STOCK_PORTS = range(9090, 9199)
USUAL_TEMP_DIR = '"${TMPDIR:-/tmp}"'


class Transport(Protocol):
    """One connection's way to a device."""

    is_local: bool
    ports: range  # On which a server may listen there.
    temp_dirs: str  # Shell words. The first folder that exists is used.

    async def command_line(self, command: str) -> list[str]:
        """What to run here so that this runs there, with our input and output. Call it first."""

    async def forward(self, port: int) -> int:
        """Return a port here that leads to that one there."""

    async def reverse(self, port: int, far_port: int | None) -> int:
        """Return a port there that leads to this one here."""

    def explain(self, last_words: str) -> OSError:
        """Why the command line has ended."""

    async def close(self) -> None: ...


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


async def start(command: Sequence[str], folder: str, stdin: int) -> trio.Process:
    """In a session of its own, where neither Ctrl-C nor a kernel's `kill 0` reaches others."""
    try:
        return await trio.lowlevel.open_process(
            list(command),
            cwd=folder,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except (FileNotFoundError, PermissionError) as error:
        raise BadSetUp(f"cannot run {error.filename} on this machine: {error.strerror}") from None


async def run(command: Sequence[str], folder: str = ".") -> Outcome:
    """Run a short command here. Its last words are all that it printed."""
    process = await start(command, folder, subprocess.DEVNULL)
    assert process.stdout
    output = b""

    async def read(stream: trio.abc.ReceiveStream) -> None:
        nonlocal output
        async for data in stream:
            output = (output + data)[-(1 << 16) :]

    try:
        async with process.stdout, trio.open_nursery() as nursery:
            nursery.start_soon(read, process.stdout)
            status = await process.wait()
            nursery.cancel_scope.relative_deadline = 0.5  # A daemon may have kept its output.
    finally:
        if process.poll() is None:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
    return Outcome(status, output.decode(errors="replace").strip())
