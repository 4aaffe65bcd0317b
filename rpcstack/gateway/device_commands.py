"""Running the commands of one device's table on that device."""

from collections.abc import Sequence
from urllib.parse import quote

import trio

from rpcstack.commands import fill
from rpcstack.gateway.deadlines import answer_within
from rpcstack.gateway.devices import Device
from rpcstack.gateway.sweeper import Sweeper
from rpcstack.host.board import BadSetUp, Board, BoardError, Outcome
from rpcstack.protocol.address import Address
from rpcstack.server.settings import ServerSettings


def words(device: Device, command: Sequence[str], **values: object) -> list[str]:
    # Stock servers fail on a space, a quote or a non-ASCII letter, and no client sees this key.
    return fill(command, name=device.name, key=quote(device.key, safe=":/@+=,"), **values)


class DeviceCommands:
    """A device's `command`, `stop` and `health`, over one connection."""

    def __init__(
        self, device: Device, board: Board, sweeper: Sweeper, settings: ServerSettings
    ) -> None:
        self._device = device
        self._board = board
        self._sweeper = sweeper
        self._settings = settings

    async def clear(self) -> list[str]:
        """End all that earlier connections left, and return the names of those processes."""
        device, board = self._device, self._board
        with answer_within(self._settings.start_s):
            await board.make_work_dir()
        if device.stop:  # Its status says little: many fail when there is nothing to stop.
            error = (await self._run_hook("stop", device.stop)).as_error("stop")
            if isinstance(error, BadSetUp):
                raise error
        killed = await self._sweeper.sweep(board, None)
        with answer_within(self._settings.start_s):
            if killed:  # Until now, they could write into their folders again.
                await board.make_work_dir()
            if device.stop:
                await board.run_at_the_end(words(device, device.stop, work_dir=board.work_dir))
        return killed

    async def run_server(self, tracker: Address) -> None:
        """Return only if the command has put its server in the background."""
        device, board = self._device, self._board
        port = device.port or board.ports.start
        command = words(
            device,
            device.command,
            work_dir=board.work_dir,
            port=port,
            port_end=min(port + len(board.ports), 65536),
            tracker=tracker,
            tracker_host=tracker.host,
            tracker_port=tracker.port,
        )
        outcome = await board.run(command, "server")
        if outcome.status or not (device.stop or await board.processes("server")):
            is_shell_text = " " in command[0] or command[0].startswith("~")
            hint = " (each word is a string of its own, and ~ means nothing)" * is_shell_text
            raise outcome.as_error(f"its command {command[0]!r}{hint}")

    async def check_health(self) -> str | None:
        """What `health` has against the device."""
        if not self._device.health:
            return None
        try:
            outcome = await self._run_hook("health", self._device.health)
        except _TookTooLong as error:
            return str(error)
        return str(outcome.as_error("health")) if outcome.status else None

    async def clear_after_health(self) -> None:
        if self._device.health:
            await self._sweeper.sweep(self._board, "hook")
            with answer_within(self._settings.start_s):
                await self._board.empty_work_dir()

    async def _run_hook(self, field: str, command: Sequence[str]) -> Outcome:
        board, patience_s = self._board, self._settings.reach_s
        with trio.move_on_after(patience_s):
            return await board.run(words(self._device, command, work_dir=board.work_dir), "hook")
        await self._sweeper.sweep(board, "hook")
        raise _TookTooLong(f"{field} took longer than {patience_s:g} s")


class _TookTooLong(BoardError):
    """A `stop` or a `health` has been killed."""
