"""A machine whose processes are real, and descend from one reaper."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil
import trio

from harness.history.events import ResourceCount, Usage
from harness.kernels.beats import stat_fields
from harness.kernels.process_table import own_number
from harness.targets.machines import Machine
from harness.targets.observer import Observer
from harness.targets.process.tree import Launch, ProcessTree
from rpcstack.folders import remove_tree

T = TypeVar("T")

_MAJOR_FAULTS = 9  # In /proc/PID/stat, after the name.


class ProcessMachine(Machine):
    """Boots, halts, freezes and counts the processes below one reaper."""

    def __init__(
        self, name: str, role: str, tree: ProcessTree, launch: Launch, observer: Observer
    ) -> None:
        super().__init__(name)
        self.tree = tree
        self._top_pid: int | None = None
        self._role = role
        self._temporary = tree.work_dir
        self._launch = launch._replace(env=launch.env | {"TMPDIR": str(self._temporary)})
        self._observer = observer
        self._power = trio.Lock()
        self._frozen: list[psutil.Process] = []
        self._known: dict[int, psutil.Process] = {}  # By the pid that each has logged.

    @property
    def top_pid(self) -> int | None:
        return self._top_pid

    @property
    def _parts(self) -> Sequence["ProcessMachine"]:
        """The machines whose processes and files count as its own."""
        return (self,)

    def _processes(self) -> list[psutil.Process]:
        return [process for part in self._parts for process in part.tree.processes()]

    async def boot(self) -> None:
        async with self._power:
            if not self.top_pid:
                self._temporary.mkdir(exist_ok=True)
                await self._start()

    async def halt(self) -> int:
        async with self._power:
            # Stopped first, so that none of them can react to the death of another.
            count = self.freeze()
            await self.tree.kill()
            self._top_pid, self._frozen = None, []
            self._observer.halted(self.name)
            remove_tree(self._temporary)
            await self._after_halt()
        return count

    def kill_all(self) -> None:
        """Unlike a halt, this is an end of the top process that the ledger notes as its own."""
        self.freeze()
        self._ask_each(psutil.Process.kill, self._frozen)
        self._frozen = []

    def freeze(self) -> int:
        seen: set[psutil.Process] = set()
        while fresh := [process for process in self.tree.processes() if process not in seen]:
            seen.update(fresh)  # Any of them may have forked meanwhile.
            for process in fresh:
                with suppress(psutil.NoSuchProcess):
                    if process.status() != psutil.STATUS_STOPPED:
                        process.suspend()
                        self._frozen.append(process)
        return len(seen)

    def thaw(self) -> None:
        while self._frozen:
            with suppress(psutil.NoSuchProcess):
                self._frozen.pop().resume()

    def count_resources(self) -> ResourceCount:
        processes = self._processes()
        holdings = self._ask_each(self._count_holdings, processes)
        return ResourceCount(
            len(processes),
            descriptors=sum(one.descriptors for one in holdings),
            files=sum(_count_entries(part._temporary) for part in self._parts),
            threads=sum(one.threads for one in holdings),
            zombies=sum(part.tree.count_zombies() for part in self._parts),
        )

    def listening_addresses(self) -> list[tuple[str, int]]:
        return [address for one in self.tree.processes() for address in listened_on(one)]

    def clean_temporary(self) -> int:
        entries = list(self._temporary.iterdir())
        for entry in entries:
            remove_tree(entry)
        return len(entries)

    def usage(self, pid: int) -> Usage | None:
        with suppress(psutil.Error, OSError, IndexError):
            process = self._known_as(pid)
            times, memory = process.cpu_times(), process.memory_full_info()
            faults = int(stat_fields(Path(f"/proc/{process.pid}/stat").read_text())[_MAJOR_FAULTS])
            cpu_s = round(times.user + times.system, 2)
            return Usage(cpu_s, memory.rss, memory.swap, faults, process.num_fds())
        return None

    def _known_as(self, pid: int) -> psutil.Process:
        """A server in a container logs the pids of its own namespace."""
        if pid in self._known and self._known[pid].is_running():
            return self._known[pid]
        for process in self.tree.processes():
            if process.pid == pid or own_number(Path(f"/proc/{process.pid}")) == pid:
                self._known[pid] = process
                return process
        raise psutil.NoSuchProcess(pid)

    def _count_holdings(self, process: psutil.Process) -> ResourceCount:
        return ResourceCount(descriptors=process.num_fds(), threads=process.num_threads() - 1)

    async def _start(self) -> None:
        def on_start(pid: int) -> Callable[[int], None]:
            def on_exit(status: int) -> None:
                self._top_pid = None
                self._observer.exited(self.name, pid, status)

            self._top_pid = pid
            self._observer.started(self.name, self._role, pid)
            return on_exit

        await self.tree.start(self._launch, on_start)

    async def _after_halt(self) -> None:
        pass

    @staticmethod
    def _ask_each(ask: Callable[[psutil.Process], T], processes: list[psutil.Process]) -> list[T]:
        answers = []
        for process in processes:
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                answers.append(ask(process))
        return answers


def listened_on(process: psutil.Process) -> list[tuple[str, int]]:
    with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
        held = process.net_connections("tcp") if _may_hold_tcp(process) else []
        return [one.laddr for one in held if one.status == psutil.CONN_LISTEN and one.laddr]
    return []


def _may_hold_tcp(process: psutil.Process) -> bool:
    """Linux takes many times as long to list the machine's connections as to answer this."""
    with suppress(OSError):
        for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                is_socket = os.readlink(descriptor).startswith("socket:")
                if is_socket and b"TCP" in os.getxattr(descriptor, "system.sockprotoname"):
                    return True
        return False
    return True


def _count_entries(root: Path) -> int:
    """Without recursion, which a kernel's nest of folders would exhaust."""
    count, folders = 0, [str(root)]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                count += 1
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
    return count
