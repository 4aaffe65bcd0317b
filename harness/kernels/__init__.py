"""A kernel is data: a short list of operations, run by a Python, a C or a simulated interpreter."""

from typing import Literal, NamedTuple

from msgspec import Struct

Operation = Literal[
    "compute",  # The workload, in tiles of this size.
    "sleep",  # For this many seconds, beating. FOR_EVER ends at the target's hang_s.
    "take",  # Sleep for this long, and report exactly that as the time of the workload.
    "spin",
    "hold_gil",  # Spin in native code, without letting any Python thread run.
    "stop",  # SIGSTOP itself.
    "ignore",  # This signal.
    "daemonize",  # Leave a grandchild in a session of its own, which beats for this long.
    "block_exit",  # Add an exit hook that sleeps for this long.
    "exit",  # With this code.
    "signal",  # Raise this signal.
    "fail",  # Raise an ordinary error.
    "pad",  # The reply, by this many bytes.
    "print",  # This many bytes, to standard output and to standard error.
    "nest",  # Folders this deep, beside the uploaded interpreter.
    "scribble",  # Write to every descriptor from 3 up to this one.
    "close",  # Every descriptor from 3 up to this one.
    "restrict",  # The size of the files that its process may write, to this many bytes.
]
Fate = Literal["returns", "raises", "hangs", "exits", "crashes", "reboots"]

FOR_EVER = -1.0
BEAT_S = 0.05
SIZE = 16  # Of the workload's matrices. The interpreters repeat it.


class Step(NamedTuple):
    """One operation of a kernel."""

    operation: Operation
    amount: float = 0


class Kernel(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A job's program, good or faulty, as data."""

    name: str
    steps: tuple[Step, ...]
    reboots: bool = False  # The harness reboots its device once it runs.
    upload_bytes: int = 0  # Of ballast, sent before it.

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
        busy_s = sum(n for name, n in self.steps if name in _WAITS and n != FOR_EVER)
        return "hangs" if limit_s and busy_s >= limit_s and not self.reboots else self.fate

    @property
    def status(self) -> int | None:
        """Its exit code, or its signal."""
        return next((int(n) for name, n in self.steps if name in ("exit", "signal")), None)

    @property
    def is_careless(self) -> bool:
        """Whether it may spoil its own session, in ways that depend on the server."""
        return any(step.operation in ("scribble", "close", "restrict") for step in self.steps)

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


_WAITS = ("sleep", "take", "spin", "hold_gil", "stop")
_ENDINGS: dict[str, Fate] = {"exit": "exits", "signal": "crashes", "fail": "raises"}

# The sum of A @ B is the column sums of A times the row sums of B, which is linear in the seed.
_ROW_SUMS = [sum(1 + (k + 2 * j) % 5 for j in range(SIZE)) for k in range(SIZE)]
_SLOPE = SIZE * sum(_ROW_SUMS)
_OFFSET = sum(_ROW_SUMS[k] * (i * k % 7) for i in range(SIZE) for k in range(SIZE))


def right_answer(seed: int) -> int:
    """The sum of A @ B, where A[i][k] = seed + i*k % 7 and B[k][j] = 1 + (k + 2j) % 5."""
    return _SLOPE * seed + _OFFSET
