"""One session, through the stack's own client, with everything that happens in it recorded."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple, Self

import trio

from harness.farm.clients import Clients
from harness.farm.tap import Tap
from harness.history import events as e
from harness.kernels import Fate, Kernel
from rpcstack import client
from rpcstack.client import RpcError, Session
from rpcstack.tasks import background

_COUNTER = re.compile(r":(\d+)-\w+\Z")


class Measurement(NamedTuple):
    answer: int
    seconds: float
    is_nominal: bool = False  # Any other time is mostly noise, and the tuner is not shown it.


class Visit:
    def __init__(self, clients: Clients, session: Session, key: str) -> None:
        self._clients = clients
        self._stage = stage = clients.stage
        self._session = session
        device = stage.device_at(session.grant.address, key)
        assert device, f"a session was opened at {session.grant.address}, where no device is"
        self.device = device
        self.last: e.JobEnded | None = None
        self._has_uploaded = False
        self._followed: list[int] = []
        pid = device.server_pid()
        counter = _COUNTER.search(session.grant.match_key)
        self._opened = e.SessionOpened(
            stage.recorder.now(),
            next(stage.numbers),
            device.name,
            session.grant.match_key,
            session.opened_at - stage.recorder.origin,
            session.limit_s,
            int(counter[1]) if counter and "counter" in stage.target.capabilities else None,
            # If the server changed meanwhile, we cannot tell which of them answered.
            pid if pid == clients.servers_at_grant.pop(session.grant, None) else None,
        )
        device.sessions.append(stage.recorder.add(self._opened))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._session.close()
        recorder, opened = self._stage.recorder, self._opened
        recorder.add(e.SessionClosed(recorder.now(), opened.session))
        ends = recorder.now() if opened.limit_s is None else opened.t + opened.limit_s
        for job in self._followed:
            self._clients.witness.follow(job, self.device, recorder.origin + ends)

    async def run(self, kernel: Kernel, *, deaf_s: float = 0) -> e.JobEnded:
        """Run a kernel, and return what the client got. A deaf one reads its reply late."""
        with suppress(RpcError):
            await self.measure(kernel, next(self._stage.numbers), deaf_s=deaf_s)
        assert self.last
        return self.last

    async def idle(self) -> e.JobEnded:
        """Hold the session, sending nothing, until the server ends it."""
        job = self._begin("idle session", "hangs", stalls=True)
        try:
            await self._session.exchange(b"")
        except RpcError as error:
            return self._fail(job, error)
        return self._end(job, "ok")

    @asynccontextmanager
    async def running(self, kernel: Kernel) -> AsyncIterator[None]:
        """The block starts once the kernel runs. When it ends, the client stops waiting."""
        async with background(lambda: self.run(kernel)):
            await self._clients.until_running(self.device)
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
        """Like `run`, but for a tuner, which wants the client's errors."""
        kernel, ailment = self.device.as_it_runs(kernel)
        job = self._begin(
            kernel.name,
            kernel.fate_under(self._session.limit_s),
            status=kernel.status,
            answer=kernel.answer(seed),
            trial=trial,
            upload_bytes=kernel.upload_bytes,
            stalls=deaf_s > 0,
            is_careless=kernel.is_careless,
            reference=reference,
            ailment=ailment,
        )
        tap = Tap(self._session.connection, deaf_s)
        try:
            measurement = _read_reply(await self._call(job, kernel, seed, tap))
        except RpcError as error:
            self._fail(job, error, tap.heard_error)
            raise
        except trio.Cancelled:
            self._end(job, "abandoned")
            raise
        finally:
            self.device.running_job = None
        self._end(
            job,
            "ok",
            answer=measurement.answer,
            seconds=measurement.seconds,
            garbled=tap.heard_error,
        )
        return measurement._replace(is_nominal=kernel.nominal_s is not None)

    async def _call(self, job: int, kernel: Kernel, seed: int, tap: Tap) -> object:
        session, site = self._session, self._stage.site
        if kernel.upload_bytes:
            await session.upload("ballast", bytes(kernel.upload_bytes))
        if not self._has_uploaded:  # Writing over a loaded library would corrupt it.
            self._has_uploaded = True
            await session.upload(*site.artifact)
            await self._clients.witness.ask_through(session, self.device)
        function = await session.load_function(site.artifact.name, "run")
        beat_path = os.devnull
        if self._clients.witness.cares_about(kernel):
            beat_path = site.beat_path(job)
            self._followed.append(job)
        arguments = beat_path, job, seed, kernel.program(self._stage.limits.hang_s)
        self.device.running_job = job
        if tap.deaf_s:
            session.connection = tap
        if not kernel.reboots:
            return await session.call(function, *arguments)

        async def reboot() -> None:
            await self._clients.until_running(self.device)
            self._stage.nursery.start_soon(self._clients.reboot, self.device)

        async with background(reboot):
            return await session.call(function, *arguments)

    def _begin(self, kernel: str, fate: Fate, **facts: Any) -> int:
        recorder, job = self._stage.recorder, next(self._stage.numbers)
        recorder.add(e.JobBegan(recorder.now(), job, self._opened.session, kernel, fate, **facts))
        return job

    def _end(self, job: int, outcome: e.JobOutcome, **facts: Any) -> e.JobEnded:
        recorder = self._stage.recorder
        if outcome == "ok":
            self.device.served_at = self._opened.began_at
        self.last = recorder.add(e.JobEnded(recorder.now(), job, outcome, **facts))
        return self.last

    def _fail(self, job: int, error: RpcError, heard_error: bool = False) -> e.JobEnded:
        status, told, silent = None, True, False
        match error:
            case client.WorkerExited():
                status = error.code
            case client.WorkerCrashed():
                status = error.signal
            case client.SessionTimeout():
                told = error.told
            case client.DeviceLost():
                told, silent = False, error.silent
        return self._end(
            job,
            error.failure,
            message=str(error),
            status=status,
            told=told,
            silent=silent,
            blamed=error.implicates_candidate,
            garbled=heard_error and not told,
        )


def _read_reply(reply: object) -> Measurement:
    try:
        answer, seconds, _ = str(reply).split(" ", 2)
        return Measurement(int(answer), float(seconds))
    except ValueError:
        raise client.RemoteError(f"the kernel's reply was mangled: {str(reply)[:80]!r}") from None
