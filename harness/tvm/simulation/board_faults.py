"""Faults in a board behind a gateway, which itself stays well and must mend them."""

from collections.abc import Sequence
from typing import ClassVar, Literal, get_args

import trio

from harness.faults.fault import Fault
from harness.faults.scene import Scene
from harness.history.description import Capability
from harness.targets.link import BOTH, Impairment
from harness.tvm.simulation.board import SimBoard
from harness.tvm.simulation.gateway import SimGatewayDevice
from harness.tvm.simulation.job import WEDGED

Cure = Literal["reboot", "power cycle"]


class _BoardFault(Fault, frozen=True):
    """A fault in a board or its link. While it lasts, the gateway may be unable to end a job."""

    needs: ClassVar[tuple[Capability, ...]] = ("board",)
    disturbs_sessions: ClassVar[bool] = True
    stops_clock: ClassVar[bool] = True

    def _board(self, scene: Scene) -> SimBoard:
        assert isinstance(scene.device.machine, SimGatewayDevice)
        return scene.device.machine.board


class BoardReboots(_BoardFault, frozen=True):
    """The board goes down by itself, and comes back."""

    includes_boot: ClassVar[bool] = True

    async def strike(self, scene: Scene) -> None:
        board = self._board(scene)
        count = board.power_off()
        scene.fired(count, f"{count} processes ended")
        await scene.hold()
        board.power_on()


class BoardFreezes(_BoardFault, frozen=True):
    """Every process of the board stops, and its connections stay open."""

    async def strike(self, scene: Scene) -> None:
        stopped = self._board(scene).stop("board")
        scene.fired(stopped, f"{len(stopped)} processes stopped")
        await scene.hold()
        for process in stopped:
            process.resume("board")


class BoardLinkDown(_BoardFault, frozen=True):
    """The link between the gateway and the board goes silent."""

    async def strike(self, scene: Scene) -> None:
        with self._board(scene).link.impaired(Impairment(blocked=BOTH)) as spell:
            await scene.hold()
        scene.fired(spell.hits, f"it met traffic {spell.hits} times")


class BoardServerKilled(_BoardFault, frozen=True):
    """SIGKILL to the stock server, which leaves its worker behind."""

    stops_clock: ClassVar[bool] = False

    async def strike(self, scene: Scene) -> None:
        board = self._board(scene)
        for server in [one for one in board.processes() if one.descriptors][:1]:
            server.end()
            scene.fired(True, f"killed process {server.pid}")


class Wedge(_BoardFault, frozen=True):
    """Once it has caught a process, healing does not undo it: the gateway must apply the cure.

    Until a reboot, every job sticks where SIGKILL cannot end it. Until a power cycle, the whole
    board is frozen.
    """

    once_per_plan: ClassVar[bool] = True  # Reboots are rate-limited.
    until: Cure = "reboot"

    @classmethod
    def examples(cls) -> Sequence[Fault]:
        return [cls(cure) for cure in get_args(Cure)]

    async def strike(self, scene: Scene) -> None:
        board = self._board(scene)
        init = board.init
        if self.until == "reboot":
            board.state.is_wedged = bool(init)
            for worker in board.workers():
                worker.stop(WEDGED)
        else:
            board.stop("board")
        await scene.hold()
        # Its shell too: a board may freeze with no server on it.
        is_stuck = init and any(one.is_stopped_by(WEDGED, "board") for one in init.tree())
        if init and (is_stuck or not init.is_alive):
            scene.fired(True, f"it needed a {self.until}")
            with trio.move_on_after(scene.limits.recover_s):  # After that it excuses nothing.
                await init.ended.wait()
        elif init:
            board.state.is_wedged = False
