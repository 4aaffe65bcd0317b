"""Connecting to a real device, and keeping other gateways of this machine away from it."""

import hashlib
import os
import secrets
import socket
import subprocess
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

import trio

from rpcstack.folders import make_private
from rpcstack.host.board import BadSetUp, Board, Location, OnOutput, Outcome, Reboot
from rpcstack.host.linux.boards import transport
from rpcstack.host.linux.boards.adb import Adb
from rpcstack.host.linux.boards.board import ShellBoard
from rpcstack.host.linux.boards.local import Local
from rpcstack.host.linux.boards.reboot_file import RebootFile
from rpcstack.host.linux.boards.shell import Shell
from rpcstack.host.linux.boards.ssh import Ssh
from rpcstack.tasks import background

_PARTING_S = 3
_STOP_S = 10  # As in functions.sh.
_LAST_WORDS_S = 0.2


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


class ShellAccess:
    """Makes each connection to one device."""

    def __init__(self, location: Location, on_output: OnOutput) -> None:
        self._location = location
        self._on_output = on_output
        far_away = location.ssh or location.adb
        here = os.geteuid(), tempfile.gettempdir()
        # The same in every run of a gateway, so that one finds what another has left.
        self._device = _digest(location.name, None if far_away else here)
        self._tag = int(self._device, 16) % 2**30 | 2**30 | 1  # Never round, and fit for 32 bits.
        self._name = f"rpcstack-{_digest(location.name, far_away or here)}"
        self._private = Path(tempfile.gettempdir(), f"{self._name}-{os.geteuid()}")
        self._reboots = RebootFile(_digest(location.name, far_away or location.folder))
        self._claim: socket.socket | None = None

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Board]:
        self._claim = self._claim or self._make_claim()
        connection = secrets.token_hex(4)
        async with AsyncExitStack() as stack:
            route = self._choose_transport()
            stack.push_async_callback(_close, route)
            mark = f"RPCSTACK_MARK={self._device}-{connection}-shell"
            command = await route.command_line(f"env {mark} sh")
            process = await transport.start(command, self._location.folder, subprocess.PIPE)
            shell = Shell(process, connection, self._on_output)
            patience_s = 0
            board = ShellBoard(shell, route)
            try:
                async with background(shell.read, partial(_notice_end, process, shell, route)):
                    functions = Path(__file__).with_name("functions.sh").read_text()
                    names = f"device={self._device} connection={connection} tag={self._tag}"
                    await shell.send(f"{names}\n{functions}")
                    await board.greet(self._location)
                    patience_s = _PARTING_S
                    yield board
            finally:
                await _end(process, patience_s + _STOP_S * board.has_stop)

    async def run_here(self, command: Sequence[str]) -> Outcome:
        status, output = await transport.run(command, self._location.folder)
        return Outcome(status, "; ".join(output.splitlines()[-3:]))

    def recall_reboots(self) -> list[Reboot]:
        return self._reboots.read()

    def remember_reboots(self, reboots: list[Reboot]) -> None:
        self._reboots.write(reboots)

    def close(self) -> None:
        if self._claim:
            with suppress(OSError):  # Notes of forwards that could not be removed must stay.
                (self._private / "control").unlink(missing_ok=True)
                self._private.rmdir()
            self._claim.close()

    def _make_claim(self) -> socket.socket:
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0{self._name}")  # Linux frees such a name however its holder ends.
        except OSError:
            claim.close()
            raise BadSetUp("another gateway on this machine has this device") from None
        return claim

    def _choose_transport(self) -> transport.Transport:
        location = self._location
        if location.ssh or location.adb:
            make_private(self._private)
        if location.ssh:
            return Ssh(location.ssh, self._private)
        return Adb(location.adb, self._private) if location.adb else Local()


async def _notice_end(process: trio.Process, shell: Shell, route: transport.Transport) -> NoReturn:
    await process.wait()
    await trio.sleep(_LAST_WORDS_S)
    raise route.explain(shell.last_words())


async def _end(process: trio.Process, patience_s: float) -> None:
    """The end of its input tells the shell to clean up."""
    assert process.stdin
    assert process.stdout
    with trio.CancelScope(shield=True):
        await process.stdin.aclose()
        with trio.move_on_after(patience_s):
            await process.wait()
        process.kill()
        await process.stdout.aclose()
        await process.wait()


async def _close(route: transport.Transport) -> None:
    with trio.move_on_after(_PARTING_S, shield=True):
        await route.close()
