"""Faults in the tracker. Sessions that are running have no excuse to fail."""

from typing import ClassVar

import trio

from harness.faults.fault import Fault
from harness.faults.scene import Scene
from harness.history.description import Capability
from harness.tvm.faults.reach import tracker_of


class _TrackerFault(Fault, frozen=True):
    """A fault in the tracker's machine."""

    needs: ClassVar[tuple[Capability, ...]] = ("start", "tracker")
    takes_device: ClassVar[bool] = False


class TrackerDown(_TrackerFault, frozen=True):
    """The tracker is killed, and healing starts a new one on the same port."""

    async def strike(self, scene: Scene) -> None:
        count = await tracker_of(scene).machine.halt()
        scene.fired(count, f"{count} processes ended")
        await scene.hold()
        with trio.move_on_after(scene.limits.start_s):
            await tracker_of(scene).machine.boot()


class TrackerFreeze(_TrackerFault, frozen=True):
    """The tracker's processes stop, and its connections stay open."""

    async def strike(self, scene: Scene) -> None:
        count = tracker_of(scene).machine.freeze()
        scene.fired(count, f"{count} processes stopped")
        await scene.hold()
        tracker_of(scene).machine.thaw()
