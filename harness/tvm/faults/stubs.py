"""Devices that exist only in the tracker's protocol. Nothing listens where they point."""

from contextlib import AsyncExitStack, suppress
from typing import ClassVar

import trio

from harness.faults.fault import Fault
from harness.faults.scene import Scene
from harness.history.description import Capability
from harness.tvm.faults.reach import peers_of
from rpcstack.tasks import together

STOCK_PACE_S = 2


class _StubFault(Fault, frozen=True):
    """A fault that registers devices of its own."""

    needs: ClassVar[tuple[Capability, ...]] = ("start", "tracker")


class Crowd(_StubFault, frozen=True):
    """Many devices connect at the same instant."""

    takes_device: ClassVar[bool] = False
    key: str
    count: int = 300

    async def strike(self, scene: Scene) -> None:
        joined: list[int] = []

        async def join(number: int) -> None:
            with suppress(OSError), trio.move_on_after(scene.limits.notice_s):
                await stubs.enter_async_context(peers_of(scene).stub_device(self.key, str(number)))
                joined.append(number)

        async with AsyncExitStack() as stubs:
            async with together() as nursery:
                for number in range(self.count):
                    nursery.start_soon(join, number)
            scene.fired(joined, f"{len(joined)} of {self.count} devices registered")
            await scene.hold()


class RepeatedOffer(_StubFault, frozen=True):
    """A device puts the same match key again while it is still pending."""

    takes_device: ClassVar[bool] = False
    key: str

    async def strike(self, scene: Scene) -> None:
        with suppress(OSError):
            async with peers_of(scene).stub_device(self.key, "repeated", offers=2):
                scene.fired(True, "both puts were accepted")
                await scene.hold()


class StockDevice(_StubFault, frozen=True):
    """A device that promises no pace polls this often at stock TVM's, and then says no more."""

    takes_device: ClassVar[bool] = False
    key: str
    polls: int

    async def strike(self, scene: Scene) -> None:
        with suppress(OSError):
            async with peers_of(scene).stub_device(self.key, "stock") as poll:
                for _ in range(self.polls):
                    await trio.sleep(STOCK_PACE_S)
                    await poll()
                scene.fired(True, f"it polled {self.polls} times")
                await scene.hold()


class UnreachableDevice(_StubFault, frozen=True):
    """A device advertises an address that nobody can reach."""

    key: str = ""  # By default, that of the device which it is injected into.

    async def strike(self, scene: Scene) -> None:
        key = self.key or scene.device.key
        with suppress(OSError):
            async with peers_of(scene).stub_device(key, f"unreachable{scene.number}"):
                scene.fired(True, f"offered {peers_of(scene).vacant_address}")
                await scene.hold()
