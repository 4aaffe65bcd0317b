"""The server on a device, from its start until the gateway gives up on it."""

import math
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from functools import partial
from typing import NoReturn

import trio

from rpcstack.client import Patience, RpcError, Session
from rpcstack.client.session import shake_hands
from rpcstack.events import ProcessesKilled
from rpcstack.gateway.deadlines import answer_within
from rpcstack.gateway.device_commands import DeviceCommands
from rpcstack.gateway.devices import Device
from rpcstack.gateway.job_finder import JobFinder
from rpcstack.gateway.offers import Offers
from rpcstack.gateway.sweeper import Sweeper
from rpcstack.host import Connection, Host
from rpcstack.host.board import BadSetUp, Board, BoardError, Processes
from rpcstack.protocol import limits, packets
from rpcstack.protocol.tracker import Grant
from rpcstack.server.settings import ServerSettings
from rpcstack.tasks import background

_LONGEST_UNSEEN_S = 30
_STARVED_S = 60  # A good job may leave a small device no time for its shell.


class DeviceServer:
    """Opens sessions on a stock server, and clears up after each. A BoardError ends it."""

    encoding: packets.Encoding  # Its clients must speak the same.
    _finder: JobFinder

    def __init__(
        self, host: Host, settings: ServerSettings, device: Device, board: Board, sweeper: Sweeper
    ) -> None:
        self.commands = DeviceCommands(device, board, sweeper, settings)
        self._host = host
        self._settings = settings
        self._device = device
        self._board = board
        self._sweeper = sweeper
        self._offers = Offers()

    @asynccontextmanager
    async def started(self) -> AsyncIterator[None]:
        """The block begins once it has served a session. It is cancelled if the command fails."""
        self._note_kills(await self.commands.clear())
        with answer_within(self._settings.reach_s):
            listener, tracker = await self._board.listen(self._device.tracker_port)
        with closing(listener):
            async with background(
                partial(self._offers.serve, listener), partial(self.commands.run_server, tracker)
            ):
                await self._await_first_offer()
                before = await self._processes()
                self.encoding, during = await self._try_a_session()
                self._finder = JobFinder(before, during, await self._processes())
                if not before and not self._device.stop:
                    raise BadSetUp(
                        "its server cannot be seen, as behind sudo or in a container; give the "
                        "device a stop command"
                    )
                with answer_within(self._settings.reach_s):
                    await self._board.keep_present_files()  # They are the server's own.
                yield

    async def open_session(self, limit_s: float) -> Connection:
        """The server gets a limit too, which holds when the link is down."""
        # A server without workers would end its own process, which has crashed some phones.
        limit_s += 0 if self._finder.has_workers else self._settings.silence_s
        limit_s = min(limit_s, limits.SESSION_S)  # Given none, the Java server would take 300 s.
        with _as_board_error():
            grant = await self._take()
            connection, _ = await shake_hands(self._host, grant, limit_s, self._settings.reach_s)
        return connection

    async def watch_while_idle(self) -> NoReturn:
        while True:
            with trio.move_on_after(self._settings.heartbeat_s):
                await self._offers.until_withdrawn()
                raise BoardError("its server has left the tracker, or stopped polling it")
            with answer_within(self._settings.silence_s):
                await self._board.ping()

    async def until_worker_is_gone(self, limit_s: float) -> None:
        """A job's daemon may hold the session open. Looking disturbs timings, so it is rare."""
        while True:
            await trio.sleep(min(limit_s / 2, _LONGEST_UNSEEN_S))
            with answer_within(_STARVED_S):
                if not self._finder.has_workers:
                    await self._board.ping()
                elif not self._finder.workers(await self._board.processes("server")):
                    return

    async def is_stalled(self) -> bool:
        with trio.move_on_after(self._settings.grace_s / 2):
            await self._board.ping()
            return False
        return True

    async def is_cut_short(self, name: str, size: int) -> bool:
        with trio.move_on_after(self._settings.silence_s):
            return await self._board.is_cut_short(name, size)
        return False

    async def clear_up(self, *, is_orderly: bool) -> None:
        """Return once it has answered again, and nothing is left of its last job."""
        settings, offers, finder = self._settings, self._offers, self._finder
        if not is_orderly and not finder.has_workers:  # A new offer would prove nothing.
            raise BoardError("its server was ended with the job, which ran inside that process")
        with trio.move_on_after(settings.silence_s if is_orderly else settings.grace_s / 4):
            await self._until_offered_or_held_up()
        spare = finder.ready_server if offers.is_offered else finder.server
        killed = await self._sweeper.sweep(self._board, "server", spare)
        self._note_kills(killed)
        if finder.has_workers:
            with trio.move_on_after(settings.silence_s):
                await offers.until_offered_or_gone()
        if not offers.is_offered:
            raise BoardError("its server did not register again")
        with answer_within(settings.start_s):
            await self._board.empty_work_dir()
        if killed or not is_orderly:
            await self._try_a_session()

    async def _until_offered_or_held_up(self) -> None:
        """A server whose worker has gone may be waiting for a daemon that the job left."""
        while True:
            with trio.move_on_after(self._settings.grace_s / 4):
                return await self._offers.until_offered()
            if self._finder.has_workers and not self._finder.workers(await self._processes()):
                return

    async def _await_first_offer(self) -> None:
        with trio.move_on_after(start_s := self._settings.start_s):
            return await self._offers.until_offered()
        problem = f"its server did not register in {start_s:g} s"
        if self._device.tracker_port or any("{tracker" in word for word in self._device.command):
            raise BoardError(problem)
        raise BadSetUp(f"{problem}; put {{tracker}} in its command, or give its tracker_port")

    async def _try_a_session(self) -> tuple[packets.Encoding, Processes]:
        """Return how the server spoke, and the processes that there were during it."""
        reach_s = self._settings.reach_s
        patience = Patience(reply_s=reach_s, grace_s=0)
        with _as_board_error():
            session = await Session.open(
                self._host, await self._take(), math.ceil(reach_s), patience
            )
        with session:
            during = await self._processes()
        with trio.move_on_after(reach_s):
            await self._offers.until_offered()
            return session.encoding, during
        raise BoardError("its server did not register again after a session with no job")

    async def _take(self) -> Grant:
        if not (offer := self._offers.take()):
            raise BoardError("its server has left the tracker")
        port, match_key = offer
        with answer_within(self._settings.reach_s):
            address = await self._board.forward(port)
        return Grant(*address, match_key)

    async def _processes(self) -> Processes:
        with answer_within(self._settings.reach_s):
            return await self._board.processes("server")

    def _note_kills(self, names: list[str]) -> None:
        if names:
            self._host.log(ProcessesKilled(len(names), sorted(set(names))[:10]), self._device.name)


@contextmanager
def _as_board_error() -> Iterator[None]:
    try:
        yield
    except RpcError as error:
        raise BoardError(f"its server gave no session: {error}") from None
