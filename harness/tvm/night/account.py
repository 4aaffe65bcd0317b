"""What a tracker's record says of a real farm."""

from msgspec import Struct

from harness.results.devices import DeviceAccount
from harness.results.timeline import Timeline


class QueueAccount(Struct, frozen=True):
    """The clients of one device key."""

    key: str
    grants: int
    mean_wait_s: float
    longest_wait_s: float
    deepest: int
    abandoned: int


class Night(Struct, frozen=True):
    """A record, summed up. The timeline's times run from `began`."""

    name: str
    began: float  # In seconds since 1970.
    duration_s: float
    is_running: bool  # The tracker has not said that it stopped.
    devices: list[DeviceAccount]  # Worst first.
    queues: list[QueueAccount]
    timeline: Timeline
    tracker_restarts: int
    tracker_down_s: float
    gaps: list[str]  # What is missing from the record.

    @property
    def sessions(self) -> int:
        return sum(queue.grants for queue in self.queues)

    @property
    def troubled(self) -> list[DeviceAccount]:
        return [device for device in self.devices if device.has_trouble]
