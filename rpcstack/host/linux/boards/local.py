"""A device that is this machine."""

import tempfile
from shlex import quote

from rpcstack.host.board import Unreachable
from rpcstack.host.linux.boards.transport import free_port


class Local:
    """Runs commands here, where ports need no forward."""

    is_local = True

    def __init__(self) -> None:
        first = free_port()  # Away from the usual ones, which the gateway itself takes.
        self.ports = range(first, min(first + 100, 65535))
        self.temp_dirs = quote(tempfile.gettempdir())

    async def command_line(self, command: str) -> list[str]:
        return ["sh", "-c", f"exec {command}"]

    async def forward(self, port: int) -> int:
        return port

    async def reverse(self, port: int, far_port: int | None) -> int:
        return port

    def explain(self, last_words: str) -> OSError:
        return Unreachable(f"its shell has ended: {last_words or 'it was killed'}")

    async def close(self) -> None:
        pass
