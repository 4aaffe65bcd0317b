"""Clients that misuse the tracker."""

from contextlib import closing, suppress
from typing import ClassVar

import trio

from harness.drivers.errors import JobError
from harness.faults.fault import Fault
from harness.faults.scene import Scene
from harness.history.description import Capability
from harness.tvm.description import TUNER
from harness.tvm.events import Dequeued, Queued
from harness.tvm.faults.reach import peers_of, tracker_of
from rpcstack.tasks import background, together


class _ClientFault(Fault, frozen=True):
    """A fault that a client of the tracker commits."""

    needs: ClassVar[tuple[Capability, ...]] = ("start", "tracker")
    subject: ClassVar[str] = TUNER


class QueuedClient(_ClientFault, frozen=True):
    """A client asks for a device, and leaves when the fault is healed."""

    key: str = ""  # By default, its device's.
    priority: int = 1

    async def strike(self, scene: Scene) -> None:
        peers = peers_of(scene)
        with suppress(OSError), closing(await peers.connect_to_tracker()) as connection:
            await connection.send(peers.request(self.key or scene.device.key, self.priority))
            scene.fired(True, "sent a request")
            await scene.hold()


class Queue(_ClientFault, frozen=True):
    """Clients with these priorities queue for a busy device, and each uses its turn at once.

    The first `leavers` of them leave once all have queued. It ends when the rest have been served.
    """

    priorities: tuple[int, ...]
    leavers: int = 0

    async def strike(self, scene: Scene) -> None:
        tracker, key = tracker_of(scene), scene.device.key
        patience = [trio.CancelScope() for _ in self.priorities]

        async def take_turn(client: int) -> None:
            with patience[client], suppress(JobError):
                grant = await tracker.take_grant(key, self.priorities[client])
                scene.record(Dequeued, client, True)
                await tracker.hand_back(grant)

        async def until_pending(count: int) -> bool:
            with trio.move_on_after(scene.limits.notice_s):
                while (await tracker.read_queue(key) or (0, 0, 0))[2] != count:
                    await trio.sleep(scene.limits.slack_s / 50)
                return True
            return False

        async with together() as nursery:
            for client, priority in enumerate(self.priorities):
                nursery.start_soon(take_turn, client)
                if await until_pending(client + 1):
                    scene.record(Queued, client, priority)
                    scene.fired(True, f"{client + 1} clients were pending")
            for client in range(self.leavers):
                patience[client].cancel()
                scene.record(Dequeued, client, False)
            await until_pending(len(self.priorities) - self.leavers)
            await scene.hold()
            nursery.cancel_scope.relative_deadline = scene.limits.recover_s


class UnusedGrant(_ClientFault, frozen=True):
    """A client takes a grant and never connects."""

    async def strike(self, scene: Scene) -> None:
        with suppress(JobError), trio.move_on_after(scene.limits.recover_s):
            grant = await tracker_of(scene).take_grant(scene.device.key)
            scene.fired(True, f"was granted {grant.address}")


class NeverReads(_ClientFault, frozen=True):
    """A client asks the tracker for summary after summary, and reads none."""

    takes_device: ClassVar[bool] = False

    async def strike(self, scene: Scene) -> None:
        async def flood() -> None:
            with suppress(OSError):
                for thousands in range(1, 51):
                    await connection.send(peers_of(scene).summary_request() * 1000)
                    scene.fired(True, f"asked for {thousands},000 summaries")

        with suppress(OSError), closing(await peers_of(scene).connect_to_tracker()) as connection:
            async with background(flood):
                await scene.hold()
