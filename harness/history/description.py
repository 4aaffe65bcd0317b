"""What a target says of itself: its pace, what it can do, and how its dialect differs."""

import math
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct, field, structs

from harness.errors import Unsupported, WrongUse
from harness.guarantees import MEANINGS, USUALLY_REQUIRED
from harness.history.remarks import Race, Remark

Seconds = Annotated[float, Meta(gt=0, le=86_400)]

# Every system knows them all, so that a scenario which needs another's is passed over.
Capability = Literal[
    "start",  # The harness starts it, and is its only caller.
    "reboot",
    "local",  # The harness can see and signal its processes, and read its files.
    "processes",  # They are real ones, on this machine.
    "simulated",
    "server",  # Jobs go to a program that runs apart from its callers.
    "calls",  # Each job is one call of a Driver, and many can be made at once.
    "fractions",  # A call can have a limit of its own that is less than a second.
    "deadlines",  # A call has a limit of its own, which counts from the call.
    "broker",  # Its server takes jobs from one.
    "sessions",  # A caller can hold a device, with or without a limit, and upload files to it.
    "links",  # A device's connections can be impaired.
    "log",  # What jobs print goes to the server's own output.
    "tracker",  # It queues callers, and grants them devices.
    "tuner",  # Batches get retries, references and a journal.
    # The engine never asks about these. docs/targets.md and docs/scenarios.md define them.
    "counter",
    "launcher",
    "flags",
    "ipv6",
    "board",
]
QUESTION = "Safe from a job that hangs or crashes?"
Origin = Literal["call", "start"]  # Of a limit.
Trait = Literal[
    "whole-number-timeouts",  # It takes no fraction of a second, so each limit is rounded up.
    "no-error-on-expiry",  # It just closes the session.
    "no-error-on-crash",
    "no-error-on-full-disk",  # An upload that does not fit seems to succeed.
]


def vet_capabilities(*names: object) -> None:
    """No target has a misspelt one, so whatever needs it would be passed over for ever."""
    for name in names:
        if name not in (known := get_args(Capability)):
            raise WrongUse(f"there is no capability {name!r}; there are: {', '.join(known)}")


class Limits(Struct, frozen=True, forbid_unknown_fields=True):
    """The times that a target is judged by. docs/targets.md defines each."""

    session_s: Seconds = 2  # The limit that sessions ask for.
    grace_s: Seconds = 2  # After which an overdue job must be gone.
    slack_s: Seconds = 1  # Noise from scheduling and the network.
    heartbeat_s: Seconds = 2  # How often an idle server polls its tracker.
    reconnect_s: Seconds = 7  # To register with a tracker that has come back.
    start_s: Seconds = 60  # For a tracker or a server to start.
    recover_s: Seconds = 15  # To serve again, once faults have stopped.
    boot_s: Seconds = 0.5  # How long a rebooted device stays away.
    outage_s: Seconds = 70  # A long tracker outage.
    long_run_s: Seconds = 10  # The long experiment, and the long watch.
    hang_s: Seconds = 90  # After which an injected hang ends by itself.

    def rounded_up(self) -> "Limits":
        """For a system that takes whole seconds. Scenarios take their times from what is sent."""
        return structs.replace(self, session_s=math.ceil(self.session_s))

    def inside(self, limit_s: float) -> float:
        """The longest that a job can take, and be sure to keep this limit."""
        return max(limit_s - self.slack_s, limit_s / 4)

    @property
    def notice_s(self) -> float:
        """To notice a silent peer or an unused grant: 10 s at the usual heartbeat."""
        return 5 * self.heartbeat_s + self.slack_s

    @property
    def reply_s(self) -> float:
        """The patience of the harness's clients. The tuner's pauses are shares of it."""
        return self.notice_s / 2


class Words(Struct, frozen=True):
    """What a system's users call things."""

    device: str = "service"
    session: str = "call"
    client: str = "caller"
    trial: str = "job"  # Of a batch.
    batches: str = "caller"  # The lane of whoever sends them.
    shared: str = "harness"  # The lane of a fault that is aimed at no device.


class Description(Struct, frozen=True):
    """All that checks and scenarios may know of a target."""

    name: str
    limits: Limits
    capabilities: tuple[Capability, ...] = ()
    traits: tuple[Trait, ...] = ()
    policies: tuple[str, ...] = ("kill-worker",)
    driver: str = ""
    most_devices: int | None = None  # That can run at once.
    has_one_limit: bool = False  # Its server is started with `limits.session_s`, for all jobs.
    counts_from_start: bool = False  # Of a job, so that its limit leaves out any wait in a queue.
    race: Race | None = None
    question: str = QUESTION  # That its report answers.
    remarks: tuple[Remark, ...] = ()
    words: Words = Words()
    guarantees: dict[str, str] = field(default_factory=lambda: MEANINGS)  # With their meanings.
    required: tuple[str, ...] = USUALLY_REQUIRED
    obtainable: dict[Capability, str] = {}  # What it lacks but could have, and how.

    @property
    def is_simulated(self) -> bool:
        return "simulated" in self.capabilities

    @property
    def has_sessions(self) -> bool:
        return "sessions" in self.capabilities

    def require(self, *capabilities: Capability) -> None:
        """Raise Unsupported if it lacks any of these."""
        vet_capabilities(*capabilities)
        for capability in capabilities:
            if capability not in self.capabilities:
                how = f"; {self.obtainable[capability]}" if capability in self.obtainable else ""
                raise Unsupported(f"{self.name} lacks the capability '{capability}'{how}")
