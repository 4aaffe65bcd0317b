"""One batch of kernels, from a scenario through a driver, with each trial recorded."""

import itertools
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import trio

from harness.drivers.async_driver import AsyncDriver, Batch, Candidate, Session, Trial
from harness.drivers.call import Measurement
from harness.errors import Stuck
from harness.farm.visit import Visit
from harness.history.events import TrialRecorded, TrialSubmitted, TunerKilled
from harness.history.recorder import Recorder
from harness.kernels import Kernel
from harness.targets.waits import Waits


class TuningPlan(NamedTuple):
    """What a scenario asked to be tuned, and how."""

    kernels: Iterable[Kernel]
    key: str
    limit_s: float | None
    width: int = 1
    shape: Any = None
    has_journal: bool = False
    jitter_s: float = 0  # The longest random delay before each build and each record.


class Tuning:
    """A batch in progress, and the trials that it has finished."""

    def __init__(
        self,
        plan: TuningPlan,
        visit: Callable[[Session], Visit],
        waits: Waits,
        recorder: Recorder,
        random: Random,
    ) -> None:
        self.trials: list[Trial] = []
        self._plan = plan
        self._visit = visit
        self._waits = waits
        self._recorder = recorder
        self._random = random
        self._run = next(recorder.numbers)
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
        self._recorder.add(TunerKilled(self._recorder.now(), self._run))
        self.trials = []
        self._life.cancel()

    async def run(self, driver: AsyncDriver) -> None:
        limits, self._most_tries = self._waits.limits, driver.most_tries
        bound_s = (self._plan.limit_s or 0) + limits.grace_s + limits.slack_s + limits.recover_s
        try:
            async with self._waits.bounded("a batch made no progress", bound_s) as self._progress:
                await self._tune_until_done(driver)
        except Stuck as stuck:
            self._stuck = stuck
        self._is_over = True
        self._announce()

    async def _tune_until_done(self, driver: AsyncDriver) -> None:
        plan, steps = self._plan, (self._build, self._measure, self._record)
        with ExitStack() as stack:
            journal = None
            if plan.has_journal:
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="rpcharness-"))
                journal = Path(folder, "journal")
            while True:
                candidates = map(self._submit, itertools.count(), plan.kernels)
                with self._life:
                    await driver.tune(
                        Batch(
                            plan.key,
                            plan.limit_s,
                            plan.width,
                            plan.shape,
                            journal,
                            candidates,
                            *steps,
                        )
                    )
                    return
                self._life = trio.CancelScope()

    def _seed(self, index: int) -> int:
        """Different for every trial, so that an answer shows whose it is."""
        return self._run * 10_000_000 + index

    def _submit(self, index: int, kernel: Kernel) -> Candidate:
        if index == self._submitted:
            self._submitted += 1
            recorder, answer = self._recorder, kernel.answer(self._seed(index))
            fate = kernel.fate_under(self._plan.limit_s)
            recorder.add(
                TrialSubmitted(
                    recorder.now(), self._run, index, kernel.name, fate, answer, kernel.nominal_s
                )
            )
        return Candidate(index, kernel)

    async def _build(self, candidate: Candidate) -> Candidate:
        await self._dawdle()
        return candidate

    async def _measure(
        self, session: Session, candidate: Candidate, is_reference: bool
    ) -> Measurement:
        index, kernel = candidate
        seed, trial = self._seed(index), (self._run, index)
        with self._visit(session) as visit:
            if is_reference:
                return await visit.measure(kernel, seed, reference=trial)
            self._tries[index] += 1
            if self._tries[index] <= self._most_tries:  # Retrying for ever is not progress.
                self._progress()
            # Each reboot excuses a wait, so the bound on progress would never end this.
            elif kernel.reboots and self._tries[index] > 10 * self._most_tries:
                raise self._waits.stuck(f"trial {index} goes on rebooting devices")
            return await visit.measure(kernel, seed, trial=trial)

    async def _record(self, trial: Trial) -> None:
        await self._dawdle()
        if self._life.cancel_called:  # A dead tuner records nothing.
            return
        value = trial.value
        self._recorder.add(
            TrialRecorded(
                self._recorder.now(),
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
            await trio.sleep(self._random.uniform(0, self._plan.jitter_s))

    def _announce(self) -> None:
        self._changed.set()
        self._changed = trio.Event()
