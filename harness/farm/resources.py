"""What machines hold and use, which shows leaks and drift."""

import sys
from collections.abc import Awaitable, Callable, Iterable

import trio
from msgspec import structs

from harness.history.events import GROWING, CensusTaken, ResourceCount
from harness.history.recorder import Recorder
from harness.targets.fleet import Device
from harness.targets.testbed import Testbed
from harness.targets.waits import Waits

_USES = 3  # Through each of which a count must grow, to be a leak.


class ResourceWatcher:
    """Counts a machine's processes, descriptors and files, and samples each process's usage."""

    def __init__(self, testbed: Testbed, waits: Waits, recorder: Recorder) -> None:
        self._machines = testbed.machines
        self._observer = testbed.observer
        self._waits = waits
        self._recorder = recorder

    async def expect_nothing_left(self, device: Device, when: str) -> None:
        """Give it its grace to get there, and record what it then holds."""
        nothing = ResourceCount()
        self._record(device.name, await self._settle(device.name, nothing), nothing, when)

    async def expect_no_leak(
        self, name: str, at_rest: ResourceCount, use: Callable[[], Awaitable[bool]], when: str
    ) -> None:
        """A process or a file is a leak at once. The rest are one if they grow with each use.

        `use` returns whether the machine could be used.
        """
        # Most servers keep a thread from their first job, so threads are waited for only briefly.
        await self._settle(name, structs.replace(at_rest, threads=sys.maxsize))
        found = await self._settle(name, at_rest, self._waits.limits.slack_s / 4)
        allowed, growing = at_rest, set(GROWING)
        for _ in range(_USES):
            if not (growing := growing.intersection(found.exceeds(allowed))):
                break
            allowed = _allowing(allowed, found, GROWING)
            if await use():
                found = await self._settle(name, allowed)
                allowed = _allowing(allowed, found, set(GROWING) - growing)
        self._record(name, found, allowed, when)

    async def _settle(
        self, name: str, allowed: ResourceCount, within_s: float | None = None
    ) -> ResourceCount:
        async def count() -> ResourceCount:
            return self._machines[name].count_resources()

        within_s = within_s or self._waits.limits.grace_s
        return await self._waits.poll(count, lambda found: not found.exceeds(allowed), within_s)

    def _record(self, name: str, found: ResourceCount, allowed: ResourceCount, when: str) -> None:
        self._recorder.add(CensusTaken(self._recorder.now(), name, found, allowed, when))

    async def follow_usage(self) -> None:
        while True:
            await trio.sleep(max(1, self._recorder.now() / 50))
            self.sample_usage()

    def sample_usage(self) -> None:
        for machine, pid in tuple(self._observer.living):
            if usage := self._machines[machine].usage(pid):
                self._observer.sampled(machine, pid, usage)


def _allowing(allowed: ResourceCount, found: ResourceCount, names: Iterable[str]) -> ResourceCount:
    more = {name: max(getattr(allowed, name), getattr(found, name)) for name in names}
    return structs.replace(allowed, **more)
