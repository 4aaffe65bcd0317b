"""Devices that stay up and go on taking work, but do it wrongly or slowly.

The harness changes the program that it sends to such a device, so any server can be made sick.
"""

from typing import Annotated, Literal

from msgspec import Meta, structs

from harness.faults import kernels
from harness.faults.fault import Fault, Scene
from harness.history.events import Ailment
from harness.kernels import Kernel, Step

_SYMPTOMS = {
    "error": kernels.raises,
    "exit": kernels.exits_3,
    "crash": kernels.segfault,
    "hang": kernels.hang,
}


class _Ailment(Fault, frozen=True):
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

    how: Literal["error", "exit", "crash", "hang"] = "error"

    async def strike(self, scene: Scene) -> None:
        await self._afflict(scene, "sick")

    def _change(self, kernel: Kernel) -> Kernel:
        name = f"{kernel.name}, on a sick device"
        return Kernel(name, _SYMPTOMS[self.how].steps, upload_bytes=kernel.upload_bytes)


class Slow(_Ailment, frozen=True):
    """Kernels with a nominal time take, and report, this many times as long."""

    factor: Annotated[float, Meta(gt=1)] = 3

    async def strike(self, scene: Scene) -> None:
        await self._afflict(scene, "slow")

    def _change(self, kernel: Kernel) -> Kernel:
        steps = (
            Step("take", step.amount * self.factor) if step.operation == "take" else step
            for step in kernel.steps
        )
        return structs.replace(kernel, steps=tuple(steps))
