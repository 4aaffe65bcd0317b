"""A device whose server is started by a target file's command."""

import resource
from collections.abc import Callable

import psutil
import trio

from harness.errors import WrongUse
from harness.kernels import interpreter
from harness.kernels.beats import Sighting
from harness.kernels.process_table import sight_here
from harness.targets.machines import DeviceMachine
from harness.targets.observer import Observer
from harness.targets.process.launching import DevicePlan
from harness.targets.process.machine import ProcessMachine, listened_on
from harness.targets.process.tree import Launch, ProcessTree
from rpcstack.protocol.address import Address


class ProcessDevice(ProcessMachine, DeviceMachine):
    """A device of real processes."""

    # Until its server has been found there: a command may only ask Docker to start one.
    _is_below_reaper = False

    def __init__(
        self,
        name: str,
        tree: ProcessTree,
        plan: DevicePlan,
        observer: Observer,
        beat_path: Callable[[int], str],
    ) -> None:
        super().__init__(name, plan.role, tree, plan.top, observer)
        self.first_address = plan.first_address
        self._plan = plan
        self._beat_path = beat_path
        self._server: psutil.Process | None = None

    def owns(self, address: Address) -> bool:
        return address.port in self._plan.ports

    def server_pid(self) -> int | None:
        if not (self._server and self._server.is_running()) and not self._plan.is_remote:
            self._server = next(filter(self._listens, self.tree.processes()), None)
            self._is_below_reaper |= self._server is not None
        return self._server.pid if self._server else None

    def signal(self, pid: int, number: int) -> bool:
        ours = [process for process in self._processes() if process.pid == pid]
        return bool(self._ask_each(lambda process: process.send_signal(number), ours))

    def forks_of_the_top(self) -> list[int]:
        """Of the program that runs the server, and not of a wrapper round it. Nor the server."""
        server_pid, processes = self.server_pid(), self.tree.processes()
        commands = dict(self._ask_each(lambda one: (one.pid, one.cmdline()), processes))
        program = commands.get(server_pid or self.top_pid or 0)
        forks = [pid for pid, command in commands.items() if command == program]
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

    async def sight(self, job: int) -> Sighting:
        return await sight_here(self._beat_path(job), self._is_below_reaper)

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
