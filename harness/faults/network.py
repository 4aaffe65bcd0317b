"""Faults in a device's link to its clients, its tracker or its broker."""

from collections.abc import Sequence
from typing import ClassVar, Literal, Self, get_args

from msgspec import structs

from harness.faults.fault import Fault
from harness.faults.scene import Scene
from harness.history.description import Capability
from harness.targets.link import BOTH, Impairment, Link

FarEnd = Literal["tracker", "clients", "broker"]
Way = Literal["both", "from device", "to device"]


class _LinkFault(Fault, frozen=True):
    """A fault in one of a device's links."""

    needs: ClassVar[tuple[Capability, ...]] = ("start", "links")
    to: FarEnd

    @property
    def all_needs(self) -> tuple[Capability, ...]:
        return self.needs if self.to == "clients" else (*self.needs, self.to)

    @classmethod
    def examples(cls) -> Sequence[Fault]:
        return [cls(to) for to in get_args(FarEnd)]

    @property
    def disturbs_sessions(self) -> bool:  # type: ignore[override]
        return self.to != "tracker"

    def _link(self, scene: Scene) -> Link:
        return scene.device.machine.link_to(self.to)

    async def _impair(self, scene: Scene, impairment: Impairment) -> None:
        with self._link(scene).impaired(impairment) as spell:
            await scene.hold()
        scene.fired(spell.hits, f"it met traffic {spell.hits} times")


class Partition(_LinkFault, frozen=True):
    """The link goes silent. As with TCP, what was sent meanwhile arrives once it is back."""

    way: Way = "both"

    @classmethod
    def examples(cls) -> Sequence[Fault]:
        return [cls(to, way) for way in get_args(Way) for to in get_args(FarEnd)]

    def __str__(self) -> str:
        ways = {"both": "both ways", "from device": "outwards", "to device": "inwards"}
        return f"partition (to {self.to}, {ways[self.way]})"

    async def strike(self, scene: Scene) -> None:
        await self._impair(scene, Impairment(blocked=BOTH if self.way == "both" else (self.way,)))


class DeadConnection(Fault, frozen=True):
    """The present connection to the tracker goes silent for good, as when a router forgets it."""

    needs: ClassVar[tuple[Capability, ...]] = ("start", "links", "tracker")

    async def strike(self, scene: Scene) -> None:
        link = scene.device.machine.to_tracker
        flows = tuple(link.flows)
        with link.impaired(Impairment(blocked=BOTH, only=flows)):
            # Not by its traffic: TVM's Java server sends none, and is found by keepalive alone.
            scene.fired(flows, f"{len(flows)} connection(s) fell silent")
            await scene.hold()


class Reset(_LinkFault, frozen=True):
    """Every open connection over the link is reset."""

    async def strike(self, scene: Scene) -> None:
        count = self._link(scene).reset()
        scene.fired(count, "open connections were reset")


class Delay(_LinkFault, frozen=True):
    """All that the link carries arrives this much later."""

    seconds: float

    @classmethod
    def examples(cls) -> Sequence[Fault]:
        return [cls(to, 0.7) for to in get_args(FarEnd)]

    def scaled(self, factor: float) -> Self:
        return structs.replace(self, seconds=self.seconds * factor)

    async def strike(self, scene: Scene) -> None:
        await self._impair(scene, Impairment(delay_s=self.seconds))


class SlowLink(_LinkFault, frozen=True):
    """The link carries only this many bytes a second."""

    bytes_per_s: float

    @classmethod
    def examples(cls) -> Sequence[Fault]:
        return [cls(to, 200) for to in get_args(FarEnd)]

    async def strike(self, scene: Scene) -> None:
        await self._impair(scene, Impairment(bytes_per_s=self.bytes_per_s))


class Drip(SlowLink, frozen=True):
    """Bytes come one by one, so that the link is never silent for long."""

    after_bytes: int = 0  # These pass at once, as a reply's header might.

    @classmethod
    def examples(cls) -> Sequence[Fault]:
        return [cls("clients", 4)]

    async def strike(self, scene: Scene) -> None:
        drip = Impairment(bytes_per_s=self.bytes_per_s, drips_after=self.after_bytes)
        await self._impair(scene, drip)


class Rechunk(_LinkFault, frozen=True):
    """Bytes are split and joined at other boundaries, which excuses nothing."""

    @property
    def disturbs_sessions(self) -> bool:  # type: ignore[override]
        return False

    async def strike(self, scene: Scene) -> None:
        await self._impair(scene, Impairment(rechunk=True))
