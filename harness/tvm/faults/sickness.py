"""Devices that stay up and go on taking work, but do it wrongly or slowly.

The harness changes the program that it sends to such a device, so any server can be made sick.
"""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

from msgspec import Meta, structs

from harness.faults.fault import Fault
from harness.faults.scene import Scene
from harness.history.description import Capability
from harness.history.events import Ailment
from harness.kernels import Kernel, Step
from harness.kernels import library as kernels

Symptom = Literal["error", "exit", "crash", "hang", "full disk"]
_SYMPTOMS: dict[Symptom, Kernel] = {
    "error": kernels.raises,
    "exit": kernels.exits_3,
    "crash": kernels.segfault,
    "hang": kernels.hang,
    "full disk": kernels.fills_disk,
}


class _Ailment(Fault, frozen=True):
    """A fault that changes the kernels of one device. Only a tuner can do anything about it."""

    needs: ClassVar[tuple[Capability, ...]] = ("start", "tuner")

    def _change(self, kernel: Kernel) -> Kernel:
        raise NotImplementedError

    async def _afflict(self, scene: Scene, ailment: Ailment) -> None:
        hits = 0

        def affect(kernel: Kernel) -> Kernel:
            nonlocal hits
            changed = self._change(kernel)
            hits += changed != kernel
            return changed

        scene.device.ailments.append(entry := (ailment, affect))
        await scene.hold()
        scene.device.ailments.remove(entry)
        scene.fired(hits, f"it changed {hits} jobs")


class Sick(_Ailment, frozen=True):
    """Every kernel fails in this way, as when a driver is lost or memory goes bad."""

    how: Symptom = "error"

    @classmethod
    def examples(cls) -> Sequence[Fault]:
        return [cls(how) for how in _SYMPTOMS]

    async def strike(self, scene: Scene) -> None:
        await self._afflict(scene, "sick")

    def _change(self, kernel: Kernel) -> Kernel:
        name = f"{kernel.name}, on a sick device"
        return Kernel(name, _SYMPTOMS[self.how].steps, upload_bytes=kernel.upload_bytes)


class Slow(_Ailment, frozen=True):
    """Kernels with a nominal time take, and report, this many times as long."""

    factor: Annotated[float, Meta(gt=1)] = 3

    @classmethod
    def examples(cls) -> Sequence[Fault]:
        return [cls(), cls(1.6)]  # The second is just past what the tuner calls slow.

    async def strike(self, scene: Scene) -> None:
        await self._afflict(scene, "slow")

    def _change(self, kernel: Kernel) -> Kernel:
        return _stretched(kernel, self.factor)


class Fast(_Ailment, frozen=True):
    """Kernels with a nominal time take, and report, this share of it, as if they had not run."""

    factor: Annotated[float, Meta(gt=0, lt=1)] = 0.1

    async def strike(self, scene: Scene) -> None:
        await self._afflict(scene, "fast")

    def _change(self, kernel: Kernel) -> Kernel:
        return _stretched(kernel, self.factor)


def _stretched(kernel: Kernel, factor: float) -> Kernel:
    steps = (
        Step("take", step.amount * factor) if step.operation == "take" and step.amount > 0 else step
        for step in kernel.steps
    )
    return structs.replace(kernel, steps=tuple(steps))
