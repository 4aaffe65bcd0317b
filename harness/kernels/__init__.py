"""A kernel is data: a short list of operations, run by a Python, a C or a simulated interpreter."""

import math
import signal
from typing import Literal, NamedTuple, get_args

from msgspec import Struct, structs

from harness import guarantees as g
from harness.errors import WrongUse

Operation = Literal[
    "compute",  # The workload, in tiles of this size. 0 is one tile.
    "sleep",  # For this many seconds, beating. FOR_EVER ends at the target's hang_s.
    "take",  # Sleep for this long, and report exactly that as the time of the workload.
    "spin",
    "babble",  # Sleep, and keep printing.
    "swallow",  # Sleep, and go on through any exception that is raised inside it.
    "hold",  # Sleep until the harness lets it go.
    "hold_gil",  # Spin in native code, without letting any Python thread run.
    "stop",  # SIGSTOP itself.
    "ignore",  # This signal.
    "oblige",  # From now on, exit with this code at SIGTERM.
    "spawn",  # Start an ordinary child, which beats for this long.
    "daemonize",  # Leave a grandchild in a session of its own, which beats for this long.
    "block_exit",  # Add an exit hook that sleeps for this long.
    "exit",  # With this code.
    "signal",  # Raise this signal.
    "fail",  # Raise an ordinary error, in the words of this errno if it is not 0.
    "pad",  # The reply, by this many bytes.
    "print",  # This many bytes, to standard output and to standard error.
    "nest",  # Folders this deep, beside the uploaded interpreter.
    "scribble",  # Write to every descriptor from 3 up to this one.
    "close",  # Every descriptor from 3 up to this one.
    "restrict",  # The size of the files that its process may write, to this many bytes.
    "fork",  # And go on in both processes.
    "litter",  # Leave this many files in TMPDIR.
    "meddle",  # With its process's folder, umask, environment, signal handlers, timer and priority.
    "inspect",  # Fail if any of that is as `meddle` leaves it.
]
Fate = Literal["returns", "raises", "hangs", "exits", "crashes", "reboots"]

FOR_EVER = -1.0
BEAT_S = 0.05
SIZE = 16  # Of the workload's matrices. The interpreters repeat it.


class Step(NamedTuple):
    """One operation of a kernel."""

    operation: Operation
    amount: float = 0

    def find_mistake(self) -> str | None:
        operation, amount = self
        if operation not in _OPERATIONS:
            return f"there is no such step; there are: {', '.join(_OPERATIONS)}"
        if not isinstance(amount, int | float) or not math.isfinite(amount):
            return "its amount must be a finite number, or FOR_EVER"
        if operation in _TIMED:
            return None if amount >= 0 or amount == FOR_EVER else "a time cannot be negative"
        if amount != int(amount) or not 0 <= amount < 2**31:
            return "its amount must be a whole number, from 0 and below 2**31"
        if operation in ("exit", "oblige") and amount > 255:
            return "an exit code is at most 255"
        if operation in ("signal", "ignore") and amount not in signal.valid_signals():
            return "its amount must be a signal"
        if operation == "signal" and amount in _HARMLESS_SIGNALS:
            return 'that signal ends no process; to stop one, use the step "stop"'
        return None


class BadKernel(WrongUse, ValueError):
    """A kernel that no interpreter could run as it says. In a file, it is a wrong value."""


class Kernel(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A job's program, good or faulty, as data."""

    name: str
    steps: tuple[Step, ...]
    reboots: bool = False  # The harness reboots its device once it runs.
    upload_bytes: int = 0  # Of ballast, sent before it.
    wedges: bool = False  # The harness wedges its board once it runs, so that only a reboot helps.

    def __post_init__(self) -> None:
        steps = tuple(self.steps)
        if not all(isinstance(step, Step) for step in steps):
            raise BadKernel(f"the kernel {self.name!r} needs a tuple of Step, not {self.steps!r}")
        for step in steps:
            if mistake := step.find_mistake():
                raise BadKernel(f"the kernel {self.name!r} has Step{tuple(step)}: {mistake}")
        structs.force_setattr(self, "steps", steps)

    @property
    def fate(self) -> Fate:
        """How it ends if nothing interferes."""
        if self.reboots:
            return "reboots"
        for step in self.steps:
            if step.amount == FOR_EVER and step.operation in _WAITS:
                return "hangs"
            if step.operation in _ENDINGS:
                return _ENDINGS[step.operation]
        return "returns"

    def fate_under(self, limit_s: float | None) -> Fate:
        """To a watchdog, a kernel that takes longer than its limit hangs."""
        return "hangs" if limit_s and self.busy_s >= limit_s and not self.reboots else self.fate

    @property
    def busy_s(self) -> float:
        """How long its waits take, leaving out any that is for ever."""
        return sum(n for name, n in self.steps if name in _WAITS and n != FOR_EVER)

    @property
    def padding(self) -> int:
        return next((int(n) for name, n in reversed(self.steps) if name == "pad"), 0)

    @property
    def needs_calls(self) -> bool:
        """Only the Python interpreter, beside the harness, can act these out."""
        return any(step.operation in ("swallow", "hold") for step in self.steps)

    @property
    def status(self) -> int | None:
        """Its exit code, or its signal."""
        return next((int(n) for name, n in self.steps if name in ("exit", "signal")), None)

    @property
    def is_careless(self) -> bool:
        """Whether it may spoil its own session, in ways that depend on the server."""
        return any(name in _SPOILING for name, _ in self.steps)

    @property
    def guarantees(self) -> tuple[str, ...]:
        """Those that it puts to the test. If it lives on, the first is broken."""
        operations = {step.operation for step in self.steps}
        hazards = tuple(name for name, signs in _HAZARDS.items() if operations & signs)
        return hazards or ((g.WORK_STOPS,) if self.fate == "hangs" else ())

    @property
    def needs_work_folder(self) -> bool:
        return bool(self.upload_bytes) or any(step.operation == "nest" for step in self.steps)

    @property
    def nominal_s(self) -> float | None:
        """The time that it reports on a sound device, if that is known beforehand."""
        return next((n for name, n in reversed(self.steps) if name == "take"), None)

    def answer(self, seed: int) -> int:
        computes = any(step.operation == "compute" for step in self.steps)
        return right_answer(seed) if computes else 0

    def program(self, hang_s: float) -> str:
        """As the interpreters read it. No hang outlasts `hang_s`, in case nothing ends it."""
        return " ".join(f"{name} {hang_s if n == FOR_EVER else n}" for name, n in self.steps)


_WAITS = ("sleep", "take", "spin", "babble", "swallow", "hold_gil", "stop")
_SPOILING = ("scribble", "close", "restrict", "fork")
_TIMED = (*_WAITS, "hold", "spawn", "daemonize", "block_exit")
_OPERATIONS = get_args(Operation)
_HARMLESS_SIGNALS = {
    signal.Signals[f"SIG{name}"]
    for name in ("CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "WINCH")
}
_HAZARDS = {
    g.DAEMONS_STOP: {"daemonize"},
    g.CHILDREN_STOP: {"spawn"},
    g.STUBBORN_WORK_STOPS: {"hold_gil", "stop", "ignore", "swallow", "block_exit"},
    g.CRASH_CONTAINED: {"exit", "signal", "print", "nest", "litter", "meddle", *_SPOILING},
}
_ENDINGS: dict[str, Fate] = {"exit": "exits", "signal": "crashes", "fail": "raises"}

# The sum of A @ B is the column sums of A times the row sums of B, which is linear in the seed.
_ROW_SUMS = [sum(1 + (k + 2 * j) % 5 for j in range(SIZE)) for k in range(SIZE)]
_SLOPE = SIZE * sum(_ROW_SUMS)
_OFFSET = sum(_ROW_SUMS[k] * (i * k % 7) for i in range(SIZE) for k in range(SIZE))


def right_answer(seed: int) -> int:
    """The sum of A @ B, where A[i][k] = seed + i*k % 7 and B[k][j] = 1 + (k + 2j) % 5."""
    return _SLOPE * seed + _OFFSET
