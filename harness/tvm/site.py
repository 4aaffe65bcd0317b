"""Where the parts of one scenario's farm are."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from harness.controls import Sabotage
from harness.targets.fleet import DeviceKind
from harness.targets.machines import DeviceMachine, Profile
from harness.targets.testbed import Testbed
from harness.tvm.artifacts import Artifact
from rpcstack.host import Host
from rpcstack.protocol.address import Address


class FarmMachine(DeviceMachine):
    """A farm's device, real or simulated."""

    host: Host  # For a program of the harness's own on that machine.

    @abstractmethod
    def sabotage_starts(self, how: Sabotage | None) -> None:
        """For a server under the `Fragile` policy."""


class Site(NamedTuple):
    """A farm's testbed, and what its clients must know of it."""

    testbed: Testbed
    host: Host  # The clients'.
    tracker_address: Address
    vacant_address: Address  # Nobody listens there.
    artifact: Artifact  # The kernels' interpreter, in the form that its devices load.
    # None if the farm is already running.
    add_machine: Callable[[str, Profile, DeviceKind], Awaitable[DeviceMachine]] | None = None
    # Whether a grant there is for this scenario. Any other is handed back.
    may_use: Callable[[Address], bool] = lambda address: True
