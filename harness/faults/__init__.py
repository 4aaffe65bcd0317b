"""Each fault, defined once for every target."""

from harness.faults.clients import NeverReads, QueuedClient, UnusedGrant
from harness.faults.device import (
    DiskFull,
    FailingStart,
    Freeze,
    KillJob,
    KillLauncher,
    KillServer,
    PortTaken,
    PowerCut,
    Reboot,
    ResetsOnExit,
)
from harness.faults.fault import Fault, Scene
from harness.faults.host import CleanTemporary, KillHelper, LogNotRead, OutOfMemory
from harness.faults.network import DeadConnection, Delay, Partition, Rechunk, Reset, SlowLink
from harness.faults.peers import BadFrame, BadGreeting, PortMonitor, SilentPeer
from harness.faults.sickness import Sick, Slow
from harness.faults.stubs import Crowd, RepeatedOffer, UnreachableDevice
from harness.faults.tracker import TrackerDown, TrackerFreeze

__all__ = [
    "BadFrame",
    "BadGreeting",
    "CleanTemporary",
    "Crowd",
    "DeadConnection",
    "Delay",
    "DiskFull",
    "FailingStart",
    "Fault",
    "Freeze",
    "KillHelper",
    "KillJob",
    "KillLauncher",
    "KillServer",
    "LogNotRead",
    "NeverReads",
    "OutOfMemory",
    "Partition",
    "PortMonitor",
    "PortTaken",
    "PowerCut",
    "QueuedClient",
    "Reboot",
    "Rechunk",
    "RepeatedOffer",
    "Reset",
    "ResetsOnExit",
    "Scene",
    "Sick",
    "SilentPeer",
    "Slow",
    "SlowLink",
    "TrackerDown",
    "TrackerFreeze",
    "UnreachableDevice",
    "UnusedGrant",
]
