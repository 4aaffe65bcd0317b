"""Turning what machines do and say into entries for the ledger."""

from collections import Counter

from harness.history.events import (
    Logged,
    ProcessChanged,
    ProcessSampled,
    ProcessState,
    Usage,
)
from harness.history.recorder import Recorder
from rpcstack.protocol.endings import Exit

_MOST_LINES, _LINE_CHARACTERS = 20_000, 2_000


class Observer:
    """Records what a testbed's programs say, and how their processes begin and end."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.living: dict[tuple[str, int], ProcessChanged] = {}  # By machine and pid.
        self._top_pids: dict[str, int] = {}
        self._lines: Counter[str] = Counter()
        self._last_words: dict[str, str] = {}
        self._exits: dict[str, Exit] = {}

    def hear(self, machine: str, line: bytes) -> None:
        """A line that the machine has printed."""
        self._lines[machine] += 1
        if self._lines[machine] <= _MOST_LINES:
            self.log(machine, line.decode(errors="replace")[:_LINE_CHARACTERS])

    def log(self, source: str, text: str) -> None:
        self._recorder.add(Logged(self._recorder.now(), source, text))
        if any(map(str.isalpha, text)):  # Not a bracket round a traceback.
            self._last_words[source] = text

    def started(self, machine: str, role: str, pid: int) -> None:
        """A machine's top process has been started."""
        self._top_pids[machine] = pid
        self._exits.pop(machine, None)
        self._begin(machine, role, pid)

    def is_serving(self, machine: str) -> None:
        top = self.living.get((machine, self._top_pids.get(machine, 0)))
        if top and top.state == "initializing":
            self._change(machine, top.role, top.pid, "running")

    def notice_server(self, machine: str, pid: int) -> None:
        """For a server that keeps no log of its own processes."""
        if (machine, pid) not in self.living:
            self._change(machine, "server", pid, "running")

    def exited(self, machine: str, pid: int, status: int) -> None:
        """Its top process has ended, and not because the machine was halted."""
        self._exits[machine] = Exit(status)
        if (machine, pid) in self.living:
            self._end(self.living[machine, pid], status, False, f"it {Exit(status)}")

    def halted(self, machine: str) -> None:
        for last in [last for last in self.living.values() if last.machine == machine]:
            self._change(machine, last.role, last.pid, "killed", "its machine was halted")

    def sampled(self, machine: str, pid: int, usage: Usage) -> None:
        self._recorder.add(ProcessSampled(self._recorder.now(), machine, pid, usage))

    def ending(self, machine: str) -> str | None:
        """How its top process ended, if it has."""
        if machine not in self._exits:
            return None
        return f"{self._exits[machine]}{self.saying(machine)}"

    def saying(self, machine: str) -> str:
        """Its last words, to end a sentence with."""
        words = self._last_words.get(machine)
        return f", saying: {words}" if words else ""

    def _begin(self, machine: str, role: str, pid: int) -> None:
        self._change(machine, role, pid, "starting")
        self._change(machine, role, pid, "initializing")

    def _end(self, last: ProcessChanged, status: int, killed: bool, reason: str) -> None:
        state: ProcessState
        if last.state != "running":
            state = "initialization timeout" if killed else "failed initialization"
        else:
            state = "killed" if killed else "failed" if status else "stopped"
        self._change(last.machine, last.role, last.pid, state, reason, status)

    def _change(
        self,
        machine: str,
        role: str,
        pid: int,
        state: ProcessState,
        reason: str = "",
        status: int | None = None,
    ) -> None:
        change = ProcessChanged(self._recorder.now(), machine, role, pid, state, reason, status)
        if state in ("starting", "initializing", "running"):
            self.living[machine, pid] = change
        else:
            del self.living[machine, pid]
        self._recorder.add(change)
