"""Asking a tracker what it knows."""

from contextlib import closing, suppress

import trio

from harness.drivers.async_driver import QueueFigures, Stage
from harness.errors import WrongUse
from harness.history.events import ResourceCount
from harness.targets.fleet import Device
from harness.targets.machines import Machine
from harness.tvm.description import TRACKER
from harness.tvm.driver.grants import GrantRecorder, hand_back
from harness.tvm.driver.ports import probe_port
from harness.tvm.driver.session import as_job_error
from harness.tvm.events import QueueAwaited, QueueSeen
from harness.tvm.site import Site
from rpcstack.client import (
    DeviceUnreachable,
    KeyRefused,
    RpcError,
    Session,
    TrackerClient,
    TrackerLost,
)
from rpcstack.protocol.address import Address
from rpcstack.protocol.tracker import Grant, ServerInfo, Summary


class TrackerWatcher:
    """Reads a tracker's summary, and records each change that it shows."""

    def __init__(self, stage: Stage, site: Site, grants: GrantRecorder) -> None:
        self._target, self._recorder, self._fleet, self._waits, *_ = stage
        self._site = site
        self._grants = grants
        self._observer = site.testbed.observer
        self._last: dict[str, tuple[int, int, int]] = {}

    @property
    def machine(self) -> Machine:
        return self._site.testbed.machines[TRACKER]

    async def boot(self) -> None:
        """One that cannot start is wrong use, and no violation."""
        limits = self._target.limits
        with trio.move_on_after(limits.start_s):
            await self.machine.boot()
            while not self._observer.ending(TRACKER):
                if await self._summary():
                    return
                await trio.sleep(limits.slack_s / 10)
        problem = self._observer.ending(TRACKER) or "did not answer within limits.start_s"
        raise WrongUse(f"the tracker command of {self._target.name} {problem}")

    async def await_queue(
        self, key: str, expected: QueueFigures, within_s: float, for_s: float = 0
    ) -> bool:
        recorder = self._recorder
        began = recorder.now()

        async def look() -> QueueAwaited:
            seen = await self.read_queue(key)
            return QueueAwaited(recorder.now(), key, expected, seen, recorder.now() - began)

        last = await self._waits.poll(look, lambda seen: seen.is_met, within_s)
        if last.is_met and for_s > 0:
            last = await self._waits.poll(look, lambda seen: not seen.is_met, for_s)
        return recorder.add(last).is_met

    async def read_queue(self, key: str) -> tuple[int, int, int] | None:
        """Total, free and pending, or None if it does not answer."""
        summary = await self._summary()
        return _figures(summary, key) if summary else None

    async def follow_queues(self) -> None:
        heartbeat_s = self._grants.limits.heartbeat_s
        while True:
            with suppress(TrackerLost), closing(await self._connect()) as tracker:
                while True:
                    self._note(await tracker.summary())
                    await trio.sleep(heartbeat_s)
            await trio.sleep(heartbeat_s)

    async def count_resources(self) -> ResourceCount:
        """What it holds with one client."""
        with closing(await self._connect()) as tracker:
            for _ in range(3):  # The round trips let it notice that earlier clients left.
                await tracker.summary()
            return self.machine.count_resources()

    async def take_grant(self, key: str, priority: int = 1) -> Grant:
        with self._grants.devices(key, None, priority) as devices, as_job_error():
            return await devices.request()

    async def hand_back(self, grant: Grant) -> None:
        await hand_back(self._site.host, grant, self._grants.patience)

    async def refuses_used_key(self, device: Device) -> bool | None:
        """Whether the match key of its last session is refused. None: no answer."""
        await self.lists(device)  # It may have moved to another port.
        grant = Grant(*device.address, device.sessions[-1].match_key)
        limit_s, patience = self._grants.limits.session_s, self._grants.patience
        try:
            (await Session.open(self._site.host, grant, limit_s, patience)).close()
        except KeyRefused as error:
            if error.told or device.server_pid():
                return True
            port = await probe_port(self._site.host, device.address, self._grants.limits.slack_s)
            return port == "listens" or None  # Or else it hangs up on everyone.
        except DeviceUnreachable:
            return None
        except RpcError:  # It got past the handshake.
            pass
        return False

    async def lists(self, device: Device) -> bool:
        return self._listing(await self._summary(), device) is not None

    async def offers(self, device: Device) -> bool:
        """A device is listed before it is on offer."""
        summary = await self._summary()
        listing = self._listing(summary, device)
        is_idle = listing is not None and listing.state != "busy"
        return bool(summary and is_idle and summary.queue(device.key).free)

    async def _summary(self) -> Summary | None:
        with suppress(TrackerLost), closing(await self._connect()) as tracker:
            return self._note(await tracker.summary())
        return None

    async def _connect(self) -> TrackerClient:
        host, address = self._site.host, self._site.tracker_address
        return await TrackerClient.connect(host, address, self._grants.patience.reply_s)

    def _listing(self, summary: Summary | None, device: Device) -> ServerInfo | None:
        # The latest first: a daemon may keep the connection of an earlier server open.
        for server in reversed(summary.server_info) if summary else ():
            if server.addr and not server.is_out:
                address = Address(server.addr[0] or "", server.addr[1])
                if device.is_at(address):
                    device.address = address
                    self._observer.is_serving(device.name)
                    return server
        return None

    def _note(self, summary: Summary) -> Summary:
        self._observer.is_serving(TRACKER)
        for key in self._fleet.keys:
            if (figures := _figures(summary, key)) != self._last.get(key):
                self._last[key] = figures
                self._recorder.add(QueueSeen(self._recorder.now(), key, *figures))
        return summary


def _figures(summary: Summary, key: str) -> tuple[int, int, int]:
    queue = summary.queue(key)
    return queue.total or 0, queue.free, queue.pending
