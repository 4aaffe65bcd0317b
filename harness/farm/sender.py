"""Opening sessions, each as a Visit that records what happens in it."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import trio

from harness.drivers.async_driver import AsyncDriver, Grant, Session, Stage
from harness.drivers.errors import JobError
from harness.farm.attempt import Attempt
from harness.farm.jobs import JobWatcher
from harness.farm.visit import Purpose, Visit
from harness.history.events import JobEnded
from harness.kernels import Kernel
from harness.kernels.library import good
from harness.targets.fleet import Device


class Sender:
    """Sends single jobs, for a scenario, for its healing and for a count of workers."""

    def __init__(
        self,
        stage: Stage,
        driver: AsyncDriver,
        jobs: JobWatcher,
        harm: Callable[[Device, Kernel], None],
        nursery: trio.Nursery,
    ) -> None:
        self._target, self._recorder, _, self._waits, *_ = stage
        self._driver = driver
        self._jobs = jobs
        self._harm = harm
        self._nursery = nursery

    def record(self, session: Session, purpose: Purpose = "job") -> Visit:
        return Visit(session, self._recorder, self._jobs, self._harm, self._target, purpose)

    @asynccontextmanager
    async def visit(
        self, key: str, limit_s: float | None, grant: Grant | None = None, purpose: Purpose = "job"
    ) -> AsyncIterator[Visit]:
        limits, what = self._target.limits, f"no {self._target.words.session} could begin"
        sent_s = self._driver.limit_as_sent(limit_s or limits.session_s)
        async with self._waits.bounded(what, limits.recover_s):
            try:
                session = await self._driver.open_session(key, sent_s, grant)
            except JobError as error:
                raise self._waits.stuck(f"{what}, though one was granted: {error}") from None
        with self.record(session, purpose) as visit:
            yield visit

    async def attempt(self, kernel: Kernel, key: str, limit_s: float | None) -> JobEnded:
        async with self.visit(key, limit_s) as visit:
            return await visit.run(kernel)

    async def start(
        self, kernel: Kernel, key: str, limit_s: float | None, purpose: Purpose = "job"
    ) -> Attempt:
        """Return once its session is open."""
        attempt = Attempt(kernel, self._jobs)
        await self._nursery.start(attempt.run, self.visit(key, limit_s, purpose=purpose))
        return attempt

    async def probe(self, session: Session) -> JobEnded:
        with self.record(session, "probe") as visit:
            return await visit.run(good)
