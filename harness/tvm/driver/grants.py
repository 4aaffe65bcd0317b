"""The stack's own clients, set to a target's pace, with each grant recorded."""

from collections.abc import Callable
from contextlib import suppress

import trio

from harness.history.description import Limits
from harness.history.recorder import Recorder
from harness.targets.fleet import Device, Fleet
from harness.tvm.events import Granted
from harness.tvm.site import Site
from rpcstack.client import Devices, Patience, RpcError, Session
from rpcstack.host import Host
from rpcstack.protocol.address import Address
from rpcstack.protocol.tracker import Grant


def patience_for(limits: Limits) -> Patience:
    """Clients outwait the grace, so that their silence is evidence."""
    return Patience(limits.reply_s, limits.grace_s + limits.slack_s, limits.hang_s)


class GrantRecorder:
    """Makes the clients of one farm, and notes what the tracker grants them."""

    def __init__(self, site: Site, limits: Limits, fleet: Fleet, recorder: Recorder) -> None:
        self.limits = limits
        self.patience = patience_for(limits)
        self._site = site
        self._fleet = fleet
        self._recorder = recorder
        self._servers: dict[Grant, int | None] = {}

    def devices(self, key: str, limit_s: float | None, priority: int = 1) -> Devices:
        host, tracker = self._site.host, self._site.tracker_address
        devices = _WatchedDevices(
            host, tracker, key, limit_s=limit_s, priority=priority, patience=self.patience
        )
        devices.on_grant, devices.may_use = self._note, self._site.may_use
        return devices

    def redeem(self, grant: Grant, key: str) -> tuple[Device, int | None]:
        """The device on which a session has just opened, and the pid of the server there."""
        device = self._fleet.at(grant.address, key)
        assert device, f"a session was opened at {grant.address}, where no device is"
        pid = device.server_pid()
        # If the server changed meanwhile, we cannot tell which of them answered.
        return device, pid if pid == self._servers.pop(grant, None) else None

    def _note(self, grant: Grant, key: str) -> None:
        device = self._fleet.at(grant.address, key)
        self._servers[grant] = device.server_pid() if device else None
        name = device.name if device else str(grant.address)
        self._recorder.add(Granted(self._recorder.now(), name, grant.match_key, str(grant.address)))


async def hand_back(host: Host, grant: Grant, patience: Patience) -> None:
    """By using it: a server would wait for its client for seconds, or minutes."""
    # Shielded, or a wait that ends just now would strand that device. Patience bounds it.
    with suppress(RpcError), trio.CancelScope(shield=True):
        (await Session.open(host, grant, patience.reply_s, patience)).close()


class _WatchedDevices(Devices):
    """A client that tells of each grant."""

    on_grant: Callable[[Grant, str], None]
    may_use: Callable[[Address], bool]

    async def request(self, on_wait: Callable[[], None] = lambda: None) -> Grant:
        while not self.may_use((grant := await super().request(on_wait)).address):
            await hand_back(self.host, grant, self.patience)
        self.on_grant(grant, self.key)
        return grant
