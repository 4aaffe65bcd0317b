"""What every farm says of itself: its question, its words and its own guarantees."""

from typing import Any

from harness.guarantees import MEANINGS
from harness.history.description import Capability, Description, Limits, Words

DRIVER = "tvm"
TRACKER = "tracker"
TUNER = "tuner"
CAPABILITIES: tuple[Capability, ...] = "server", "sessions", "tracker", "tuner", "links", "log"

COUNTER_RESETS = "counter-resets"
REGISTERS_AGAIN = "registers-again"
QUEUE_TRUE = "queue-true"
BLAME_RIGHT = "blame-right"
TIMINGS_TRUE = "timings-true"
FLAGS_OBEYED = "flags-obeyed"
GUARANTEES = MEANINGS | {
    COUNTER_RESETS: "A server's count of sessions restarts exactly when its serving loop is new.",
    REGISTERS_AGAIN: "A device is offered again under a fresh key, which alone admits a client.",
    QUEUE_TRUE: "The tracker's figures are right, and it grants each offer once and in turn.",
    BLAME_RIGHT: "A candidate is blamed only for its own failures, after fair retries.",
    TIMINGS_TRUE: "No timing of a slow or a falsely fast device is recorded.",
    FLAGS_OBEYED: "The tracker and the server do what their flags say.",
}
_NEEDS = {COUNTER_RESETS: "counter", FLAGS_OBEYED: "flags"}


def describe(
    name: str, limits: Limits, capabilities: tuple[Capability, ...], **more: Any
) -> Description:
    """A guarantee that its checks could not judge would be kept without evidence."""
    lacking = {name for name, need in _NEEDS.items() if need not in capabilities}
    guarantees = {name: text for name, text in GUARANTEES.items() if name not in lacking}
    return Description(
        name,
        limits.rounded_up(),  # A fraction aborts TVM's C++ server.
        capabilities,
        driver=DRIVER,
        question="Safe to leave overnight?",
        words=Words("device", "session", "client", "trial", batches=TUNER, shared=TRACKER),
        guarantees=guarantees,
        required=tuple(guarantees),  # An abandoned job would keep its device from everyone.
        **more,
    )
