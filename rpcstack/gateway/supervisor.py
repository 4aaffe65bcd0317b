"""Keeping one device in service: start its server, serve, and climb the ladder when that fails."""

import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NoReturn

import trio
from msgspec import structs

from rpcstack.events import DeviceOutput, RebootsNotKept, SupervisorCrashed
from rpcstack.gateway.deadlines import connect
from rpcstack.gateway.device_server import DeviceServer
from rpcstack.gateway.devices import Device
from rpcstack.gateway.ladder import Ladder
from rpcstack.gateway.rebooting import await_new_boot, cycle_power, send_reboot
from rpcstack.gateway.serving import ServingLoop
from rpcstack.gateway.status import Status
from rpcstack.gateway.sweeper import Sweeper
from rpcstack.host import CannotStart, Host
from rpcstack.host.board import BoardAccess, Unreachable
from rpcstack.host.network import reason
from rpcstack.server.backoff import LONGEST_BACKOFF
from rpcstack.server.registration import Registration
from rpcstack.server.settings import ServerSettings
from rpcstack.tasks import background


class Supervisor:
    """Owns the device of one name, whatever the device file comes to say of it."""

    def __init__(self, host: Host, settings: ServerSettings, device: Device, folder: Path) -> None:
        self.device: Device | None = device  # None once it has left the file.
        self.last_device = device
        self.has_settled = trio.Event()  # It has ended after it left the file, or it is back.
        self.settings = structs.replace(settings, name=device.name)
        self._host = host
        self._folder = folder
        self._status = Status(host, device.name)
        self._ladder = Ladder(settings.relaunch_s)
        self._sweeper = Sweeper(settings)
        self._running = trio.CancelScope()
        self._is_in_session = self._has_listened = False

    def change(self, device: Device | None) -> None:
        """A session that is running finishes first."""
        if device and not self.device:
            self.has_settled.set()
            self.has_settled = trio.Event()
        self.device = device
        if not self._is_in_session:
            self._running.cancel()

    async def run(self, *, must_listen: bool) -> None:
        """Until the device leaves the file. `must_listen`: raise CannotStart if it gets no port."""
        while device := self.device:
            self._ladder.reset()
            self.last_device = device
            with trio.CancelScope() as self._running:
                try:
                    await self._supervise(device)
                except CannotStart as error:
                    if must_listen and not self._has_listened:
                        raise
                    self._status.note_out(str(error), "quarantined")
                except Exception:  # The other devices must go on.
                    self._host.log(SupervisorCrashed(traceback.format_exc()), device.name)
                await trio.sleep(LONGEST_BACKOFF * self.settings.relaunch_s)

    async def _supervise(self, device: Device) -> NoReturn:
        host, status = self._host, self._status
        settings = structs.replace(self.settings, key=device.key)
        status.note_new_settings()
        registration = Registration(host, settings, status.info, self._note_listening)
        status.on_change = lambda: registration.report(status.info)
        access = host.access_board(
            device.location(self._folder), lambda line: host.log(DeviceOutput(line), device.name)
        )
        self._keep_reboots(access)
        with closing(access):
            async with background() as nursery:
                await registration.open(nursery)
                loop = ServingLoop(host, settings, registration, status, self._ladder, nursery)
                while True:
                    try:
                        await self._serve(device, access, loop)
                    except OSError as error:
                        await self._recover(device, access, error)

    def _keep_reboots(self, access: BoardAccess) -> None:
        def save() -> None:
            with self._telling_if_not_kept():
                access.remember_reboots(self._ladder.reboots)

        with self._telling_if_not_kept():
            self._ladder.reboots = self._ladder.reboots or access.recall_reboots()
        self._ladder.on_reboots_changed = save

    @contextmanager
    def _telling_if_not_kept(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._host.log(RebootsNotKept(str(error)), self.settings.name)

    async def _note_listening(self, _: object) -> None:
        self._has_listened = True

    async def _serve(self, device: Device, access: BoardAccess, loop: ServingLoop) -> None:
        """With one server, until it fails."""
        async with connect(access, self.settings) as board:
            if self._status.note_boot(board.boot):
                self._ladder.note_new_boot(trio.current_time())
            server = DeviceServer(self._host, self.settings, device, board, self._sweeper)
            async with server.started(), background(self._note_long_service):
                self._status.note_start()
                while True:
                    admitted = await loop.next_client(server)
                    self._is_in_session = True
                    try:
                        await loop.serve(server, admitted)
                    finally:
                        self._is_in_session = False
                        if self.device != device:
                            self._running.cancel()

    async def _note_long_service(self) -> None:
        await trio.sleep(LONGEST_BACKOFF * self.settings.relaunch_s)
        self._ladder.reset()

    async def _recover(self, device: Device, access: BoardAccess, error: OSError) -> None:
        remedy, pause_s = self._ladder.climb(device, error, trio.current_time())
        self._status.note_out(reason(error), remedy, pause_s)
        await trio.sleep(pause_s)
        boot, settings = self._status.boot, self.settings
        try:
            if remedy == "rebooting":
                boot = await send_reboot(device, access, settings)
                self._ladder.note_reboot(trio.current_time())
            elif remedy == "power-cycling":
                self._ladder.note_reboot(trio.current_time())  # One that fails may have cut it.
                await cycle_power(device, access, settings)
            else:
                return
        except OSError as failure:
            self._status.note_out(reason(failure), remedy)
            if isinstance(failure, Unreachable):
                self._ladder.note_unsent_reboot()
            return
        if device.ssh or device.adb:  # A local device's switch is an accelerator's.
            await await_new_boot(device, access, settings, boot)
