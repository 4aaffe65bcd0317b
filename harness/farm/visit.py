"""One session, with everything that happens in it recorded."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, Literal, Self

from msgspec import structs

from harness.drivers.async_driver import HeldSession, Session
from harness.drivers.call import KernelCall, Measurement
from harness.drivers.errors import Failure, JobError
from harness.farm.jobs import JobWatcher
from harness.history import events as e
from harness.history.description import Description
from harness.history.recorder import Recorder
from harness.kernels import Fate, Kernel
from harness.targets.fleet import Device
from rpcstack.tasks import background

# A probe and a job that counts a device's workers are judged, but are not the scenario's own.
Purpose = Literal["job", "one of a crowd", "probe", "count"]


class Visit:
    """Runs kernels in a driver's session, and records what the client got."""

    def __init__(
        self,
        session: Session,
        recorder: Recorder,
        jobs: JobWatcher,
        harm: Callable[[Device, Kernel], None],
        target: Description,
        purpose: Purpose = "job",
    ) -> None:
        self.device = session.device
        self.last: e.JobEnded | None = None
        self.job: int | None = None  # The latest.
        self._session = session
        self._is_crowded = purpose in ("one of a crowd", "count")
        self._recorder = recorder
        self._jobs = jobs
        self._harm = harm
        self._target = target
        self._followed: list[int] = []
        self._has_asked = False
        limits_s = session.limit_s, self.device.kind.longest_limit_s
        self._opened = e.SessionOpened(
            recorder.now(),
            next(recorder.numbers),
            self.device.name,
            session.match_key,
            session.opened_at - recorder.origin,
            min(filter(None, limits_s), default=None),
            session.counter,
            session.server_pid,
        )
        self.began_at = recorder.add(self._opened).began_at
        if purpose not in ("probe", "count"):
            self.device.sessions.append(self._opened)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._session.close()
        recorder, opened = self._recorder, self._opened
        recorder.add(e.SessionClosed(recorder.now(), opened.session))
        ends = recorder.now() if opened.limit_s is None else opened.t + opened.limit_s
        ends += self._session.queued_s[1]
        for job in self._followed:
            self._jobs.follow(job, self.device, recorder.origin + ends)

    async def run(self, kernel: Kernel, *, deaf_s: float = 0) -> e.JobEnded:
        """Run a kernel, and return what the client got. A deaf one reads its reply late."""
        with suppress(JobError):
            await self.measure(kernel, next(self._recorder.numbers), deaf_s=deaf_s)
        assert self.last
        return self.last

    async def idle(self) -> e.JobEnded:
        """Hold the session, sending nothing, until the server ends it."""
        return await self._await_the_end("idle session", self._held.idle)

    async def clean_up_too_late(self) -> e.JobEnded:
        """After a timeout, as MetaSchedule does. The answer must be the same timeout."""
        return await self._await_the_end("late clean-up", lambda: self._held.remove("kernel"))

    @property
    def _held(self) -> HeldSession:
        assert isinstance(self._session, HeldSession), "only farm.session gives out a visit"
        return self._session

    async def _await_the_end(self, name: str, ask: Callable[[], Awaitable[None]]) -> e.JobEnded:
        job = self._begin(name, "hangs", stalls=True)
        try:
            await ask()
        except JobError as error:
            return self._fail(job, error.failure)
        return self._end(job, "ok")

    def hang_up(self) -> None:
        """Leave without a goodbye, as a client that is killed does."""
        self._session.hang_up()

    @asynccontextmanager
    async def running(self, kernel: Kernel) -> AsyncIterator[None]:
        """The block starts once the kernel runs. When it ends, the client stops waiting."""
        async with background(lambda: self.run(kernel)):
            await self._jobs.until_running(self.device)
            yield

    async def measure(
        self,
        kernel: Kernel,
        seed: int,
        *,
        trial: tuple[int, int] | None = None,
        reference: tuple[int, int] | None = None,
        deaf_s: float = 0,
    ) -> Measurement:
        """Like `run`, but for a batch, which wants a failure as a JobError."""
        if kernel.needs_calls:
            self._target.require("calls")
        kernel, ailment = self.device.as_it_runs(kernel)
        job = self._begin(
            kernel.name,
            kernel.fate_under(self._opened.limit_s),
            status=kernel.status,
            answer=kernel.answer(seed),
            trial=trial,
            upload_bytes=kernel.upload_bytes,
            stalls=deaf_s > 0,
            is_careless=kernel.is_careless,
            reference=reference,
            ailment=ailment,
            guarantee=next(iter(kernel.guarantees), ""),
            busy_s=kernel.busy_s,
            is_crowded=self._is_crowded,
        )
        try:
            reply = await self._call(job, kernel, seed, deaf_s)
            measurement = Measurement.from_reply(reply, kernel.padding)
        except JobError as error:
            self.device.note_failure(kernel, self._opened.limit_s, error.failure.silent)
            self._fail(job, error.failure)
            raise
        except BaseException:  # A cancellation, perhaps in a group.
            self._end(job, "abandoned")
            raise
        finally:
            if self.device.running_job == job:  # A later one may run beside it.
                self.device.running_job = None
        self._end(
            job,
            "ok",
            answer=measurement.answer,
            seconds=measurement.seconds,
            garbled=self._session.is_garbled,
        )
        return measurement._replace(is_nominal=kernel.nominal_s is not None)

    async def _call(self, job: int, kernel: Kernel, seed: int, deaf_s: float) -> str:
        await self._session.load(kernel)
        if not self._has_asked:
            self._has_asked = True
            await self._jobs.ask_through(self._session)
        beat_path = os.devnull
        if self._jobs.cares_about(kernel):
            beat_path = self._jobs.beat_path(job)
            self._followed.append(job)
        call = KernelCall(beat_path, job, seed, kernel.program(self._target.limits.hang_s))
        self.device.running_job = job
        if not (kernel.reboots or kernel.wedges):
            return await self._session.run(call, deaf_s)

        async def harm() -> None:
            await self._jobs.until_running(self.device)
            self._harm(self.device, kernel)

        async with background(harm):
            return await self._session.run(call, deaf_s)

    def _begin(self, kernel: str, fate: Fate, **facts: Any) -> int:
        recorder, job = self._recorder, next(self._recorder.numbers)
        recorder.add(e.JobBegan(recorder.now(), job, self._opened.session, kernel, fate, **facts))
        self.job = job
        return job

    def _end(self, job: int, outcome: e.JobOutcome, **facts: Any) -> e.JobEnded:
        if outcome == "ok":
            self.device.served_at = self._opened.began_at
        facts["queued_s"] = self._session.queued_s
        self.last = self._recorder.add(e.JobEnded(self._recorder.now(), job, outcome, **facts))
        return self.last

    def _fail(self, job: int, failure: Failure) -> e.JobEnded:
        is_garbled = self._session.is_garbled and not failure.told
        return self._end(job, garbled=is_garbled, **structs.asdict(failure))
