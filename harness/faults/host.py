"""What a careless host does to a server. Each touches only what the harness itself started."""

from collections.abc import Sequence
from signal import Signals
from typing import ClassVar

from harness.faults.fault import Fault
from harness.faults.scene import Scene
from harness.history.description import Capability
from harness.targets.process.device import ProcessDevice


class _HostFault(Fault, frozen=True):
    """A fault that only real processes can suffer."""

    needs: ClassVar[tuple[Capability, ...]] = ("processes",)

    def _machine(self, scene: Scene) -> ProcessDevice:
        assert isinstance(scene.device.machine, ProcessDevice)
        return scene.device.machine


class OutOfMemory(_HostFault, frozen=True):
    """SIGKILL to the process that Linux would choose, as when a job fills a tmpfs."""

    disturbs_sessions: ClassVar[bool] = True

    @classmethod
    def examples(cls) -> Sequence[Fault]:
        return []  # With no job running, any process is a fair choice, and none may restart it.

    async def strike(self, scene: Scene) -> None:
        machine = self._machine(scene)
        pid = machine.out_of_memory_victim()
        scene.fired(pid and machine.signal(pid, Signals.SIGKILL), f"killed {pid}")


class CleanTemporary(_HostFault, frozen=True):
    """All the device's temporary files are deleted, as systemd-tmpfiles does with old ones."""

    @classmethod
    def examples(cls) -> Sequence[Fault]:
        return []  # A real cleaner spares the fresh files of a session, and this one would not.

    async def strike(self, scene: Scene) -> None:
        count = self._machine(scene).clean_temporary()
        scene.fired(count, f"emptied the temporary folder, of {count} entries")


class LogNotRead(_HostFault, frozen=True):
    """Nobody reads the pipe that is the server's standard output and error."""

    needs: ClassVar[tuple[Capability, ...]] = ("processes", "log")

    async def strike(self, scene: Scene) -> None:
        tree = self._machine(scene).tree
        with tree.output_unread():
            await scene.hold()
            scene.fired(tree.is_output_blocked(), "the pipe was full")
