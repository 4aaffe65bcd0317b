"""One job that runs in the background, while its scenario does something to it."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager

import trio

from harness.farm.jobs import JobWatcher
from harness.farm.visit import Visit
from harness.history.events import JobEnded
from harness.kernels import BEAT_S, Kernel
from harness.targets.fleet import Device
from rpcstack.tasks import background


class Attempt:
    """A kernel that is sent once, in a session of its own."""

    _visit: Visit

    def __init__(self, kernel: Kernel, jobs: JobWatcher) -> None:
        self._kernel = kernel
        self._jobs = jobs
        self._patience = trio.CancelScope()
        self._is_over = trio.Event()

    @property
    def device(self) -> Device:
        return self._visit.device

    @property
    def began_at(self) -> float:
        return self._visit.began_at

    async def wait(self) -> JobEnded:
        """What the client got."""
        await self._is_over.wait()
        assert self._visit.last
        return self._visit.last

    async def abandon(self) -> JobEnded:
        """The client vanishes without a goodbye. A driver's processes are killed."""
        self._patience.cancel()
        return await self.wait()

    def let_go(self) -> None:
        """Let the kernel `held` go on to its end."""
        assert self._visit.job
        self._jobs.let_go(self._visit.job)

    async def is_running(self) -> bool:
        """Only a local one can be asked."""
        job = self._visit.job
        return job is not None and bool((await self.device.machine.sight(job)).alive)

    async def until_running(self, within_s: float) -> bool:
        """Whether a local one is seen to run, before its call or this time is over."""
        with trio.move_on_after(within_s):
            while not self._is_over.is_set():
                if await self.is_running():
                    return True
                await trio.sleep(BEAT_S / 2)
        return False

    async def unless_over(self, wait: Callable[[Device], Awaitable[object]]) -> None:
        """Wait for this, or for its end."""
        async with background() as nursery:

            async def give_up() -> None:
                await self._is_over.wait()
                nursery.cancel_scope.cancel()

            nursery.start_soon(give_up)
            await wait(self.device)

    async def run(
        self, opening: AbstractAsyncContextManager[Visit], task_status: trio.TaskStatus[None]
    ) -> None:
        async with opening as self._visit:
            task_status.started()
            with self._patience:
                await self._visit.run(self._kernel)
            if self._patience.cancelled_caught:
                self._visit.hang_up()
        self._is_over.set()
