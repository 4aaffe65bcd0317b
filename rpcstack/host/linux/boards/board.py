"""A Board that is a real device's shell."""

import re
import shlex
from collections.abc import Collection, Sequence

from rpcstack.host.board import (
    BadSetUp,
    BoardError,
    BoardProcess,
    Location,
    Outcome,
    Processes,
    ProcessFacts,
    Role,
)
from rpcstack.host.linux import sockets
from rpcstack.host.linux.boards.shell import Shell
from rpcstack.host.linux.boards.transport import LOOPBACK, Transport
from rpcstack.host.streams import Listener
from rpcstack.protocol.address import Address


class ShellBoard:
    """Turns each thing that a gateway asks into a call of functions.sh, or a forward."""

    boot: str
    work_dir: str
    has_stop = False

    def __init__(self, shell: Shell, transport: Transport) -> None:
        self.ports = transport.ports
        self._shell = shell
        self._transport = transport
        self._forwards: dict[int, int] = {}
        self._marked: set[BoardProcess] = set()
        self._newborn: set[BoardProcess] = set()  # Since the last look began.

    async def greet(self, location: Location) -> None:
        if variables := [f"{name}={value}" for name, value in location.environment.items()]:
            await self._shell.send(f"set_environment() {{ export {shlex.join(variables)}; }}")
        temp_dir = location.temp_dir
        choices = shlex.quote(temp_dir) if temp_dir else self._transport.temp_dirs
        outcome, told = await self._shell.call("greet", script=choices)
        if outcome.status == 2:
            raise BadSetUp("its temporary folder has a backslash in its name; set temp_dir")
        if outcome.status or len(told) != 2:
            raise BadSetUp(
                "its shell cannot find itself with grep in /proc/PID/environ, so no job could be "
                f"found there either: {outcome.last_words or 'is it Linux, with /proc mounted?'}"
            )
        self.boot, self.work_dir = told

    async def ping(self) -> None:
        await self._shell.call("ping")

    async def make_work_dir(self) -> None:
        await self._must("make_work_dir", "cannot make a work folder")

    async def keep_present_files(self) -> None:
        await self._shell.call("keep_present_files")

    async def empty_work_dir(self) -> None:
        await self._must("empty_work_dir", "cannot empty the work folder")

    async def is_cut_short(self, name: str, size: int) -> bool:
        if "\0" in name:  # No shell can be sent one.
            return False
        top = name if name.startswith("/") else self.work_dir
        pattern = re.sub(r"[*?[\\]", r"\\\g<0>", name.rpartition("/")[2])
        return not (await self._shell.call("is_cut_short", top, pattern, size)).outcome.status

    async def run(self, command: Sequence[str], role: Role) -> Outcome:
        outcome = (await self._shell.call("run", role, *command)).outcome
        # A shell reports a signal as 128 more than its number, and mksh as 256 more.
        is_signal = outcome.status > 128 and outcome.status % 128 < 65
        return outcome._replace(status=-(outcome.status % 128)) if is_signal else outcome

    async def run_at_the_end(self, command: Sequence[str]) -> None:
        self.has_stop = True
        stop = shlex.join(command)
        await self._shell.send(f"has_stop=yes; exec_stop() {{ exec_marked hook {stop}; }}")

    async def processes(
        self, role: Role | None, watched: Collection[BoardProcess] = ()
    ) -> Processes:
        answer = await self._shell.call("processes", role or "", *(one.pid for one in watched))
        found, self._marked, self._newborn = {}, set(), set()
        for line in answer.told:
            match line.split():
                case why, pid, born, parent, kind, name if (pid + born + parent).isdecimal():
                    process = BoardProcess(int(pid), int(born))
                    if why in ("marked", "newborn"):
                        self._marked.add(process)
                    if why == "newborn":
                        self._newborn.add(process)
                    if why != "watched" or process in watched:
                        found[process] = ProcessFacts(int(parent), name, kind == "shell")
        return found

    async def kill(self, processes: Collection[BoardProcess]) -> None:
        marked = (f"{one.pid}:{one.born}" for one in processes if one in self._marked)
        await self._shell.call("kill_each", *marked)
        if self._newborn.intersection(processes):  # It may have moved on to another pid.
            await self._shell.call("kill_newborn")

    async def listen(self, port: int | None) -> tuple[Listener, Address]:
        here = Address(LOOPBACK, port if port and self._transport.is_local else 0)
        try:
            listener = await sockets.listen(here)
        except OSError as error:
            raise BadSetUp(f"cannot listen on {here}: {error.strerror}") from None
        try:
            far_port = await self._transport.reverse(listener.address.port, port)
        except BaseException:
            listener.close()
            raise
        return listener, Address(LOOPBACK, far_port)

    async def forward(self, port: int) -> Address:
        if port not in self._forwards:
            self._forwards[port] = await self._transport.forward(port)
        return Address(LOOPBACK, self._forwards[port])

    async def _must(self, function: str, problem: str) -> None:
        outcome = (await self._shell.call(function)).outcome
        if outcome.status:
            raise BoardError(f"{problem}: {outcome.last_words or self.work_dir}")
