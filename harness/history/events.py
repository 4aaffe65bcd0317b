"""Everything that the harness observes. Times are seconds since the scenario began."""

from typing import Any, Literal

from msgspec import Struct

from harness.kernels import Fate

# "abandoned": the client left before any answer.
JobOutcome = Literal["ok", "timeout", "exit", "crash", "error", "lost", "abandoned"]
Ailment = Literal["sick", "slow", "fast"]
ProcessState = Literal[
    "starting",
    "initializing",
    "running",
    "stopped",
    "failed",
    "failed initialization",
    "initialization timeout",
    "killed",
]


class Event(Struct, frozen=True, tag=True, tag_field="event", gc=False):
    """Something that the harness saw, and when."""

    t: float


class DeviceAdded(Event, frozen=True):
    """A device has been started, or met on a running farm."""

    device: str
    key: str
    policy: str
    isolated: bool | None  # Whether jobs run in workers. None: unknown.
    flags: Any = None  # The system's own settings for it.
    longest_limit_s: float | None = None  # That its server grants, whatever is asked for.
    notices_leaving: bool = False  # It promises to end a job whose caller has gone.
    is_cleared_from_afar: bool = False  # By a machine that cannot reach it while it is frozen.


class FaultBegan(Event, frozen=True):
    """A fault is about to do its harm."""

    fault: int
    name: str
    subject: str
    disturbs_sessions: bool
    stops_clock: bool
    must_fire: bool = True
    is_unreachable: bool = False  # Its device may not answer, though it is still there.


class FaultEnded(Event, frozen=True):
    """A fault has been undone."""

    fault: int
    evidence: str | None  # That it really fired.


class SessionOpened(Event, frozen=True):
    """A device has been taken. The server started its clock between `began_at` and `t`."""

    session: int
    device: str
    match_key: str  # Empty if there is no tracker.
    began_at: float
    limit_s: float | None
    counter: int | None
    server_pid: int | None  # Of the process that holds the listening port.


class SessionClosed(Event, frozen=True):
    """The client has left a session."""

    session: int


class JobBegan(Event, frozen=True):
    """A client begins to run a kernel, and this is what should come of it."""

    job: int
    session: int
    kernel: str
    fate: Fate
    status: int | None = None  # The exit code or the signal that it should end with.
    answer: int | None = None  # The right one. None: the client runs nothing, and just idles.
    trial: tuple[int, int] | None = None  # Its run, and its index there.
    upload_bytes: int = 0
    stalls: bool = False  # The client itself lets the session expire.
    is_careless: bool = False  # Its kernel may spoil its own session.
    reference: tuple[int, int] | None = None  # The trial that it repeats, to test the device.
    ailment: Ailment | None = None  # The device's, if that changed the kernel. The rest is as run.
    guarantee: str = ""  # That is broken if it lives on, if its kernel has one of its own.
    busy_s: float = 0  # How long it takes if it ends by itself.
    is_crowded: bool = False  # It was sent beside others, perhaps more than there are workers.


class JobEnded(Event, frozen=True):
    """What the client got."""

    job: int
    outcome: JobOutcome
    message: str = ""
    status: int | None = None
    answer: int | None = None
    seconds: float | None = None  # As timed on the device.
    told: bool = False  # The server said why.
    silent: bool = False  # The client gave up by its own deadline.
    blamed: bool = False  # The client holds it against the candidate.
    garbled: bool = False  # An error packet turned up inside a reply.
    code: str = ""  # The system's own name for the failure.
    # The least and the most time that passed before its limit began, if that counts from its start.
    queued_s: tuple[float, float] = (0, 0)


class JobSeen(Event, frozen=True):
    """A look at the beat file and the process table, after the client's part was over."""

    job: int
    beats: int
    alive: tuple[int, ...]
    returned: bool
    is_hidden: bool = False  # Some of it is in no process table that can be read.
    daemons: int = 0  # Among those alive.
    runs: int = 0  # A system may run a job again.
    finishes: int = 0  # Runs that came to the end of the program.


class TrialSubmitted(Event, frozen=True):
    """A candidate has joined a batch."""

    run: int
    index: int
    kernel: str
    fate: Fate
    answer: int
    nominal_s: float | None = None


class TrialRecorded(Event, frozen=True):
    """A candidate has its outcome."""

    run: int
    index: int
    outcome: str
    answer: int | None
    tries: int
    seconds: float | None = None
    unconfirmed: bool = False


class Retried(Event, frozen=True):
    """Whoever runs a batch has said that it will try a job again."""


class TunerKilled(Event, frozen=True):
    """A batch has been stopped dead, to be run again."""

    run: int


class Stalled(Event, frozen=True):
    """The farm has missed a bound on its progress."""

    what: str
    for_s: float


class ReturnAwaited(Event, frozen=True):
    """Whether a device came back in time, and if not, what is left of it."""

    device: str
    returned: bool
    waited_s: float
    complaint: str = ""
    is_listed: bool = False  # Callers would still be sent to it.


class CapacityCounted(Event, frozen=True):
    """How many jobs a device was seen to run at once."""

    device: str
    found: int
    wanted: int  # As many as it once did. 0 at the first count.


class ResourceCount(Struct, frozen=True, gc=False):
    """What one machine holds."""

    processes: int = 0
    descriptors: int = 0
    files: int = 0  # And folders, among the machine's temporary ones.
    orphans: int = 0  # Among the processes, and counted only where a pool's size may change.
    threads: int = 0  # Beside the first of each process.
    zombies: int = 0

    def exceeds(self, other: "ResourceCount") -> dict[str, int]:
        excess = {
            name: getattr(self, name) - getattr(other, name) for name in self.__struct_fields__
        }
        return {name: count for name, count in excess.items() if count > 0}


# Of a ResourceCount. Some come on first use or go on the next, so only growth is a leak.
GROWING = "descriptors", "threads", "zombies"


class CensusTaken(Event, frozen=True):
    """A machine's resources have been counted, and compared with what it may hold."""

    machine: str
    found: ResourceCount
    allowed: ResourceCount
    when: str


class ProcessChanged(Event, frozen=True):
    """A process has entered a state of the ledger."""

    machine: str
    role: str
    pid: int
    state: ProcessState
    reason: str = ""
    status: int | None = None


class Usage(Struct, frozen=True, gc=False):
    """What one process has used. What is None was not sampled."""

    cpu_s: float | None = None
    resident_bytes: int | None = None
    swap_bytes: int | None = None
    major_faults: int | None = None
    descriptors: int | None = None
    collections: int | None = None


class ProcessSampled(Event, frozen=True):
    """A process's usage has been read."""

    machine: str
    pid: int
    usage: Usage


class Logged(Event, frozen=True):
    """A program's own words. They enrich the timeline, and prove nothing."""

    source: str
    # A line of text, or a tagged record whose `str` is its sentence.
    entry: Any

    @property
    def tag(self) -> str | None:
        return None if isinstance(self.entry, str) else type(self.entry).__name__
