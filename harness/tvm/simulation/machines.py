"""Simulated machines, each running the stack's own tracker or launcher."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from signal import SIGABRT, SIGSTOP, SIGTERM

import trio

from harness.controls import Sabotage
from harness.history.events import ResourceCount, Usage
from harness.kernels.beats import Sighting
from harness.targets.machines import Machine
from harness.targets.observer import Observer
from harness.tvm.description import TRACKER
from harness.tvm.simulation.host import SimHost
from harness.tvm.simulation.process import Process
from harness.tvm.site import FarmMachine
from rpcstack.host import Host, Stream
from rpcstack.protocol.address import Address
from rpcstack.server.launcher import Launcher
from rpcstack.server.serving import serve
from rpcstack.server.settings import ServerSettings

_SERVER_START_S = 0.2


class SimMachine(Machine):
    """A simulated machine, whose top process runs the stack's own code."""

    def __init__(
        self, name: str, host: SimHost, observer: Observer, main: Callable[[Host], Awaitable[None]]
    ) -> None:
        super().__init__(name)
        self._host = host
        self._observer = observer
        self._main = main
        self._top: Process | None = None

    @property
    def top_pid(self) -> int | None:
        return self._top.pid if self._top and self._top.is_alive else None

    def _processes(self) -> list[Process]:
        return list(self._top.tree()) if self._top else []

    async def boot(self) -> None:
        if self.top_pid:
            return
        top = self._top = Process(self._host.process.table)
        top.on_end.append(lambda: self._observer.exited(self.name, top.pid, top.status or 0))
        top.start(lambda: self._main(replace(self._host, process=top)))
        self._observer.started(
            self.name, "tracker" if self.name == TRACKER else "launcher", top.pid
        )

    async def halt(self) -> int:
        processes = self._processes()
        if self._top:
            self._top.on_end.clear()
            self._top.end()
        self._observer.halted(self.name)
        return len(processes)

    def freeze(self) -> int:
        for process in self._processes():
            process.stop("freeze")
        return len(self._processes())

    def thaw(self) -> None:
        for process in self._processes():
            process.resume("freeze")

    def count_resources(self) -> ResourceCount:
        processes = self._processes()
        descriptors = sum(len(process.descriptors) for process in processes)
        return ResourceCount(len(processes), descriptors, len(self._host.board.folders))

    def usage(self, pid: int) -> Usage | None:
        return None  # It would be the simulator's, not a device's.


class SimDevice(SimMachine, FarmMachine):
    """A simulated machine that runs the launcher and its servers."""

    def __init__(
        self,
        name: str,
        host: SimHost,
        observer: Observer,
        settings: ServerSettings,
    ) -> None:
        launcher_host = replace(host, server_main=self._serve)
        super().__init__(name, launcher_host, observer, self._launch)
        self.host: Host = host
        self.first_address = Address(host.ip, settings.port)
        self._settings = settings
        self._sabotage: Sabotage | None = None

    async def _launch(self, host: Host) -> None:
        await Launcher(self._settings).run(host)

    async def _serve(self, host: Host, to_launcher: Stream) -> None:
        assert isinstance(host, SimHost)
        await host.process.work(_SERVER_START_S)
        if self._sabotage == "crash":
            host.process.end(-SIGABRT)
        if self._sabotage:
            await trio.sleep_forever()
        await serve(host, self._settings, to_launcher)

    def owns(self, address: Address) -> bool:
        return address.host == self._host.ip

    def server_pid(self) -> int | None:
        holders = [listener.process for listener in self._host.network.listeners.values()]
        return next((process.pid for process in self._processes() if process in holders), None)

    def signal(self, pid: int, number: int) -> bool:
        for process in self._processes():
            if process.pid == pid:
                if number == SIGSTOP:
                    process.stop("signal")
                else:
                    process.end(0 if process is self._top and number == SIGTERM else -number)
                return True
        return False

    def limit_files(self, max_bytes: int | None) -> int:
        self._host.board.max_file_bytes = max_bytes
        return len(self._processes())

    def sabotage_starts(self, how: Sabotage | None) -> None:
        self._sabotage = how

    async def sight(self, job: int) -> Sighting:
        return self._host.board.sight(job)
