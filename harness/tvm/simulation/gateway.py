"""A simulated device that is two machines: the stack's own gateway, and a board behind it."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from harness.targets.observer import Observer
from harness.tvm.simulation import board_access
from harness.tvm.simulation.board import SimBoard
from harness.tvm.simulation.board_access import SimAccess
from harness.tvm.simulation.host import SimHost
from harness.tvm.simulation.machines import SimDevice
from harness.tvm.simulation.process import Process
from rpcstack.gateway.devices import Device
from rpcstack.gateway.service import Gateway
from rpcstack.host import Host
from rpcstack.server.settings import ServerSettings


class SimGatewayDevice(SimDevice):
    """A fault in this device strikes both machines. One that needs "board" strikes only that."""

    def __init__(
        self,
        name: str,
        host: SimHost,
        observer: Observer,
        settings: ServerSettings,
        board: SimBoard,
    ) -> None:
        host = replace(host, board=board.state, far_board=partial(SimAccess, board))
        super().__init__(name, host, observer, settings)
        self.board = board

    async def boot(self) -> None:
        self.board.power_on()
        await super().boot()

    async def halt(self) -> int:
        count = await super().halt()
        self.board.power_off()
        return count

    def freeze(self) -> int:
        self.board.stop("freeze")
        return super().freeze()

    def thaw(self) -> None:
        super().thaw()
        if self.board.init:
            self.board.init.resume("freeze")

    async def _launch(self, host: Host) -> None:
        device = Device(
            self.name,
            self._settings.key,
            board_access.SERVER,
            ssh="simulated",
            reboot=board_access.REBOOT,
            power_cycle=board_access.POWER_CYCLE,
        )
        await Gateway(host, self._settings, Path()).run([device], reloads=None)

    def _processes(self) -> list[Process]:
        return super()._processes() + self.board.processes()
