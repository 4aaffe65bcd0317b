"""What the stack reports as it works. Each event is one line of a log; none holds a match key."""

from typing import ClassVar, Literal

from msgspec import Struct

from rpcstack.protocol.endings import Exit


class Event(Struct, frozen=True, tag=True, tag_field="event"):
    is_trouble: ClassVar[bool] = False


class Trouble(Event, frozen=True):
    is_trouble: ClassVar[bool] = True


class Listening(Event, frozen=True):
    daemon: str
    address: str
    reach: str

    def __str__(self) -> str:
        return f"{self.daemon} listening on {self.address}: {self.reach}"


class PeerRefused(Trouble, frozen=True):
    peer: str
    reason: str

    def __str__(self) -> str:
        return f"refused {self.peer}: {self.reason}"


class DeviceChanged(Event, frozen=True):
    device: str
    change: Literal["joined", "left", "fell silent", "spoke again"]

    def __str__(self) -> str:
        return f"{self.device} {self.change}"


class Registered(Event, frozen=True):
    tracker: str
    key: str

    def __str__(self) -> str:
        return f"registered as {self.key} with {self.tracker}"


class Disconnected(Trouble, frozen=True):
    reason: str

    def __str__(self) -> str:
        return f"{self.reason}; trying again until it answers"


class SessionBegan(Event, frozen=True):
    counter: int
    client: str
    limit_s: float | None

    def __str__(self) -> str:
        limit = "no limit" if self.limit_s is None else f"a limit of {self.limit_s:g} s"
        return f"session {self.counter} began for {self.client} with {limit}"


class SessionFailed(Trouble, frozen=True):
    counter: int
    reason: str

    def __str__(self) -> str:
        return f"session {self.counter} failed: {self.reason}"


class ServerStarted(Event, frozen=True):
    pid: int

    def __str__(self) -> str:
        return f"server {self.pid} started"


class ServerReady(Event, frozen=True):
    pid: int

    def __str__(self) -> str:
        return f"server {self.pid} is ready"


class ServerEnded(Trouble, frozen=True):
    pid: int
    status: int
    killed: bool  # By the launcher.
    reason: str
    relaunch_s: float

    def __str__(self) -> str:
        ending = "was killed" if self.killed else Exit(self.status)
        return f"server {self.pid} {ending} ({self.reason}); relaunching in {self.relaunch_s:g} s"


class GrantExpired(Trouble, frozen=True):
    waited_s: float

    def __str__(self) -> str:
        return f"a grant went unused for {self.waited_s:g} s and has expired; offering a new one"


class Stuck(Trouble, frozen=True):
    def __str__(self) -> str:
        return "a job is stuck and cannot be killed; the device is out until it ends"


class LeftBehind(Trouble, frozen=True):
    folder: str

    def __str__(self) -> str:
        return f"a job left something in {self.folder} that cannot be removed"


class Output(Trouble, frozen=True):
    """A line that a kernel, a library or a traceback printed."""

    text: str

    def __str__(self) -> str:
        return self.text


class LinesDropped(Trouble, frozen=True):
    count: int

    def __str__(self) -> str:
        return f"{self.count} lines were dropped, because the log was not read fast enough"


class Stopped(Trouble, frozen=True):
    """The error that ends a daemon."""

    reason: str

    def __str__(self) -> str:
        return self.reason


class Waiting(Trouble, frozen=True):
    key: str
    tracker: str
    waited_s: float

    def __str__(self) -> str:
        return f"waiting for a {self.key} device from {self.tracker}, {self.waited_s:.0f} s so far"


class GrantFailed(Trouble, frozen=True):
    reason: str

    def __str__(self) -> str:
        return f"{self.reason}; asking for another device"


class Retrying(Trouble, frozen=True):
    trial: int
    reason: str
    device: str  # Of its last try.

    def __str__(self) -> str:
        return f"trying trial {self.trial} again after {self.device}: {self.reason}"


class ReferenceFailed(Trouble, frozen=True):
    device: str
    reason: str

    def __str__(self) -> str:
        return f"a reference failed on {self.device}: {self.reason}"


class Resting(Trouble, frozen=True):
    device: str
    reason: str

    def __str__(self) -> str:
        return f"resting {self.device}, which {self.reason}"


class Returned(Trouble, frozen=True):
    """Not trouble in itself, but whoever saw the rest begin must see it end."""

    device: str
    rested_s: float

    def __str__(self) -> str:
        return f"{self.device} returns to work after {self.rested_s:.1f} s"


class AllResting(Trouble, frozen=True):
    key: str
    reason: str

    def __str__(self) -> str:
        return f"every {self.key} device is resting; waiting for one to recover ({self.reason})"


class FarmSlowed(Trouble, frozen=True):
    factor: float

    def __str__(self) -> str:
        return (
            f"the whole farm has slowed: its fastest device takes {self.factor:.1f} times as long "
            "as before; going on, though earlier timings are not comparable with later ones"
        )


class BehindProxy(Trouble, frozen=True):
    address: str

    def __str__(self) -> str:
        return (
            f"the devices behind the proxy at {self.address} cannot be told apart, so none of "
            "them will be rested and their timings are not compared"
        )


class ReferenceUnusable(Trouble, frozen=True):
    trial: int
    reason: str

    def __str__(self) -> str:
        return f"trial {self.trial} can no longer serve as a reference: {self.reason}"


class Unconfirmed(Trouble, frozen=True):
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
    speed: float | None  # As a share of the fastest device's.

    def __str__(self) -> str:
        speed = "unknown" if self.speed is None else f"{self.speed:.2f}"
        return (
            f"{self.device}: {self.trials} trials, {self.failures} failures, "
            f"{self.references} references, rested {self.rested_s:.1f} s, speed {speed}"
        )


class RunEnded(Event, frozen=True):
    devices: list[DeviceTally]

    @property
    def is_trouble(self) -> bool:  # type: ignore[override]
        return any(tally.failures or tally.rested_s for tally in self.devices)

    def __str__(self) -> str:
        return "\n  ".join(["summary by device:", *map(str, self.devices)])


class NothingMeasured(Trouble, frozen=True):
    trials: int
    last_error: str

    def __str__(self) -> str:
        return f"all {self.trials} trials failed; the last error was: {self.last_error}"


AnyEvent = (
    Listening
    | PeerRefused
    | DeviceChanged
    | Registered
    | Disconnected
    | SessionBegan
    | SessionFailed
    | ServerStarted
    | ServerReady
    | ServerEnded
    | GrantExpired
    | Stuck
    | LeftBehind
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
    | FarmSlowed
    | BehindProxy
    | ReferenceUnusable
    | Unconfirmed
    | RunEnded
    | NothingMeasured
)
