"""Killing the marked processes of one device, and seeing them gone."""

from collections.abc import Callable, Collection

import trio

from rpcstack.gateway.deadlines import answer_within
from rpcstack.host.board import Board, BoardError, BoardProcess, Processes, Role
from rpcstack.server.settings import ServerSettings


class Sweeper:
    """Remembers whom it has killed, from one connection to the next, until they are gone."""

    def __init__(self, settings: ServerSettings) -> None:
        self._settings = settings
        self._boot = ""
        self._dying: list[BoardProcess] = []

    async def sweep(
        self,
        board: Board,
        role: Role | None,
        spare: Callable[[Processes], Collection[BoardProcess]] = lambda found: (),
    ) -> list[str]:
        """Return the names of the killed, once none is left but those that `spare` picks."""
        if board.boot != self._boot:
            self._boot, self._dying = board.boot, []
        killed: dict[BoardProcess, str] = {}
        patience_s, pause_s = self._settings.silence_s, 0.002
        deadline = trio.current_time() + patience_s
        while True:
            with answer_within(self._settings.reach_s):
                found = await board.processes(role, self._dying)
                spared = spare(found)
                self._dying = [one for one in found if one not in spared or one in self._dying]
                if not self._dying:
                    return list(killed.values())
                if trio.current_time() > deadline and killed:
                    pids = ", ".join(str(one.pid) for one in self._dying[:5])
                    raise BoardError(
                        f"process {pids} of a job has not ended in {patience_s:g} s: "
                        "SIGKILL has no effect, it has cleared its mark, or it keeps forking"
                    )
                await board.kill(self._dying)
            killed |= {one: found[one].name for one in self._dying}
            await trio.sleep(pause_s := min(2 * pause_s, patience_s / 10))
