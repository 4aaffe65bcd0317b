"""What machines hold and use, which shows leaks and drift."""

from collections.abc import Mapping

import trio

from harness.farm.waits import Waits
from harness.history.events import CensusTaken, ResourceCount
from harness.history.recorder import Recorder
from harness.targets.interface import Machine
from harness.targets.observer import Observer


class ResourceWatcher:
    """Counts a machine's processes, descriptors and files, and samples each process's usage."""

    def __init__(
        self, machines: Mapping[str, Machine], waits: Waits, recorder: Recorder, observer: Observer
    ) -> None:
        self._machines = machines
        self._waits = waits
        self._recorder = recorder
        self._observer = observer

    async def expect_at_most(self, name: str, allowed: ResourceCount, when: str) -> None:
        """Give the machine its grace to get there, and record what it then holds."""

        async def count() -> ResourceCount:
            return self._machines[name].count_resources()

        grace_s = self._waits.limits.grace_s
        found = await self._waits.poll(count, lambda found: not found.exceeds(allowed), grace_s)
        self._recorder.add(CensusTaken(self._recorder.now(), name, found, allowed, when))

    async def follow_usage(self) -> None:
        while True:
            await trio.sleep(max(1, self._recorder.now() / 50))
            self.sample_usage()

    def sample_usage(self) -> None:
        for pid, process in tuple(self._observer.living.items()):
            if usage := self._machines[process.machine].usage(pid):
                self._observer.sampled(pid, usage)
