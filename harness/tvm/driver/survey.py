"""Finding every device that a running farm has under a key, and examining each without harm."""

import math
from collections.abc import Awaitable, Callable
from contextlib import closing
from typing import Generic, NamedTuple, TypeVar

import trio

from harness.errors import WrongUse
from harness.tvm.driver.grants import hand_back
from harness.tvm.driver.ports import explain_unreachable, probe_port
from rpcstack.client import DeviceUnreachable, Patience, RpcError, Session, TrackerClient
from rpcstack.host.linux import LinuxHost
from rpcstack.protocol.address import Address
from rpcstack.protocol.tracker import Grant, Summary

T = TypeVar("T")

_PAUSE_S = 0.1  # After a grant that was of no use, which may come straight back.


class Listing(NamedTuple):
    """What a tracker says that it has under one key."""

    addresses: list[Address]
    total: int  # More than its addresses, behind a proxy.


class Absence(NamedTuple):
    """Why a device did not serve."""

    text: str
    is_out_of_reach: bool = False


async def list_devices(address: Address, key: str) -> Listing:
    """Only looks."""
    summary = await _read_summary(address)
    if not (listing := _list(summary, key)).total:
        known = sorted(other for other in summary.queue_info if summary.queue(other).total)
        raise WrongUse(
            f"the tracker at {address} has no device under the key {key!r}; "
            f"it has {', '.join(map(repr, known)) or 'none at all'}"
        )
    return listing


async def _read_summary(address: Address) -> Summary:
    try:
        with closing(await TrackerClient.connect(LinuxHost(), address)) as tracker:
            return await tracker.summary()
    except RpcError as error:
        raise WrongUse(str(error)) from None


def _list(summary: Summary, key: str) -> Listing:
    """A device that is listed as unresponsive counts too."""
    servers = [server for server in summary.server_info if server.device_key == key]
    # A stock tracker lists a rebooted device twice, until it notices that the old one has gone.
    addresses = sorted({Address(one.addr[0] or "", one.addr[1]) for one in servers if one.addr})
    return Listing(
        addresses, len(addresses) + max(0, (summary.queue(key).total or 0) - len(servers))
    )


class Survey(Generic[T]):
    """Takes grants until each listed device has been examined, or no new one comes."""

    def __init__(
        self, tracker: Address, key: str, examine: Callable[[Session], Awaitable[T]]
    ) -> None:
        self.examined: dict[Address, T] = {}
        self.absent: dict[Address, Absence] = {}
        self._tracker = tracker
        self._key = key
        self._examine = examine
        self._unlisted: set[Address] = set()

    async def run(self, listing: Listing, within_s: float) -> None:
        deadline = trio.current_time() + within_s
        try:
            with closing(await TrackerClient.connect(LinuxHost(), self._tracker)) as tracker:
                while self._missing(listing) or len(self.examined) < listing.total:
                    with trio.move_on_at(deadline) as waiting:
                        grant = await tracker.request(self._key)
                    if waiting.cancelled_caught:
                        break
                    if await self._visit(grant, within_s):
                        deadline = trio.current_time() + within_s
                    else:
                        await trio.sleep(_PAUSE_S)
        except RpcError as error:
            raise WrongUse(str(error)) from None
        for address in self._missing(listing):
            never = f"the tracker lists it, but did not grant it in {within_s:g} s"
            self.absent.setdefault(address, Absence(f"{never}: it is wedged, or somebody holds it"))

    async def _visit(self, grant: Grant, limit_s: float) -> bool:
        """Whether one more device has been examined."""
        host, address = LinuxHost(), grant.address
        if address in self.examined:
            await hand_back(host, grant, Patience())
            return False
        try:
            with await Session.open(host, grant, math.ceil(limit_s)) as session:
                if address not in _list(await _read_summary(self._tracker), self._key).addresses:
                    self._unlisted.add(address)
                self.examined[address] = await self._examine(session)
        except RpcError as error:
            self.absent[address] = Absence(str(error))
            if isinstance(error, DeviceUnreachable):
                port = await probe_port(host, address, limit_s)
                if problem := explain_unreachable(address, port):
                    self.absent[address] = Absence(problem, is_out_of_reach=True)
            return False
        self.absent.pop(address, None)
        return True

    def _missing(self, listing: Listing) -> list[Address]:
        """A stock tracker lists TVM 0.8 under the first port that it tried, not its true one."""
        granted = {*self.examined, *self.absent}
        unlisted_hosts = [one.host for one in self._unlisted if one not in listing.addresses]
        missing = []
        for address in listing.addresses:
            if address not in granted and address.host in unlisted_hosts:
                unlisted_hosts.remove(address.host)
            elif address not in self.examined:
                missing.append(address)
        return missing
