"""One run of the stack's own tuner over a list of kernels."""

import itertools
import tempfile
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import trio

from harness.errors import Stuck
from harness.farm.clients import Clients
from harness.farm.visit import Measurement, Visit
from harness.history.events import TrialRecorded, TrialSubmitted, TunerKilled
from harness.kernels import Kernel
from rpcstack.client import Session
from rpcstack.tuner import Journal, RetryPolicy, Shape, Trial, is_reference, tune

_MOST_TRIES = RetryPolicy().strikes + RetryPolicy().losses


class TuningPlan(NamedTuple):
    kernels: Iterable[Kernel]
    key: str
    limit_s: float | None
    shape: Shape
    jitter_s: float  # The longest random delay before each build and each record.
    has_journal: bool


class _Candidate(NamedTuple):
    number: int
    kernel: Kernel


class Tuning:
    def __init__(self, clients: Clients, plan: TuningPlan) -> None:
        self.trials: list[Trial[Measurement]] = []
        self._clients = clients
        self._stage = clients.stage
        self._plan = plan
        self._run = next(self._stage.numbers)
        self._submitted = 0
        self._tries: Counter[int] = Counter()
        self._life = trio.CancelScope()
        self._changed = trio.Event()
        self._is_over = False
        self._stuck: Stuck | None = None

    @property
    def outcomes(self) -> list[str]:
        return [trial.outcome for trial in self.trials]

    async def wait(self, trials: float = float("inf")) -> "Tuning":
        """Wait for its end, or until it has recorded this many trials."""
        while not self._is_over and len(self.trials) < trials:
            await self._changed.wait()
        if self._stuck:
            raise self._stuck
        return self

    def kill(self) -> None:
        """Stop the tuner dead, and start it again on the same candidates and journal."""
        recorder = self._stage.recorder
        recorder.add(TunerKilled(recorder.now(), self._run))
        self.trials = []
        self._life.cancel()

    async def run(self) -> None:
        limits = self._stage.limits
        bound_s = (self._plan.limit_s or 0) + limits.grace_s + limits.slack_s + limits.recover_s
        try:
            async with self._stage.bounded("tuning made no progress", bound_s) as self._progress:
                await self._tune_until_done()
        except Stuck as stuck:
            self._stuck = stuck
        self._is_over = True
        self._announce()

    async def _tune_until_done(self) -> None:
        plan = self._plan
        with ExitStack() as stack:
            journal = None
            if plan.has_journal:
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="rpcharness-"))
                journal = Journal(Path(folder, "journal"), Measurement)
            while True:
                with self._life, self._clients.devices(plan.key, plan.limit_s) as devices:
                    await tune(
                        devices,
                        map(self._submit, itertools.count(), plan.kernels),
                        self._build,
                        self._measure,
                        record=self._record,
                        shape=plan.shape,
                        journal=journal,
                        seconds=lambda value: value.seconds if value.is_nominal else None,
                    )
                    return
                self._life = trio.CancelScope()

    def _seed(self, index: int) -> int:
        """Different for every trial, so that an answer shows whose it is."""
        return self._run * 10_000_000 + index

    def _submit(self, index: int, kernel: Kernel) -> _Candidate:
        if index == self._submitted:
            self._submitted += 1
            recorder, answer = self._stage.recorder, kernel.answer(self._seed(index))
            fate = kernel.fate_under(self._plan.limit_s)
            recorder.add(
                TrialSubmitted(
                    recorder.now(), self._run, index, kernel.name, fate, answer, kernel.nominal_s
                )
            )
        return _Candidate(index, kernel)

    async def _build(self, candidate: _Candidate) -> _Candidate:
        await self._dawdle()
        return candidate

    async def _measure(self, session: Session, candidate: _Candidate) -> Measurement:
        index, kernel = candidate
        seed, trial = self._seed(index), (self._run, index)
        with Visit(self._clients, session, self._plan.key) as visit:
            if is_reference():
                return await visit.measure(kernel, seed, reference=trial)
            self._tries[index] += 1
            if self._tries[index] <= _MOST_TRIES:  # Retrying for ever is not progress.
                self._progress()
            # Each reboot excuses a wait, so the bound on progress would never end this.
            elif kernel.reboots and self._tries[index] > 10 * _MOST_TRIES:
                raise self._stage.stuck(f"trial {index} goes on rebooting devices")
            return await visit.measure(kernel, seed, trial=trial)

    async def _record(self, trial: Trial[Measurement]) -> None:
        await self._dawdle()
        if self._life.cancel_called:  # A dead tuner records nothing.
            return
        recorder, value = self._stage.recorder, trial.value
        recorder.add(
            TrialRecorded(
                recorder.now(),
                self._run,
                trial.index,
                trial.outcome,
                value.answer if value else None,
                trial.tries,
                value.seconds if value else None,
                trial.unconfirmed,
            )
        )
        self.trials.append(trial)
        self._progress()
        self._announce()

    async def _dawdle(self) -> None:
        if self._plan.jitter_s:
            await trio.sleep(self._stage.random.uniform(0, self._plan.jitter_s))

    def _announce(self) -> None:
        self._changed.set()
        self._changed = trio.Event()
