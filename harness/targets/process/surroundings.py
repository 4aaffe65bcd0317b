"""Keeping a system away from the user's own settings, files and network, as its driver asks."""

import ipaddress
import os
import re
import site
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path

import trio

from harness.errors import WrongUse
from harness.targets.process import namespace
from harness.targets.process.launching import TargetCommands
from harness.targets.process.machine import ProcessMachine
from harness.targets.process.tree import Launch, open_tree
from harness.targets.system import System

# What it takes to find and run the same Python. Any other may point at a real broker or cluster.
_INHERITED = re.compile(r"PATH|PYTHON[A-Z]*|LD_LIBRARY_PATH|LANG|LC_[A-Z]+|TZ|USER|LOGNAME")
_SCRIPT = (sys.executable, "-I", "-S", namespace.__file__)


@asynccontextmanager
async def surround(
    commands: TargetCommands, system: System, home: Path
) -> AsyncIterator[tuple[TargetCommands, Path]]:
    """How to launch the programs of one device, and what they know its `home` by."""
    home.mkdir()
    commands = replace(commands, variables=system.environment)
    async with AsyncExitStack() as stack:
        if system.has_own_network:
            pid, name = await stack.enter_async_context(_own_network(home))
            commands = replace(commands, wrapper=(*_SCRIPT, "enter", str(pid), name))
            home = Path(f"/proc/{pid}/cwd")  # Short, as the names of Ray's sockets must be.
        if system.is_sealed:
            kept = {name: text for name, text in os.environ.items() if _INHERITED.fullmatch(name)}
            own = {"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}
            commands = replace(commands, inherited=kept | own)
        yield commands, home


async def refuse_exposure(machine: ProcessMachine) -> None:
    """For ever. A user's own command or config file may have named any address."""
    pause_s = 0.1
    while True:
        await trio.sleep(pause_s := min(pause_s * 1.3, 5))
        for host, port in machine.listening_addresses():
            if not ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback:
                raise WrongUse(
                    f"the server listens on {host}, port {port}, where anyone could send it a job "
                    "to run; make it listen on {host}:{port} alone"
                )


@asynccontextmanager
async def _own_network(folder: Path) -> AsyncIterator[tuple[int, str]]:
    """The process that holds it, which runs in `folder`, and its name."""
    pids: list[int] = []
    statuses: list[int] = []
    complaints: list[bytes] = [b"it ended"]

    def on_start(pid: int) -> Callable[[int], None]:
        pids.append(pid)
        return statuses.append

    async with open_tree(complaints.append) as tree:
        (file := tree.folder / "name").touch()
        await tree.start(
            Launch([*_SCRIPT, "make", str(file)], dict(os.environ), str(folder)), on_start
        )
        while not (name := file.read_text()):
            if statuses:
                raise WrongUse(
                    "this system listens on every address, and no network namespace could be made "
                    f"for it ({complaints[-1].decode(errors='replace')}); run as root, or permit "
                    "user namespaces, which Ubuntu 24.04 and later forbid until you run `sudo "
                    "sysctl kernel.apparmor_restrict_unprivileged_userns=0`; elsewhere, see that "
                    "user.max_user_namespaces and user.max_net_namespaces are not 0"
                )
            await trio.sleep(0.01)
        yield pids[0], name
