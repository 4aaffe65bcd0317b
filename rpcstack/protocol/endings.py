"""Why a server ended a session, in the words of its last exception packet."""

import re
import signal

from msgspec import Struct

_STARVED = "most of it spent waiting for the client or with the device stalled"
_LOST = "RPCSessionLostError: "


class Expired(Struct, frozen=True):
    """The session outlived its limit. A starved job had less than half of that time to run."""

    starved: bool = False

    def __str__(self) -> str:
        return "the session's time ran out" + (f", {_STARVED}" if self.starved else "")


class Exit(Struct, frozen=True):
    """How a process ended: its exit code, or minus the signal that killed it."""

    status: int

    def __str__(self) -> str:
        if self.status >= 0:
            return f"exited with code {self.status}"
        names = {int(known): f" ({known.name})" for known in signal.Signals}
        return f"was killed by signal {-self.status}{names.get(-self.status, '')}"


class Lost(Struct, frozen=True):
    """The session broke off behind a gateway, which cannot see how its job ended."""

    reason: str

    def __str__(self) -> str:
        return self.reason


Ending = Expired | Exit | Lost
FAILURE_KINDS = "timeout", "crash", "exit", "lost", "abandoned"


def describe(ending: Ending) -> str:
    if isinstance(ending, Expired):
        # TVM's client turns this prefix into an error type of the same name.
        return f"RPCSessionTimeoutError: {ending}"
    if isinstance(ending, Lost):
        return f"{_LOST}{ending}"
    return f"RPCWorker{'Exit' if ending.status >= 0 else 'Crash'}Error: the worker {ending}"


def recognise(message: str) -> Ending | None:
    """The ending that an exception's text tells of. None is an error that ends nothing."""
    if message.startswith("RPCSessionTimeoutError: "):
        return Expired(starved=_STARVED in message)
    if message.startswith(_LOST):
        return Lost(message.removeprefix(_LOST))
    if found := re.match(r"RPCWorker(Exit|Crash)Error: \D*(\d{1,3})", message):
        return Exit(int(found[2]) if found[1] == "Exit" else -int(found[2]))
    return None


def count_failure(failures: dict[str, int] | None, ending: Ending | None) -> dict[str, int]:
    """The counts by kind, with one more. With no ending, the client left while its job ran."""
    match ending:
        case Expired():
            kind = "timeout"
        case Exit(status):
            kind = "exit" if status >= 0 else "crash"
        case Lost():
            kind = "lost"
        case None:
            kind = "abandoned"
    failures = failures or {}
    return failures | {kind: failures.get(kind, 0) + 1}
