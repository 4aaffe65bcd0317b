"""A plan: a fleet, a policy, a workload and a schedule of faults. It is also the replay file."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Annotated, Generic, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, structs

from harness.explore.menu import load_faults
from harness.faults import Fault
from harness.history.description import Description
from harness.kernels import Kernel
from harness.targets.machines import Profile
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
ANY_SYSTEMS_MOMENTS = "at once", "while a kernel runs", "at the deadline"
Duration = Annotated[float, Meta(ge=0, le=3600)]
F = TypeVar("F", bound=Fault)  # To read a file: the union of the faults that it may name.


class PlannedFault(Struct, Generic[F], frozen=True, forbid_unknown_fields=True):
    """After a pause, wait for the moment on that device, and inject the fault."""

    after_s: Duration
    moment: Moment
    device: Annotated[int, Meta(ge=0)]
    fault: F
    for_s: Duration


class _OwnFaults(Struct):
    """What must be read of a replay file before the rest can be."""

    own_faults: tuple[str, ...] = ()


class Plan(Struct, Generic[F], frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One schedule of faults, and the farm and the work that meet it."""

    format: int
    seed: int
    policy: str
    fleet: Annotated[list[Profile], Meta(min_length=1, max_length=256)]
    workload: list[Kernel]  # Tuned on each key of the fleet.
    strikes: list[PlannedFault[F]]
    own_faults: tuple[str, ...] = ()  # Those that are not built in, as module:Class.
    target: str = "sim"  # That it was drawn for: its name, or its file.

    def __post_init__(self) -> None:
        if any(planned.device >= len(self.fleet) for planned in self.strikes):
            raise ValueError(f"a fault is aimed beyond the fleet's {len(self.fleet)} devices")

    @staticmethod
    def read(path: Path, built_in: Sequence[type[Fault]]) -> "Plan[Fault]":
        names = read_versioned(path, "json", _OwnFaults, "replay file", FORMAT).own_faults
        known = reduce(or_, [*built_in, *load_faults(names, built_in).values()])
        return read_versioned(path, "json", Plan[known], "replay file", FORMAT)  # type: ignore[valid-type]

    def write(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(msgspec.json.format(msgspec.json.encode(self)) + b"\n")

    def digest(self) -> bytes:
        return hashlib.sha256(msgspec.json.encode(self)).digest()

    def story(self, target: Description) -> list[str]:
        """What it does, in numbered steps, and in that target's words and seconds."""
        kernels = "; ".join(kernel.name for kernel in self.workload)
        scale = target.limits.session_s / SESSION_S
        if target.has_sessions:
            devices = [f"{one.model}-{number}" for number, one in enumerate(self.fleet, 1)]
            steps = [f"Start {', '.join(devices)} under {self.policy}.", f"Tune: {kernels}."]
        else:
            devices = ["the service"] * len(self.fleet)
            steps = [f"Send these jobs, one after another: {kernels}."]
        for one in sorted(self.strikes, key=lambda one: one.after_s):
            when = f"{in_words_of(target, one.moment)} on {devices[one.device]}"
            what = f"{one.fault.scaled(scale)}, for {one.for_s * scale:g} s"
            steps.append(f"After {one.after_s * scale:g} s, {when}: {what}.")
        return [f"{number}. {step}" for number, step in enumerate(steps, 1)]

    def with_less(self) -> Iterator["Plan[F]"]:
        """Plans that lack some of its faults or kernels, those that lack the most first."""
        for name, least in ("strikes", 0), ("workload", 1):
            parts = getattr(self, name)
            for size in dict.fromkeys((len(parts), len(parts) // 2, 1)):
                for start in range(0, len(parts), size) if size else ():
                    if len(rest := parts[:start] + parts[start + size :]) >= least:
                        yield structs.replace(self, **{name: rest})


def in_words_of(target: Description, text: str) -> str:
    return text if target.has_sessions else text.replace("kernel", "job")
