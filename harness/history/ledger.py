"""The process ledger, after the process accounting of Apache UIMA DUCC."""

from collections import Counter

from msgspec import Struct, structs

from harness.history import History
from harness.history.events import ProcessChanged, ProcessSampled, ProcessState, Retried, Usage

_LIVING = ("starting", "initializing", "running")
_CUMULATIVE = ("cpu_s", "major_faults", "collections")


class Refused(Exception):
    """An entry that cannot be true."""


class Account(Struct):
    """The ledger's entry for one process."""

    machine: str
    role: str
    pid: int
    state: ProcessState
    began_at: float  # Its initialization runs from here to `running_at`, and its run from there.
    running_at: float | None = None
    ended_at: float | None = None
    reason: str = ""
    status: int | None = None
    usage: Usage = Usage()
    peak_resident_bytes: int = 0
    peak_swap_bytes: int = 0

    def advance(self, change: ProcessChanged) -> None:
        if _rank(change.state) <= _rank(self.state):
            raise Refused(f"{self.role} {self.pid} went from {self.state} to {change.state}")
        if self.state == "running" and "initialization" in change.state:
            raise Refused(f"{self.role} {self.pid} had {change.state} after it ran")
        self.state, self.reason, self.status = change.state, change.reason, change.status
        if change.state == "running":
            self.running_at = change.t
        elif change.state not in _LIVING:
            self.ended_at = change.t
            self.usage = structs.replace(self.usage, resident_bytes=0, swap_bytes=0, descriptors=0)

    def sample(self, usage: Usage) -> None:
        if self.ended_at is not None:
            return
        news = {name: value for name, value in structs.asdict(usage).items() if value is not None}
        for name in _CUMULATIVE:
            if name in news and news[name] < (before := getattr(self.usage, name) or 0):
                raise Refused(
                    f"{name} of {self.role} {self.pid} fell from {before} to {news[name]}"
                )
        self.usage = structs.replace(self.usage, **news)
        self.peak_resident_bytes = max(self.peak_resident_bytes, usage.resident_bytes or 0)
        self.peak_swap_bytes = max(self.peak_swap_bytes, usage.swap_bytes or 0)


def _rank(state: ProcessState) -> int:
    return _LIVING.index(state) if state in _LIVING else len(_LIVING)


class WorkItems(Struct, frozen=True):
    """Tries of trials. Each one dispatched ends as completed, error, lost or preempted."""

    dispatched: int = 0
    completed: int = 0
    error: int = 0  # Held against the candidate.
    lost: int = 0  # Held against the device.
    preempted: int = 0  # The tuner was stopped.
    retried: int = 0  # By the tuner's own count.


class Ledger(Struct, frozen=True):
    """The accounts of a scenario's processes and of its work."""

    accounts: list[Account] = []
    work: WorkItems = WorkItems()
    refusals: list[tuple[float, str]] = []


def draw_up(history: History) -> Ledger:
    accounts: list[Account] = []
    latest: dict[tuple[str, int], Account] = {}  # Containers reuse each other's pids.
    refusals = []
    for event in history.events:
        try:
            if isinstance(event, ProcessSampled) and (event.machine, event.pid) in latest:
                latest[event.machine, event.pid].sample(event.usage)
            elif isinstance(event, ProcessChanged):
                known = latest.get((event.machine, event.pid))
                # The number of a dead process may be given to a new one.
                if not known or (known.ended_at is not None and event.state == "starting"):
                    known = Account(event.machine, event.role, event.pid, "starting", event.t)
                    accounts.append(known)
                    latest[event.machine, event.pid] = known
                    if event.state == "starting":
                        continue
                known.advance(event)
        except Refused as refusal:
            refusals.append((event.t, str(refusal)))
    return Ledger(accounts, _count_work(history), refusals)


def _count_work(history: History) -> WorkItems:
    names = {"ok": "completed", "abandoned": "preempted"}
    jobs = [job for tries in history.tries.values() for job in tries]
    endings = Counter(
        names.get(job.ended.outcome, "error" if job.ended.blamed else "lost") for job in jobs
    )
    retried = len(history.of(Retried))
    return WorkItems(dispatched=len(jobs), retried=retried, **endings)
