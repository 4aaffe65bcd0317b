"""What a farm's drivers share, whichever way their clients reach a server."""

import trio

from harness.drivers.async_driver import AsyncDriver, Stage
from harness.targets.fleet import DeviceKind
from harness.targets.machines import DeviceMachine, Profile
from harness.tvm.driver.peers import TvmPeers
from harness.tvm.site import Site
from rpcstack.protocol.handshake import whole_limit


class FarmDriver(AsyncDriver):
    """Speaks TVM's RPC protocol to the servers of one site."""

    def __init__(self, stage: Stage, site: Site, nursery: trio.Nursery) -> None:
        super().__init__(stage, site.testbed)
        self.site = site
        self.peers = TvmPeers(site, stage.target.limits)
        self.logs_servers = "launcher" in stage.target.capabilities
        self._nursery = nursery

    def name_device(self, profile: Profile, number: int) -> str:
        return f"{profile.model}-{number}"

    async def add_machine(self, name: str, profile: Profile, kind: DeviceKind) -> DeviceMachine:
        assert self.site.add_machine, 'it has the capability "start"'
        return await self.site.add_machine(name, profile, kind)

    def limit_as_sent(self, limit_s: float) -> float | None:
        return whole_limit(limit_s)
