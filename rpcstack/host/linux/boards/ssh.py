"""A device behind the system's `ssh`, with the user's own configuration."""

import os
from pathlib import Path

from rpcstack.host.board import BadSetUp, BoardError, Unreachable
from rpcstack.host.linux.boards import transport
from rpcstack.host.linux.boards.transport import LOOPBACK

_OPTIONS = (
    "BatchMode=yes",  # Nobody is there to type a password.
    "RequestTTY=no",
    "RemoteCommand=none",
    # Clients run their own code on the device, and must not get the operator's keys or screen.
    "ForwardAgent=no",
    "ForwardX11=no",
    # Forwards are added to this connection as they are needed, and end with it.
    "ControlMaster=yes",
    "ControlPersist=no",
    "ServerAliveInterval=20",  # So that it ends by itself if we are killed while the link is down.
)
_REFUSALS = {
    "Permission denied": "the device accepts no key of this user's; try ssh-copy-id",
    "Too many authentication failures": "the device accepts none of the first keys that ssh tries",
    "Bad owner or permissions": "ssh refuses its own configuration",
    "bad configuration option": "ssh refuses its own configuration",
    "Host key verification failed": "the device's host key is unknown or has changed",
}


class Ssh:
    """One ssh connection, which carries the shell and every forward."""

    is_local = False
    ports = transport.STOCK_PORTS
    temp_dirs = transport.USUAL_TEMP_DIR

    def __init__(self, destination: str, private: Path) -> None:
        self._destination = destination
        (private / "control").unlink(missing_ok=True)
        self._private = os.open(private, os.O_RDONLY)
        # A socket's name must be short, and TMPDIR may be long.
        self._control = f"/proc/{os.readlink('/proc/self')}/fd/{self._private}/control"

    async def command_line(self, command: str) -> list[str]:
        options = [word for option in _OPTIONS for word in ("-o", option)]
        return ["ssh", *options, "-S", self._control, "--", self._destination, command]

    async def forward(self, port: int) -> int:
        await self._add("-L", near_port := transport.free_port(), port)
        return near_port

    async def reverse(self, port: int, far_port: int | None) -> int:
        said = await self._add("-R", far_port or 0, port)
        if not far_port and not said.isdecimal():
            raise BoardError(f"ssh did not say which port it forwards: {said}")
        return far_port or int(said)

    def explain(self, last_words: str) -> OSError:
        for sign, meaning in _REFUSALS.items():
            if sign in last_words:
                return BadSetUp(f"{meaning}: {last_words}")
        return Unreachable(f"no connection to {self._destination}: {last_words or 'ssh ended'}")

    async def close(self) -> None:
        os.close(self._private)

    async def _add(self, direction: str, listens: int, leads_to: int) -> str:
        forward = direction, f"{LOOPBACK}:{listens}:{LOOPBACK}:{leads_to}"
        # With the user's configuration, it would ask for the forwards in that again.
        master = "-F", os.devnull, "-S", self._control, "-O", "forward"
        outcome = await transport.run(["ssh", *master, *forward, "--", self._destination])
        if outcome.status:
            said = " ".join(outcome.last_words.split())
            if not listens and "remote port forwarding failed" in said:
                raise BadSetUp(f"the device's sshd forbids forwarding: {said}")
            raise BoardError(f"ssh cannot forward port {listens}, which may be taken: {said}")
        return outcome.last_words
