"""What a target says of itself: its pace, what it can do, and how its dialect differs."""

import math
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct, structs

from harness.errors import Unsupported, WrongUse
from harness.history.remarks import Race, Remark

Seconds = Annotated[float, Meta(gt=0, le=86_400)]

Capability = Literal[
    "counter",  # Match keys end in `:COUNTER-SECRET`.
    "launcher",  # It is `rpcstack server --log-json`: it takes policy classes, and logs relaunches.
    "flags",  # More of rpcstack's flags may be added at the end of its commands.
    "ipv6",  # Its commands work when {host} is ::1.
    "start",  # The harness starts its tracker and servers, and is their only client.
    "reboot",
    "local",  # The harness can see and signal its processes, and read its files.
    "processes",  # They are real ones, on this machine.
    "simulated",
    "board",  # Its watchdog is a gateway, and the board behind that can be hurt on its own.
    "server",  # Jobs go to a program that runs apart from its callers.
    "sessions",  # A client can hold a device, with or without a limit, and upload files to it.
    "tracker",  # It queues clients, and grants them devices under match keys.
    "tuner",  # Batches go through rpcstack's tuner, with its retries, references and journal.
    "links",  # A device's connections can be impaired.
    "log",  # What kernels print goes to the server's own output.
]
OVERNIGHT = "Safe to leave overnight?"
ANY_SYSTEMS_QUESTION = "Safe from a job that hangs or crashes?"
TVM = "tvm"
TVM_CAPABILITIES: tuple[Capability, ...] = (
    "server",
    "sessions",
    "tracker",
    "tuner",
    "links",
    "log",
)
Trait = Literal[
    "whole-number-timeouts",  # It changes nothing: every limit that is sent is whole.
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
    """The times that a target is judged by. The defaults suit stock TVM's pace."""

    session_s: Seconds = 2  # The limit that sessions ask for.
    grace_s: Seconds = 2  # After which an overdue job must be gone.
    slack_s: Seconds = 1  # Noise from scheduling and the network.
    heartbeat_s: Seconds = 2  # How often an idle server polls its tracker.
    reconnect_s: Seconds = 7  # To register with a tracker that has come back.
    start_s: Seconds = 60  # For a tracker or a server to start.
    recover_s: Seconds = 15  # To serve again, once faults have stopped.
    boot_s: Seconds = 0.5  # How long a rebooted device stays away.
    outage_s: Seconds = 70  # A long tracker outage.
    long_run_s: Seconds = 10  # The long experiment.
    hang_s: Seconds = 90  # After which an injected hang ends by itself.

    def __post_init__(self) -> None:
        # As the client sends it. Scenarios take their times from it.
        structs.force_setattr(self, "session_s", math.ceil(self.session_s))

    @property
    def notice_s(self) -> float:
        """To notice a silent peer or an unused grant: 10 s at the usual heartbeat."""
        return 5 * self.heartbeat_s + self.slack_s

    @property
    def reply_s(self) -> float:
        """The patience of the harness's clients. The tuner's pauses are shares of it."""
        return self.notice_s / 2


class Description(Struct, frozen=True):
    """All that checks and scenarios may know of a target."""

    name: str
    limits: Limits
    capabilities: tuple[Capability, ...] = ()
    traits: tuple[Trait, ...] = ()
    policies: tuple[str, ...] = ("kill-worker",)
    driver: str = TVM
    most_devices: int | None = None  # That can run at once.
    has_one_limit: bool = False  # Its server is started with `limits.session_s`, for all jobs.
    race: Race | None = None
    question: str = OVERNIGHT  # That its report answers.
    remarks: tuple[Remark, ...] = ()

    @property
    def is_simulated(self) -> bool:
        return "simulated" in self.capabilities

    def without_tracker(self) -> "Description":
        """As its servers are when clients reach them directly, or through a proxy."""
        lost = "tracker", "tuner", "counter", "links"
        kept = tuple(capability for capability in self.capabilities if capability not in lost)
        return structs.replace(self, capabilities=kept)

    def require(self, *capabilities: Capability) -> None:
        """Raise Unsupported if it lacks any of these."""
        vet_capabilities(*capabilities)
        for capability in capabilities:
            if capability not in self.capabilities:
                raise Unsupported(f"{self.name} lacks the capability '{capability}'")
