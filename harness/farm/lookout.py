"""Watching the tracker's summary, and the machines' resources."""

from contextlib import closing, suppress

import trio

from harness.errors import WrongUse
from harness.farm.device import Device
from harness.farm.stage import Stage
from harness.history.events import (
    TRACKER,
    Census,
    CensusTaken,
    QueueAwaited,
    QueueSeen,
    ReturnAwaited,
)
from harness.targets.interface import Machine
from rpcstack.client import TrackerClient, TrackerLost
from rpcstack.protocol.address import Address
from rpcstack.protocol.tracker import ServerInfo, Summary


class Lookout:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._last: dict[str, tuple[int, int, int]] = {}

    async def summary(self) -> Summary | None:
        with suppress(TrackerLost), closing(await self._connect()) as tracker:
            return self._note(await tracker.summary())
        return None

    async def follow_queues(self) -> None:
        while True:
            with suppress(TrackerLost), closing(await self._connect()) as tracker:
                while True:
                    self._note(await tracker.summary())
                    await trio.sleep(self._stage.limits.heartbeat_s)
            await trio.sleep(self._stage.limits.heartbeat_s)

    async def follow_usage(self) -> None:
        while True:
            await trio.sleep(max(1, self._stage.recorder.now() / 50))
            self.sample_usage()

    def sample_usage(self) -> None:
        stage = self._stage
        machines: dict[str, Machine] = {device.name: device.machine for device in stage.devices}
        machines[TRACKER] = stage.site.tracker
        for pid, process in tuple(stage.books.living.items()):
            if usage := machines[process.machine].usage(pid):
                stage.books.sampled(pid, usage)

    async def boot_tracker(self) -> None:
        stage = self._stage
        with trio.move_on_after(stage.limits.start_s):
            await stage.site.tracker.boot()
            while not stage.books.obituary(TRACKER):
                if await self.summary():
                    return
                await trio.sleep(stage.limits.slack_s / 10)
        problem = stage.books.obituary(TRACKER) or "did not answer within limits.start_s"
        raise WrongUse(f"the tracker command of {stage.target.name} {problem}")

    async def count_tracker(self) -> Census:
        """What it holds with one client. The round trips let it notice that earlier ones left."""
        with closing(await self._connect()) as tracker:
            for _ in range(3):
                await tracker.summary()
            return self._stage.site.tracker.census()

    async def await_queue(
        self, key: str, expected: tuple[int | None, int | None, int | None], within_s: float
    ) -> QueueAwaited:
        recorder = self._stage.recorder
        began = recorder.now()

        async def look() -> QueueAwaited:
            summary = await self.summary()
            seen = _figures(summary, key) if summary else None
            return QueueAwaited(recorder.now(), key, expected, seen, recorder.now() - began)

        return recorder.add(await self._stage.poll(look, lambda seen: seen.is_met, within_s))

    async def await_listing(self, device: Device, within_s: float) -> bool:
        """Whether the tracker lists the device in time. Its top process dying ends the wait."""
        stage = self._stage

        async def is_listed() -> bool:
            return self._listing(await self.summary(), device) is not None

        def is_over(listed: bool) -> bool:
            return listed or stage.books.obituary(device.name) is not None

        listed = await stage.poll(is_listed, is_over, within_s)
        if listed and not device.at_rest and "local" in stage.target.capabilities:
            await self._take_stock(device)
        return listed

    async def _take_stock(self, device: Device) -> None:
        """Note what a device holds at rest, to find leaks by. It is listed before it offers."""

        def is_offering(summary: Summary | None) -> bool:
            listing = self._listing(summary, device)
            is_idle = listing is not None and listing.state != "busy"
            return bool(summary and is_idle and summary.queue(device.key).free)

        await self._stage.poll(self.summary, is_offering, self._stage.limits.slack_s)
        device.at_rest = device.machine.census()
        if "launcher" not in self._stage.target.capabilities and (pid := device.server_pid()):
            self._stage.books.notice_server(device.name, pid)

    async def record_return(self, device: Device, returned: bool, waited_s: float) -> None:
        # The summary first: a connection can make a blocked server register anew.
        is_listed = not returned and self._listing(await self.summary(), device) is not None
        is_open = not returned and await self.is_port_open(device.address)
        recorder = self._stage.recorder
        recorder.add(
            ReturnAwaited(recorder.now(), device.name, returned, waited_s, is_open, is_listed)
        )

    async def await_census(self, name: str, machine: Machine, allowed: Census, when: str) -> None:
        async def count() -> Census:
            return machine.census()

        stage = self._stage
        found = await stage.poll(
            count, lambda found: not found.exceeds(allowed), stage.limits.grace_s
        )
        stage.recorder.add(CensusTaken(stage.recorder.now(), name, found, allowed, when))

    async def is_port_open(self, address: Address) -> bool:
        with suppress(OSError), trio.move_on_after(self._stage.limits.slack_s):
            (await self._stage.site.host.connect(address)).close()
            return True
        return False

    async def _connect(self) -> TrackerClient:
        site = self._stage.site
        return await TrackerClient.connect(
            site.host, site.tracker_address, self._stage.patience.reply_s
        )

    def _listing(self, summary: Summary | None, device: Device) -> ServerInfo | None:
        for server in summary.server_info if summary else ():
            if server.addr and not server.is_out:
                address = Address(server.addr[0] or "", server.addr[1])
                if device.is_at(address):
                    device.address = address
                    self._stage.books.is_serving(device.name)
                    return server
        return None

    def _note(self, summary: Summary) -> Summary:
        recorder = self._stage.recorder
        self._stage.books.is_serving(TRACKER)
        for key in dict.fromkeys(device.key for device in self._stage.devices):
            if (figures := _figures(summary, key)) != self._last.get(key):
                self._last[key] = figures
                recorder.add(QueueSeen(recorder.now(), key, *figures))
        return summary


def _figures(summary: Summary, key: str) -> tuple[int, int, int]:
    queue = summary.queue(key)
    return queue.total or 0, queue.free, queue.pending
