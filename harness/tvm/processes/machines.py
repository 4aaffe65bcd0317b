"""A farm's real machines: the tracker's, and each device's."""

from collections.abc import Callable
from contextlib import suppress

import trio

from harness.controls import SABOTAGE_FILE_VARIABLE, Sabotage
from harness.targets.observer import Observer
from harness.targets.process.device import ProcessDevice
from harness.targets.process.launching import DevicePlan
from harness.targets.process.machine import ProcessMachine
from harness.targets.process.tree import Launch, ProcessTree
from harness.tvm.description import TRACKER
from harness.tvm.site import FarmMachine
from rpcstack.host.linux import LinuxHost, sockets
from rpcstack.protocol.address import Address


class TrackerMachine(ProcessMachine):
    """The tracker's machine, which says when the relays to it must accept and refuse."""

    def __init__(
        self, tree: ProcessTree, launch: Launch, observer: Observer, address: Address
    ) -> None:
        super().__init__(TRACKER, "tracker", tree, launch, observer)
        self.address = address
        self.up, self.down = trio.Event(), trio.Event()

    async def _start(self) -> None:
        await super()._start()
        while self.top_pid:
            with suppress(OSError):
                (await sockets.connect(self.address)).close()
                self.down = trio.Event()
                self.up.set()
                return
            await trio.sleep(0.02)

    async def halt(self) -> int:
        self.up = trio.Event() if self.up.is_set() else self.up
        self.down.set()
        return await super().halt()


class FarmDevice(ProcessDevice, FarmMachine):
    """A device whose server can be kept from starting."""

    def __init__(
        self,
        name: str,
        tree: ProcessTree,
        plan: DevicePlan,
        observer: Observer,
        beat_path: Callable[[int], str],
    ) -> None:
        self._sabotage = tree.folder / "sabotage"
        self.sabotage_starts(None)
        top = plan.top._replace(env=plan.top.env | {SABOTAGE_FILE_VARIABLE: str(self._sabotage)})
        super().__init__(name, tree, plan._replace(top=top), observer, beat_path)
        self.host = LinuxHost()

    def sabotage_starts(self, how: Sabotage | None) -> None:
        self._sabotage.write_text(how or "")
