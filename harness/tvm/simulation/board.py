"""A simulated board behind a gateway: its power, its processes and its link."""

from dataclasses import replace

import trio

from harness.targets.link import Link
from harness.tvm.simulation.host import SimHost
from harness.tvm.simulation.process import Process
from rpcstack.host.board import Reboot

_SHUTDOWN_S = 1


class SimBoard:
    """A machine that runs only what a gateway starts on it."""

    def __init__(self, host: SimHost, link: Link, boot_s: float) -> None:
        self.link = link
        self.state = host.board
        self.ip = host.ip
        self.boots = 0
        self.init: Process | None = None  # While it is on. It adopts every orphan.
        self.ordered_reboots = 0  # By the gateway, power cycles too.
        self.remembered_reboots: list[Reboot] = []  # On its gateway's disk.
        self.file_sizes: dict[str, int] = {}  # Of the uploads in its work folder.
        self._host = host
        self._boot_s = boot_s

    def processes(self) -> list[Process]:
        return list(self.init.tree())[1:] if self.init else []

    def workers(self) -> list[Process]:
        return [one for one in self.processes() if one.parent is not self.init]

    def start_process(self, mark: object) -> SimHost:
        assert self.init
        process = Process(self.init.table, self.init)
        process.mark, process.adopter = mark, self.init
        return replace(self._host, process=process, report=lambda event: None)

    def power_on(self) -> None:
        if not self.init:
            self.boots += 1
            self.init = Process(self._host.process.table)

    def power_off(self) -> int:
        count = len(self.processes())
        if self.init:
            for process in self.init.tree():
                process.adopter = None
            self.init.end()
        self.init, self.state.is_wedged = None, False
        self.state.folders.clear()
        return count

    def reboot(self) -> None:
        """It goes down in a moment, and comes back by itself."""

        async def go_down_and_up() -> None:
            await trio.sleep(_SHUTDOWN_S)
            self.power_off()
            await trio.sleep(self._boot_s)
            self.power_on()

        self.ordered_reboots += 1
        self._host.process.table.nursery.start_soon(go_down_and_up)

    def stop(self, reason: str) -> list[Process]:
        """Return what was stopped, its shell too."""
        stopped = list(self.init.tree()) if self.init else []
        for process in stopped:
            process.stop(reason)
        return stopped
