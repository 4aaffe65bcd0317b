"""Faults in a device. None of them touches the machine that the harness runs on."""

from contextlib import ExitStack
from signal import Signals
from typing import ClassVar, Literal

from harness.faults.fault import Fault
from harness.faults.scene import Scene
from harness.history.description import Capability
from harness.history.events import JobBegan
from harness.targets.link import BOTH, Impairment


class _DeviceFault(Fault, frozen=True):
    """A fault in a device's processes, which may cost it a session."""

    needs: ClassVar[tuple[Capability, ...]] = ("local",)
    disturbs_sessions: ClassVar[bool] = True


class Reboot(_DeviceFault, frozen=True):
    """Every process ends, and its connections close cleanly."""

    needs: ClassVar[tuple[Capability, ...]] = ("reboot",)
    includes_boot: ClassVar[bool] = True

    async def strike(self, scene: Scene) -> None:
        count = await scene.device.machine.halt()
        scene.fired(count, f"{count} processes ended")
        scene.device.reboots += bool(count)
        await scene.hold()
        await scene.device.machine.boot()


class PowerCut(_DeviceFault, frozen=True):
    """A reboot of which no peer is ever told."""

    needs: ClassVar[tuple[Capability, ...]] = ("reboot", "links")
    includes_boot: ClassVar[bool] = True

    async def strike(self, scene: Scene) -> None:
        machine = scene.device.machine
        # Killing a process closes its sockets politely, so the links go first.
        with ExitStack() as outage:
            for link in machine.links.values():
                outage.enter_context(link.impaired(Impairment(blocked=BOTH)))
            count = await machine.halt()
            scene.fired(count, f"{count} processes ended behind a dead link")
            await scene.hold()
            for link in machine.links.values():
                link.orphan()
        await machine.boot()


class Freeze(_DeviceFault, frozen=True):
    """Every process of the device stops, and its connections stay open."""

    stops_clock: ClassVar[bool] = True

    async def strike(self, scene: Scene) -> None:
        count = scene.device.machine.freeze()
        scene.fired(count, f"{count} processes stopped")
        await scene.hold()
        scene.device.machine.thaw()


class KillLauncher(_DeviceFault, frozen=True):
    """A signal to the top process, which must leave nothing. Healing starts it again."""

    needs: ClassVar[tuple[Capability, ...]] = ("local", "server")
    signal: Literal["SIGTERM", "SIGKILL"] = "SIGKILL"

    async def strike(self, scene: Scene) -> None:
        machine = scene.device.machine
        pid = machine.top_pid
        scene.fired(pid and machine.signal(pid, Signals[self.signal]), f"signalled process {pid}")
        await scene.expect_nothing_left(scene.device, f"after {self.signal}")
        await scene.hold()
        await machine.halt()
        await machine.boot()


class KillJob(_DeviceFault, frozen=True):
    """A signal to whatever runs the present job, through no fault of its kernel."""

    # A kill from outside is over before any reference, so two look like a kernel that crashes.
    once_per_plan: ClassVar[bool] = True
    signal: Literal["SIGSEGV", "SIGKILL", "SIGSTOP"] = "SIGKILL"

    async def strike(self, scene: Scene) -> None:
        machine, job = scene.device.machine, scene.device.running_job
        for pid in (await machine.sight(job)).alive[:1] if job else ():
            scene.fired(machine.signal(pid, Signals[self.signal]), f"signalled process {pid}")


class DiskFull(_DeviceFault, frozen=True):
    """No file can grow past 256 KiB."""

    needs: ClassVar[tuple[Capability, ...]] = ("local", "sessions")

    async def strike(self, scene: Scene) -> None:
        count = scene.device.machine.limit_files(room := 1 << 18)
        await scene.hold()
        here = {session.session for session in scene.device.sessions}
        jobs = [job for job in scene.since_it_began(JobBegan) if job.session in here]
        scene.fired(count and any(job.upload_bytes > room for job in jobs), "an upload did not fit")
        scene.device.machine.limit_files(None)
