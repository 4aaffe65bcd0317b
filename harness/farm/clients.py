"""The stack's own clients, set to a target's pace, with each grant recorded."""

import math
from collections.abc import Awaitable, Callable

import trio

from harness.farm.device import Device
from harness.farm.stage import Stage
from harness.farm.witness import Witness
from harness.history import events as e
from rpcstack.client import Devices
from rpcstack.protocol.tracker import Grant


class Clients:
    """Makes the clients of one farm."""

    def __init__(self, stage: Stage, reboot: Callable[[Device], Awaitable[object]]) -> None:
        self.stage = stage
        self.witness = Witness(stage)
        self.reboot = reboot
        self.servers_at_grant: dict[Grant, int | None] = {}

    def devices(self, key: str, limit_s: float | None) -> Devices:
        return _WatchedDevices(self, key, limit_s)

    async def until_running(self, device: Device) -> int | None:
        is_local = "local" in self.stage.target.capabilities

        async def is_running() -> bool:
            job = device.running_job
            return bool(job and (not is_local or (await device.machine.sight(job)).alive))

        async with self.stage.bounded(
            f"no kernel ran on {device.name}", self.stage.limits.recover_s
        ):
            await self.stage.poll(is_running, bool, math.inf)
        if not is_local:  # It cannot be seen from here, so give the call time to arrive.
            await trio.sleep(self.stage.limits.slack_s / 2)
        return device.running_job


class _WatchedDevices(Devices):
    def __init__(self, clients: Clients, key: str, limit_s: float | None) -> None:
        stage = clients.stage
        site = stage.site
        super().__init__(
            site.host, site.tracker_address, key, limit_s=limit_s, patience=stage.patience
        )
        self._clients = clients

    async def request(self, on_wait: Callable[[], None] = lambda: None) -> Grant:
        grant = await super().request(on_wait)
        stage = self._clients.stage
        device = stage.device_at(grant.address, self.key)
        self._clients.servers_at_grant[grant] = device.server_pid() if device else None
        name = device.name if device else str(grant.address)
        stage.recorder.add(e.Granted(stage.recorder.now(), name, grant.match_key))
        return grant
