"""What the stack reports as it works. Each event is one line of a log; none holds a match key."""

from typing import ClassVar, Literal

from msgspec import Struct

from rpcstack.protocol.endings import Exit


def printable(text: object) -> str:
    """Spell out control characters, which could forge a log line or drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


class Event(Struct, frozen=True, tag=True, tag_field="event"):
    """One line of a log. Its `str` is the sentence that people read."""

    is_trouble: ClassVar[bool] = False

    def for_a_log(self) -> str:
        return printable(self)


class Trouble(Event, frozen=True):
    """An event that is logged as a warning."""

    is_trouble: ClassVar[bool] = True


class Listening(Event, frozen=True):
    """A daemon has bound its port."""

    daemon: str
    address: str
    reach: str

    def __str__(self) -> str:
        return f"{self.daemon} listening on {self.address}: {self.reach}"


class TrackerMoved(Trouble, frozen=True):
    """A tracker is not on the port at which its servers and clients probably look for it."""

    wanted: int
    port: int

    def __str__(self) -> str:
        return f"port {self.wanted} is in use, perhaps by another tracker; this one has {self.port}"


class HangupIgnored(Trouble, frozen=True):
    """A daemon that has no file to read again has got SIGHUP."""

    def __str__(self) -> str:
        return "got SIGHUP, and goes on; SIGTERM or SIGINT stops it"


class RebootsNotKept(Trouble, frozen=True):
    """A gateway cannot read or write its count of a device's reboots."""

    reason: str

    def __str__(self) -> str:
        return (
            f"its count of reboots does not outlast the gateway ({self.reason}); see XDG_STATE_HOME"
        )


class PeerRefused(Trouble, frozen=True):
    """A daemon has turned a peer away."""

    peer: str
    reason: str

    def __str__(self) -> str:
        return f"refused {self.peer}: {self.reason}"


class DeviceChanged(Event, frozen=True):
    """The tracker has gained or lost a device."""

    device: str
    change: Literal["joined", "left", "fell silent", "spoke again"]

    def __str__(self) -> str:
        return f"{self.device} {self.change}"


class RecordTrouble(Trouble, frozen=True):
    """The tracker's record is losing entries."""

    reason: str

    def __str__(self) -> str:
        return f"{self.reason}; serving on, and dropping entries until that passes"


class Registered(Event, frozen=True):
    """A server has joined its tracker."""

    tracker: str
    key: str

    def __str__(self) -> str:
        return f"registered as {self.key} with {self.tracker}"


class Disconnected(Trouble, frozen=True):
    """A tracker or a proxy cannot be reached."""

    reason: str

    def __str__(self) -> str:
        return f"{self.reason}; trying again until it answers"


class SessionBegan(Event, frozen=True):
    """A server has admitted a client."""

    counter: int
    client: str
    limit_s: float | None

    def __str__(self) -> str:
        limit = "no limit" if self.limit_s is None else f"a limit of {self.limit_s:g} s"
        return f"session {self.counter} began for {self.client} with {limit}"


class SessionFailed(Trouble, frozen=True):
    """A session has expired, or its worker has died."""

    counter: int
    reason: str

    def __str__(self) -> str:
        return f"session {self.counter} failed: {self.reason}"


class ServerStarted(Event, frozen=True):
    """The launcher has started a server."""

    pid: int

    def __str__(self) -> str:
        return f"server {self.pid} started"


class ServerReady(Event, frozen=True):
    """A server has given its launcher a first sign of life."""

    pid: int

    def __str__(self) -> str:
        return f"server {self.pid} is ready"


class ServerEnded(Trouble, frozen=True):
    """A server has ended, and the launcher will start another."""

    pid: int
    status: int
    killed: bool  # By the launcher.
    reason: str
    relaunch_s: float

    def __str__(self) -> str:
        ending = "was killed" if self.killed else Exit(self.status)
        return f"server {self.pid} {ending} ({self.reason}); relaunching in {self.relaunch_s:g} s"


class GrantExpired(Trouble, frozen=True):
    """A client took a grant and never connected."""

    waited_s: float

    def __str__(self) -> str:
        return f"a grant went unused for {self.waited_s:g} s and has expired; offering a new one"


class Stuck(Trouble, frozen=True):
    """SIGKILL has not ended a job."""

    def __str__(self) -> str:
        return "a job is stuck and cannot be killed; the device is out until it ends"


class LeftBehind(Trouble, frozen=True):
    """A work folder could not be removed."""

    folder: str

    def __str__(self) -> str:
        return f"a job left something in {self.folder} that cannot be removed"


class DeviceReady(Event, frozen=True):
    """A gateway's device has answered, and is clean."""

    def __str__(self) -> str:
        return "the device is ready"


class DeviceOut(Trouble, frozen=True):
    """A gateway cannot offer a device, and says what it will do about that."""

    reason: str
    recovery: str
    pause_s: float

    def __str__(self) -> str:
        pause = f", next try in {self.pause_s:g} s" if self.pause_s else ""
        return f"{self.reason} ({self.recovery}{pause})"


class DeviceRebooted(Trouble, frozen=True):
    """A gateway has found a device in another boot than before."""

    def __str__(self) -> str:
        return "the device has rebooted"


class ProcessesKilled(Trouble, frozen=True):
    """A gateway has killed what a job, or an earlier server, left on a device."""

    count: int
    names: list[str]

    def __str__(self) -> str:
        return f"killed {self.count} leftover process(es): {', '.join(self.names)}"


class DeviceOutput(Event, frozen=True):
    """A line that a command printed on a gateway's device, as stock servers do in each session."""

    text: str

    def __str__(self) -> str:
        return f"| {self.text}"


class SupervisorCrashed(Trouble, frozen=True):
    """A defect of the gateway's own has taken one device out."""

    traceback: str

    def __str__(self) -> str:
        return f"the gateway has failed, and will try this device again later: {self.traceback}"


class DevicesReloaded(Event, frozen=True):
    """A gateway has read its file again."""

    added: list[str]
    changed: list[str]
    removed: list[str]

    def __str__(self) -> str:
        groups = {"added": self.added, "changed": self.changed, "removed": self.removed}
        news = "; ".join(f"{verb} {', '.join(names)}" for verb, names in groups.items() if names)
        return f"read the device file again: {news or 'nothing is new'}"


class ReloadRefused(Trouble, frozen=True):
    """A gateway's file has become unusable."""

    reason: str

    def __str__(self) -> str:
        return f"{self.reason}; going on with the devices as they were"


class Output(Trouble, frozen=True):
    """A line that a kernel, a library or a traceback printed."""

    text: str

    def __str__(self) -> str:
        return self.text


class LinesDropped(Trouble, frozen=True):
    """The log has lost lines."""

    count: int

    def __str__(self) -> str:
        return f"{self.count} lines were dropped, because the log was not read fast enough"


class Stopped(Trouble, frozen=True):
    """The error that ends a daemon."""

    reason: str

    def __str__(self) -> str:
        return self.reason


class Waiting(Trouble, frozen=True):
    """A client has not been granted a device yet."""

    key: str
    tracker: str
    waited_s: float

    def __str__(self) -> str:
        return (
            f"waiting for a {self.key} device from {self.tracker}, {self.waited_s:.0f} s so far; "
            "rpcstack query shows which keys it has, and who holds each device"
        )


class GrantFailed(Trouble, frozen=True):
    """No session could be opened with a grant."""

    reason: str

    def __str__(self) -> str:
        return f"{self.reason}; asking for another device"


class Retrying(Trouble, frozen=True):
    """The tuner gives a trial another try."""

    trial: int
    reason: str
    device: str  # Of its last try.

    def __str__(self) -> str:
        return f"trying trial {self.trial} again after {self.device}: {self.reason}"


class ReferenceFailed(Trouble, frozen=True):
    """A device has failed a candidate that is known to be good."""

    device: str
    reason: str

    def __str__(self) -> str:
        return f"a reference failed on {self.device}: {self.reason}"


class Resting(Trouble, frozen=True):
    """The tuner has stopped giving candidates to a device."""

    device: str
    reason: str

    def __str__(self) -> str:
        return f"resting {self.device}, which {self.reason}"


class Returned(Trouble, frozen=True):
    """A rested device gets candidates again.

    Not trouble in itself, but whoever saw the rest begin must see it end.
    """

    device: str
    rested_s: float

    def __str__(self) -> str:
        return f"{self.device} returns to work after {self.rested_s:.1f} s"


class AllResting(Trouble, frozen=True):
    """The tuner has no device left to give candidates to."""

    key: str
    reason: str

    def __str__(self) -> str:
        return f"every {self.key} device is resting; waiting for one to recover ({self.reason})"


class PaceChanged(Trouble, frozen=True):
    """No device keeps the farm's pace any longer, or a larger group has another."""

    factor: float

    def __str__(self) -> str:
        return (
            f"the farm's pace has changed: its devices take {self.factor:.2g} times as long as "
            "before; going on, though earlier timings are not comparable with later ones"
        )


class BehindProxy(Trouble, frozen=True):
    """The tuner has met a proxy, which hides the devices behind it."""

    address: str

    def __str__(self) -> str:
        return (
            f"stock servers behind the proxy at {self.address} cannot be told apart, so none of "
            "them will be rested and their timings are not compared; run `rpcstack server` there"
        )


class ReferenceUnusable(Trouble, frozen=True):
    """Measuring a reference has raised an error on this machine."""

    trial: int
    reason: str

    def __str__(self) -> str:
        return f"trial {self.trial} can no longer serve as a reference: {self.reason}"


class Unconfirmed(Trouble, frozen=True):
    """Some failed trials could not be proved to be their candidates' fault."""

    trials: int
    suspect: Literal["the farm", "this machine"]
    last_error: str

    def __str__(self) -> str:
        return (
            f"{self.trials} failed trial(s) are unconfirmed: {self.suspect} may be at fault; "
            f"the last error was: {self.last_error}"
        )


class DeviceTally(Struct, frozen=True):
    """One device's part in a run."""

    device: str
    trials: int  # Measured well.
    failures: int
    references: int
    rested_s: float
    speed: float | None  # As a share of the farm's pace.

    def __str__(self) -> str:
        speed = "unknown" if self.speed is None else f"{self.speed:.2f}"
        return (
            f"{self.device}: {self.trials} trials, {self.failures} failures, "
            f"{self.references} references, rested {self.rested_s:.1f} s, speed {speed}"
        )


class RunEnded(Event, frozen=True):
    """A run is over, and this is what each device did."""

    devices: list[DeviceTally]

    @property
    def is_trouble(self) -> bool:  # type: ignore[override]
        return any(tally.failures or tally.rested_s for tally in self.devices)

    def __str__(self) -> str:
        return "\n  ".join(["summary by device:", *map(printable, self.devices)])

    def for_a_log(self) -> str:
        return str(self)


class NothingMeasured(Trouble, frozen=True):
    """Every trial of a run has failed."""

    trials: int
    last_error: str

    def __str__(self) -> str:
        return f"all {self.trials} trials failed; the last error was: {self.last_error}"


AnyEvent = (
    Listening
    | HangupIgnored
    | RebootsNotKept
    | PeerRefused
    | DeviceChanged
    | RecordTrouble
    | Registered
    | Disconnected
    | SessionBegan
    | SessionFailed
    | TrackerMoved
    | ServerStarted
    | ServerReady
    | ServerEnded
    | GrantExpired
    | Stuck
    | LeftBehind
    | DeviceReady
    | DeviceOut
    | DeviceRebooted
    | ProcessesKilled
    | DeviceOutput
    | SupervisorCrashed
    | DevicesReloaded
    | ReloadRefused
    | Output
    | LinesDropped
    | Stopped
    | Waiting
    | GrantFailed
    | Retrying
    | ReferenceFailed
    | Resting
    | Returned
    | AllResting
    | PaceChanged
    | BehindProxy
    | ReferenceUnusable
    | Unconfirmed
    | RunEnded
    | NothingMeasured
)
