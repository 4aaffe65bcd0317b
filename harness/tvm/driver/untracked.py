"""Sessions of TVM's protocol with no tracker: we dial the server, or it dials us as its proxy."""

from contextlib import closing, suppress

import trio

from harness.drivers.async_driver import Diagnosis, Grant, Session, Stage
from harness.targets.fleet import Device
from harness.tvm.driver.base import FarmDriver
from harness.tvm.driver.grants import patience_for
from harness.tvm.driver.session import TvmSession
from harness.tvm.site import Site
from rpcstack import client
from rpcstack.host import Connection, Host
from rpcstack.host.linux import LinuxHost
from rpcstack.protocol import tracker
from rpcstack.protocol.address import Address


class DirectDriver(FarmDriver):
    """Opens sessions at a server's own port, with its device key."""

    def __init__(self, stage: Stage, site: Site, nursery: trio.Nursery) -> None:
        super().__init__(stage, site, nursery)
        self._limits, self._fleet = stage.target.limits, stage.fleet
        self._host: Host = site.host

    async def is_serving(self, device: Device) -> bool:
        return device.server_pid() is not None

    async def is_idle(self, device: Device) -> bool:
        return True

    async def diagnose(self, device: Device) -> Diagnosis:
        is_there = await self.is_serving(device)
        return Diagnosis(complaint="it gives no result" if is_there else "its server is gone")

    async def open_session(
        self, key: str, limit_s: float | None, grant: Grant | None = None
    ) -> Session:
        patience = patience_for(self._limits)
        while True:
            for device in sorted(self._fleet.under(key), key=lambda one: one.served_at):
                with suppress(client.RpcError):
                    own_grant = tracker.Grant(*device.address, key)
                    opened = await client.Session.open(self._host, own_grant, limit_s, patience)
                    session = TvmSession(opened, device, None, self.site.artifact, False)
                    session.match_key = ""
                    return session
            await trio.sleep(self._limits.slack_s / 5)


class ProxyDriver(DirectDriver):
    """Plays the proxy. Both sides greet in the same form, so a call-in serves as a call-out."""

    def __init__(self, stage: Stage, site: Site, nursery: trio.Nursery) -> None:
        super().__init__(stage, site, nursery)
        self._host = self._proxy = _ProxyHost(nursery)

    async def is_serving(self, device: Device) -> bool:
        return self._proxy.has_call(device.address)


class _ProxyHost(LinuxHost):
    """To connect to an address is to take the server that has called in there."""

    def __init__(self, nursery: trio.Nursery) -> None:
        super().__init__()
        self._nursery = nursery
        self._calls: dict[Address, Connection | None] = {}

    def has_call(self, address: Address) -> bool:
        if address not in self._calls:
            self._calls[address] = None
            self._nursery.start_soon(self._take_calls, address)
        return self._calls[address] is not None

    async def connect(self, address: Address) -> Connection:
        if not (self.has_call(address) and (call := self._calls[address])):
            raise ConnectionRefusedError("no server has called in")
        self._calls[address] = None
        return call

    async def _take_calls(self, address: Address) -> None:
        with closing(await self.listen(address)) as listener:
            while True:
                try:
                    call = await listener.accept()
                finally:  # A later call is from the earlier server's successor.
                    if earlier := self._calls[address]:
                        earlier.close()
                self._calls[address] = call
