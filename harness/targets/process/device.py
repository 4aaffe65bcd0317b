"""A device whose server is started by a target file's command."""

import resource
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Self

import psutil
import trio

from harness.controls import SABOTAGE_FILE_VARIABLE
from harness.errors import Unsupported, WrongUse
from harness.kernels import interpreter
from harness.kernels.beats import Sighting
from harness.kernels.process_table import sight_here
from harness.targets.interface import Sabotage
from harness.targets.link import Link
from harness.targets.observer import Observer
from harness.targets.process.launching import DevicePlan
from harness.targets.process.machine import LogReader, ProcessMachine, listened_on
from harness.targets.process.tree import Launch, ProcessTree, open_tree
from rpcstack.host import Host
from rpcstack.host.linux import LinuxHost
from rpcstack.protocol.address import Address


class ProcessDevice(ProcessMachine):
    """A device of real processes. Its links lead to its tracker and to its clients."""

    # Until its server has been found there: a command may only ask Docker to start one.
    _is_below_reaper = False

    def __init__(
        self,
        name: str,
        tree: ProcessTree,
        plan: DevicePlan,
        observer: Observer,
        beat_path: Callable[[int], str],
        links: tuple[Link, Link] | None,
    ) -> None:
        self._sabotage = tree.folder / "sabotage"
        self.sabotage_starts(None)
        env = plan.top.env | {SABOTAGE_FILE_VARIABLE: str(self._sabotage)}
        super().__init__(name, plan.role, tree, plan.top._replace(env=env), observer)
        self.first_address = plan.first_address
        self.host: Host = LinuxHost()
        self._plan = plan
        self._beat_path = beat_path
        self._links = links
        self._server: psutil.Process | None = None

    @classmethod
    @asynccontextmanager
    async def opened(
        cls,
        name: str,
        make_plan: Callable[[Path], DevicePlan],  # From its work folder.
        observer: Observer,
        beat_path: Callable[[int], str],
        links: tuple[Link, Link] | None = None,
    ) -> AsyncIterator[Self]:
        """It is not booted yet, and nothing of it is left when the block ends."""
        async with open_tree(LogReader(name, observer)) as tree:
            plan = make_plan(tree.work_dir)
            if plan.parting:
                await tree.run_at_the_end(plan.parting)
            yield cls(name, tree, plan, observer, beat_path, links)

    @property
    def to_tracker(self) -> Link:
        return self._link(0)

    @property
    def to_clients(self) -> Link:
        return self._link(1)

    def owns(self, address: Address) -> bool:
        return address.port in self._plan.ports

    def server_pid(self) -> int | None:
        if not (self._server and self._server.is_running()) and not self._plan.is_remote:
            self._server = next(filter(self._listens, self.tree.processes()), None)
            self._is_below_reaper |= self._server is not None
        return self._server.pid if self._server else None

    def signal(self, pid: int, number: int) -> bool:
        ours = [process for process in self.tree.processes() if process.pid == pid]
        return bool(self._ask_each(lambda process: process.send_signal(number), ours))

    def helper_pids(self) -> list[int]:
        """Forks of the launcher, which a wrapper round it is not."""
        server_pid, processes = self.server_pid(), self.tree.processes()
        commands = dict(self._ask_each(lambda one: (one.pid, one.cmdline()), processes))
        launcher = commands.get(server_pid or self.top_pid or 0)
        forks = [pid for pid, command in commands.items() if command == launcher]
        return [pid for pid in forks[1:] if pid != server_pid]

    def out_of_memory_victim(self) -> int | None:
        def badness(process: psutil.Process) -> tuple[float, int]:
            # As in /proc/PID/oom_score, which is too coarse to tell small processes apart.
            adjustment = int(interpreter.peek(f"/proc/{process.pid}/oom_score_adj") or 0)
            return process.memory_percent() * 10 + adjustment, process.pid

        return max(self._ask_each(badness, self.tree.processes()), default=(0, None))[1]

    def limit_files(self, max_bytes: int | None) -> int:
        soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        limits = soft if max_bytes is None else max_bytes, hard
        # Parents first, so that a child forked meanwhile inherits it; the second pass finds it.
        for _ in range(2):
            processes = self.tree.processes()
            self._ask_each(lambda process: process.rlimit(resource.RLIMIT_FSIZE, limits), processes)
        return len(processes)

    def sabotage_starts(self, how: Sabotage | None) -> None:
        self._sabotage.write_text(how or "")

    async def sight(self, job: int) -> Sighting:
        return await sight_here(self._beat_path(job), self._is_below_reaper)

    def _link(self, index: int) -> Link:
        if not self._links:
            raise Unsupported("its driver has no links that can be impaired")
        return self._links[index]

    async def _start(self) -> None:
        await self._run("restart", self._plan.restart)
        await super()._start()

    async def _after_halt(self) -> None:
        await self._run("reboot", self._plan.reboot)

    async def _run(self, purpose: str, launch: Launch | None) -> None:
        if launch:
            with trio.move_on_after(self._plan.command_s):
                if status := await self.tree.run(launch):
                    problem = f"server.{purpose} of {self.name} ended with status {status}"
                    raise WrongUse(problem + self._observer.saying(self.name))
                return
            raise WrongUse(f"server.{purpose} of {self.name} took longer than limits.start_s")

    def _listens(self, process: psutil.Process) -> bool:
        return any(port in self._plan.ports for _, port in listened_on(process))
