"""Faults in how a device's server is started, and in the processes round it."""

import itertools
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from signal import Signals
from typing import Annotated, ClassVar, Literal

import psutil
from msgspec import Meta

from harness.controls import Sabotage
from harness.faults.fault import Fault
from harness.faults.scene import Scene
from harness.history.description import Capability
from harness.history.events import Logged
from harness.targets.process.device import ProcessDevice
from harness.tvm.events import WorkerInspected
from harness.tvm.site import FarmMachine
from rpcstack.events import ServerEnded
from rpcstack.tasks import background


def _is_server_end(line: Logged, scene: Scene) -> bool:
    return line.source == scene.device.name and isinstance(line.entry, ServerEnded)


def _machine(scene: Scene) -> FarmMachine:
    assert isinstance(scene.device.machine, FarmMachine)
    return scene.device.machine


def _real_machine(scene: Scene) -> ProcessDevice:
    assert isinstance(scene.device.machine, ProcessDevice)
    return scene.device.machine


class _ServerFault(Fault, frozen=True):
    """A fault that may cost its device a session."""

    disturbs_sessions: ClassVar[bool] = True


class ResetsOnExit(Fault, frozen=True):
    """For as long as it lasts, each end of the server may reboot the whole device."""

    needs: ClassVar[tuple[Capability, ...]] = ("reboot", "launcher")
    chance: float

    async def strike(self, scene: Scene) -> None:
        async def lie_in_wait() -> None:
            for ends in itertools.count(1):
                await scene.recorder.next(Logged, lambda line: _is_server_end(line, scene))
                if scene.random.random() < self.chance:
                    scene.reboot(scene.device)
                    scene.fired(True, f"it reset the device as server {ends} ended")

        async with background(lie_in_wait):
            await scene.hold()


class KillServer(_ServerFault, frozen=True):
    """A signal to the process that holds the listening port."""

    needs: ClassVar[tuple[Capability, ...]] = ("local", "launcher")
    signal: Literal["SIGKILL", "SIGSTOP"] = "SIGKILL"

    async def strike(self, scene: Scene) -> None:
        pid = scene.device.server_pid()
        is_hit = pid and scene.device.machine.signal(pid, Signals[self.signal])
        scene.fired(is_hit, f"signalled process {pid}")


class FailingStart(_ServerFault, frozen=True):
    """The device reboots into a server that cannot start. Its policy must be `FRAGILE`."""

    needs: ClassVar[tuple[Capability, ...]] = ("local", "launcher")
    how: Sabotage = "crash"

    async def strike(self, scene: Scene) -> None:
        machine = _machine(scene)
        await machine.halt()
        machine.sabotage_starts(self.how)
        await machine.boot()
        await scene.hold()
        ends = [line for line in scene.since_it_began(Logged) if _is_server_end(line, scene)]
        scene.fired(ends, f"{len(ends)} servers failed to start")
        machine.sabotage_starts(None)


class PortTaken(_ServerFault, frozen=True):
    """The device reboots to find another program on its first port."""

    needs: ClassVar[tuple[Capability, ...]] = ("local", "tracker")

    async def strike(self, scene: Scene) -> None:
        machine = _machine(scene)
        await machine.halt()
        with ExitStack() as squatter:
            with suppress(OSError):  # Another fault may hold it already.
                squatter.enter_context(closing(await machine.host.listen(machine.first_address)))
                scene.fired(True, f"held {machine.first_address}")
            await machine.boot()
            await scene.hold()


class KillHelper(_ServerFault, frozen=True):
    """A signal to a process that is neither the launcher nor the server, counted from the top."""

    needs: ClassVar[tuple[Capability, ...]] = ("processes", "launcher")
    number: Annotated[int, Meta(ge=0)] = 0
    signal: Literal["SIGKILL", "SIGSTOP"] = "SIGKILL"

    async def strike(self, scene: Scene) -> None:
        machine = _real_machine(scene)
        for pid in machine.forks_of_the_top()[self.number :][:1]:
            scene.fired(machine.signal(pid, Signals[self.signal]), f"signalled process {pid}")
        await scene.hold()


class InspectWorker(Fault, frozen=True):
    """No harm: it records how the process of the present job came to be."""

    needs: ClassVar[tuple[Capability, ...]] = ("processes", "sessions")

    @classmethod
    def examples(cls) -> Sequence[Fault]:
        return []

    async def strike(self, scene: Scene) -> None:
        machine, job = _real_machine(scene), scene.device.running_job
        for pid in (await machine.sight(job)).alive[:1] if job else ():
            worker, server = psutil.Process(pid), psutil.Process(machine.server_pid())
            libraries = tuple(one.path for one in worker.memory_maps() if ".so" in one.path)
            is_forked = worker.cmdline() == server.cmdline()
            scene.record(WorkerInspected, scene.device.name, is_forked, libraries)
            scene.fired(True, f"looked at process {pid}")
