"""The devices of one scenario."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from harness.errors import Unsupported
from harness.history.events import Ailment, DeviceAdded, ResourceCount, SessionOpened
from harness.history.recorder import Recorder
from harness.kernels import Kernel
from harness.targets.machines import DeviceMachine, Machine
from rpcstack.protocol.address import Address


class DeviceKind(NamedTuple):
    """How a device is run, in the fields of the event DeviceAdded."""

    policy: str = "unknown"
    isolated: bool | None = None
    flags: Any = None
    longest_limit_s: float | None = None
    notices_leaving: bool = False
    is_cleared_from_afar: bool = False


@dataclass(eq=False)
class Device:
    """One device, as a scenario sees it."""

    name: str
    key: str
    address: Address  # Where it was last known to listen.
    boot_s: float
    _machine: DeviceMachine | None
    kind: DeviceKind = DeviceKind()
    sessions: list[SessionOpened] = field(default_factory=list, repr=False)
    reboots: int = 0
    served_at: float = -1  # When the last session that gave a result began.
    running_job: int | None = None
    at_rest: ResourceCount | None = None  # What it held when it first served.
    ailments: list[tuple[Ailment, Callable[[Kernel], Kernel]]] = field(default_factory=list)
    failed: dict[Kernel, float] = field(default_factory=dict)  # With their limits, to send again.

    @property
    def machine(self) -> DeviceMachine:
        if self._machine is None:
            raise Unsupported("the harness did not start this farm, so it can only send it kernels")
        return self._machine

    @property
    def programs(self) -> Sequence[Machine]:
        return self._machine.programs if self._machine else ()

    @property
    def counters(self) -> list[int | None]:
        """The serving loop's counter at each session. None if the target has no counter."""
        return [session.counter for session in self.sessions]

    @property
    def server_pids(self) -> list[int | None]:
        return [session.server_pid for session in self.sessions]

    @property
    def match_keys(self) -> list[str]:
        return [session.match_key for session in self.sessions]

    def as_it_runs(self, kernel: Kernel) -> tuple[Kernel, Ailment | None]:
        """What its ailments make of a kernel, and the one that did so last."""
        cause, paces = None, [one for one in self.ailments if one[0] != "sick"]
        # It has one speed at a time. A product of several could be any.
        for ailment, affect in (one for one in self.ailments if one not in paces[:-1]):
            if (changed := affect(kernel)) != kernel:
                kernel, cause = changed, ailment
        return kernel, cause

    def note_failure(self, kernel: Kernel, limit_s: float | None, is_silent: bool) -> None:
        is_its_own = kernel.fate_under(limit_s) != "returns" and not self.ailments
        if is_its_own and limit_s and not (is_silent or kernel.reboots or kernel.wedges):
            self.failed[kernel] = limit_s

    def is_at(self, address: Address) -> bool:
        return self._machine.owns(address) if self._machine else address == self.address

    def server_pid(self) -> int | None:
        return self._machine.server_pid() if self._machine else None


class Fleet:
    """The devices that a scenario has added or met, in that order."""

    def __init__(self, recorder: Recorder, meets_strangers: bool) -> None:
        self.devices: list[Device] = []
        self._recorder = recorder
        self._meets_strangers = meets_strangers

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(device.key for device in self.devices))

    def under(self, key: str) -> list[Device]:
        return [device for device in self.devices if device.key == key]

    def add(self, device: Device) -> None:
        self.devices.append(device)
        self._recorder.add(DeviceAdded(self._recorder.now(), device.name, device.key, *device.kind))

    def at(self, address: Address, key: str) -> Device | None:
        """Of a farm that we did not start, one device is tried. It is met when it is granted."""
        if self._meets_strangers:
            if not self.devices:
                self.add(Device(str(address), key, address, 0, None))
            device: Device | None = self.devices[0]
        else:
            device = next((device for device in self.devices if device.is_at(address)), None)
        if device:
            device.address = address
        return device
