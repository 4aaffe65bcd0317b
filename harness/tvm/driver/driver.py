"""Jobs through a tracker and its servers, with the stack's own client and tuner."""

from functools import partial

import trio
from msgspec import structs

from harness.drivers.async_driver import (
    Batch,
    Candidate,
    Diagnosis,
    Grant,
    Session,
    Stage,
    Trial,
)
from harness.drivers.call import Measurement
from harness.drivers.errors import JobError
from harness.errors import OutOfReach
from harness.history.events import ResourceCount
from harness.targets.fleet import Device
from harness.tvm.description import TRACKER
from harness.tvm.driver.base import FarmDriver
from harness.tvm.driver.grants import GrantRecorder
from harness.tvm.driver.ports import explain_unreachable, probe_port
from harness.tvm.driver.session import TvmSession, as_job_error
from harness.tvm.driver.tracker import TrackerWatcher
from harness.tvm.events import OldKeyTried
from harness.tvm.site import Site
from rpcstack import client, tuner
from rpcstack.protocol import tracker


class TvmDriver(FarmDriver):
    """Speaks to any tracker and servers that speak TVM's RPC protocol."""

    tracker: TrackerWatcher
    most_tries = tuner.RetryPolicy().strikes + tuner.RetryPolicy().losses

    def __init__(self, stage: Stage, site: Site, nursery: trio.Nursery) -> None:
        super().__init__(stage, site, nursery)
        self._grants = GrantRecorder(site, self._target.limits, stage.fleet, stage.recorder)
        self.tracker = TrackerWatcher(stage, site, self._grants)
        self._tracker_at_rest: ResourceCount | None = None

    async def start(self) -> None:
        if "start" in self._target.capabilities:
            await self.tracker.boot()
            self._tracker_at_rest = await self.tracker.count_resources()
        self._nursery.start_soon(self.tracker.follow_queues)

    async def is_serving(self, device: Device) -> bool:
        return await self.tracker.lists(device)

    async def is_idle(self, device: Device) -> bool:
        return await self.tracker.offers(device)

    async def diagnose(self, device: Device) -> Diagnosis:
        # The summary first: a connection can make a blocked server register anew.
        is_listed = await self.tracker.lists(device)
        port = await probe_port(self.site.host, device.address, self._target.limits.slack_s)
        is_far = "local" not in self._target.capabilities
        if is_far and is_listed and (problem := explain_unreachable(device.address, port)):
            raise OutOfReach(problem)
        if is_listed:
            state = "blocked, or a dead listener: the tracker lists it, but it gives no result"
        elif port == "listens":
            state = "dead listener: its port is open, but it has left the tracker"
        else:
            state = "gone: no server listens at its port"
        return Diagnosis(state, is_listed)

    async def explain_silence(self, device: Device) -> str:
        await self.diagnose(device)  # The way to it may be at fault.
        problem = f"the server command of {self._target.name} did not register within"
        return f"{problem} limits.start_s{self.testbed.observer.saying(device.name)}"

    async def open_session(
        self, key: str, limit_s: float | None, grant: Grant | None = None
    ) -> Session:
        with self._grants.devices(key, limit_s) as devices, as_job_error():
            if grant:
                given = tracker.Grant(*grant.address, grant.match_key)
                opened = await client.Session.open(devices.host, given, limit_s, devices.patience)
            else:
                opened = await devices.open()
        return self._wrap(opened, key)

    async def tune(self, batch: Batch) -> None:
        async def measure(opened: client.Session, candidate: Candidate) -> Measurement:
            session = self._wrap(opened, batch.key)
            try:
                return await batch.measure(session, candidate, tuner.is_reference())
            except JobError as error:  # The tuner wants the client's own error.
                cause = error.__cause__
                raise cause if cause else client.RemoteError(str(error)) from None

        async def record(trial: tuner.Trial[Measurement]) -> None:
            await batch.record(Trial(*structs.astuple(trial)))

        with self._grants.devices(batch.key, batch.limit_s) as devices:
            await tuner.tune(
                devices,
                batch.candidates,
                batch.build,
                measure,
                record=record,
                shape=batch.shape or tuner.Shape(measurers=batch.width),
                journal=tuner.Journal(batch.journal, Measurement) if batch.journal else None,
                seconds=lambda value: value.seconds if value.is_nominal else None,
            )

    async def count_free(self, key: str) -> int:
        """Devices take turns, and a farm that we did not start has some that we have not met."""
        _, free, _ = await self.tracker.read_queue(key) or (0, 0, 0)
        return free

    async def inspect(self, key: str, returned: list[Device]) -> None:
        target, recorder, fleet, waits, *_ = self._stage
        for device in returned:
            # TVM's Java server closes its port for a moment after each session.
            ask = partial(self.tracker.refuses_used_key, device)
            refused = await waits.poll(ask, lambda said: said is not None, target.limits.slack_s)
            recorder.add(OldKeyTried(recorder.now(), device.name, refused))
        if returned == fleet.under(key) and "start" in target.capabilities:
            figures = len(returned), len(returned), 0
            await self.tracker.await_queue(key, figures, target.limits.notice_s)

    async def settle(self, devices: list[Device]) -> None:
        """Between a session and its next offer, a server holds less than it does at rest."""
        for device in devices:
            look = partial(self.is_idle, device)
            await self._stage.waits.poll(look, bool, self._target.limits.notice_s)

    def shared_at_rest(self) -> dict[str, ResourceCount]:
        """The tracker holds one more connection for each device."""
        if not (at_rest := self._tracker_at_rest):
            return {}
        descriptors = at_rest.descriptors + len(self._stage.fleet.devices)
        return {TRACKER: structs.replace(at_rest, descriptors=descriptors)}

    def _wrap(self, opened: client.Session, key: str) -> TvmSession:
        device, server_pid = self._grants.redeem(opened.grant, key)
        has_counter = "counter" in self._target.capabilities
        return TvmSession(opened, device, server_pid, self.site.artifact, has_counter)
