"""A plan: a fleet, a policy, a workload and a schedule of faults. It is also the replay file."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from harness import faults as f
from harness.kernels import Kernel
from harness.targets.interface import Profile
from harness.userfiles import read_versioned

FORMAT = 1
# Plans count in the simulation's seconds. On another target they shrink with its session limit.
SESSION_S = 10

Moment = Literal[
    "at once",
    "between grant and connect",
    "while a kernel runs",
    "at the deadline",
    "during a relaunch",
]
Duration = Annotated[float, Meta(ge=0, le=3600)]
PlannedFault = (
    f.Reboot
    | f.PowerCut
    | f.Freeze
    | f.KillLauncher
    | f.KillServer
    | f.KillJob
    | f.DiskFull
    | f.FailingStart
    | f.PortTaken
    | f.TrackerDown
    | f.TrackerFreeze
    | f.Partition
    | f.DeadConnection
    | f.Reset
    | f.Delay
    | f.SlowLink
    | f.Rechunk
    | f.SilentPeer
    | f.PortMonitor
    | f.BadGreeting
    | f.BadFrame
    | f.UnusedGrant
    | f.QueuedClient
    | f.UnreachableDevice
    | f.Sick
    | f.Slow
)

_LINKS: tuple[Literal["tracker", "clients"], ...] = ("tracker", "clients")
# What explorations and soaks draw from, simplest first.
MENU: tuple[PlannedFault, ...] = (
    f.Reboot(),
    f.PowerCut(),
    f.Freeze(),
    f.TrackerDown(),
    f.TrackerFreeze(),
    *(f.Reset(to) for to in _LINKS),
    *(f.Partition(to) for to in _LINKS),
    *(f.Partition(to, "from device") for to in _LINKS),
    *(f.Partition(to, "to device") for to in _LINKS),
    *(f.Delay(to, 0.7) for to in _LINKS),
    *(f.SlowLink(to, 200) for to in _LINKS),
    *(f.Rechunk(to) for to in _LINKS),
    f.DeadConnection(),
    f.KillLauncher(),
    f.KillServer(),
    f.KillJob(),
    f.DiskFull(),
    f.FailingStart(),
    f.PortTaken(),
    f.SilentPeer(70),
    f.PortMonitor(),
    f.BadGreeting("client:{key} -timeout=abc"),
    f.BadFrame("[3, oops"),
    f.UnusedGrant(),
    f.QueuedClient(),
    f.UnreachableDevice(),
    f.Sick("error"),
    f.Sick("exit"),
    f.Sick("crash"),
    f.Sick("hang"),
    f.Slow(),
    f.Slow(1.6),
)


class Strike(Struct, frozen=True, forbid_unknown_fields=True):
    """After a pause, wait for the moment on that device, and inject the fault."""

    after_s: Duration
    moment: Moment
    device: Annotated[int, Meta(ge=0)]
    fault: PlannedFault
    for_s: Duration


class Plan(Struct, frozen=True, forbid_unknown_fields=True):
    format: int
    seed: int
    policy: str
    fleet: Annotated[list[Profile], Meta(min_length=1, max_length=256)]
    workload: list[Kernel]  # Tuned on each key of the fleet.
    strikes: list[Strike]

    def __post_init__(self) -> None:
        if any(strike.device >= len(self.fleet) for strike in self.strikes):
            raise ValueError(f"a strike is aimed beyond the fleet's {len(self.fleet)} devices")

    @classmethod
    def read(cls, path: Path) -> "Plan":
        return read_versioned(path, "json", cls, "replay file", FORMAT)

    def write(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(msgspec.json.format(msgspec.json.encode(self)) + b"\n")

    def story(self) -> list[str]:
        """What it does, in numbered steps."""
        devices = [f"{one.model}-{number}" for number, one in enumerate(self.fleet, 1)]
        kernels = "; ".join(kernel.name for kernel in self.workload)
        steps = [f"Start {', '.join(devices)} under {self.policy}.", f"Tune: {kernels}."]
        for strike in sorted(self.strikes, key=lambda strike: strike.after_s):
            when = f"After {strike.after_s:g} s, {strike.moment} on {devices[strike.device]}"
            steps.append(f"{when}: {strike.fault}, for {strike.for_s:g} s.")
        return [f"{number}. {step}" for number, step in enumerate(steps, 1)]
