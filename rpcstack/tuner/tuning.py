"""The tuning loop: the pipeline, the dispatcher and the journal, put together."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import trio

from rpcstack.client import Devices, Session
from rpcstack.events import NothingMeasured, Unconfirmed
from rpcstack.tuner.building import failed_build
from rpcstack.tuner.dispatcher import Dispatcher
from rpcstack.tuner.journal import Journal
from rpcstack.tuner.pipeline import Pipeline, Shape
from rpcstack.tuner.resuming import SavedTimings
from rpcstack.tuner.retry import Batch, RetryPolicy, Trial, Value

Candidate = TypeVar("Candidate")
Artifact = TypeVar("Artifact")
_Result = Callable[[], Awaitable[Trial[Value]]]  # What to await for it.


class _Built(NamedTuple, Generic[Artifact]):
    """An artifact, wrapped so that it cannot be taken for a Trial."""

    artifact: Artifact


async def tune(
    devices: Devices,
    candidates: Iterable[Candidate],
    build: Callable[[Candidate], Awaitable[Artifact]],
    measure: Callable[[Session, Artifact], Awaitable[Value]],
    *,
    record: Callable[[Trial[Value]], Awaitable[None]] | None = None,
    shape: Shape = Shape(),
    retry: RetryPolicy = RetryPolicy(),
    journal: Journal[Value] | None = None,
    seconds: Callable[[Value], float | None] | None = None,
) -> list[Trial[Value]]:
    """Give every candidate one Trial, in input order.

    `measure` may run more than once for a candidate, and again after it has finished, to test a
    device. `seconds` gives the time in a measured value, or None if it has none. With a journal,
    finished trials are recorded again but neither built nor measured.
    """
    trials: list[Trial[Value]] = []
    finished: dict[int, Trial[Value]] = {}
    saved = SavedTimings[Value]((), shape.window, seconds)
    dispatcher, batch = Dispatcher(devices, shape.measurers, retry, seconds), Batch()
    builders = trio.Semaphore(shape.builders)  # A saved timing may be built outside its turn.

    async def build_one(index: int, candidate: Candidate) -> _Built[Artifact] | Trial[Value]:
        try:
            async with builders:
                return _Built(await build(candidate))
        except Exception as error:
            return failed_build(index, error)

    async def prepare(index: int, candidate: Candidate) -> _Built[Artifact] | _Result[Value]:
        if index in finished:
            return partial(keep, finished[index])
        if index in saved:
            return partial(resume, index, candidate)
        step = await build_one(index, candidate)
        return partial(keep, step) if isinstance(step, Trial) else step

    async def submit(index: int, step: _Built[Artifact] | _Result[Value]) -> _Result[Value]:
        if not isinstance(step, _Built):
            return step
        await dispatcher.until_hungry()
        result = enqueue(batch, index, step)

        async def measured() -> Trial[Value]:
            return await keep(await result())

        return measured

    def enqueue(batch: Batch, index: int, built: _Built[Artifact]) -> _Result[Value]:
        def hold(trial: Trial[Value] | None) -> None:
            if journal:
                journal.hold(index, trial)

        return dispatcher.submit(batch, index, lambda one: measure(one, built.artifact), hold)

    async def resume(index: int, candidate: Candidate) -> Trial[Value]:
        async def measure_again(is_awaited: bool) -> Trial[Value]:
            step = await build_one(index, candidate)
            if isinstance(step, Trial):
                return step
            return await enqueue(Batch(is_full=True) if is_awaited else batch, index, step)()

        return await keep(await saved.settle(index, measure_again))

    async def keep(trial: Trial[Value]) -> Trial[Value]:
        # Now, not at its turn: a kill must not lose what waits behind a slow trial.
        if journal and trial.index not in finished and not trial.unconfirmed:
            journal.add(trial)
        return trial

    async def record_one(trial: Trial[Value]) -> None:
        trials.append(trial)
        if record:
            await record(trial)

    async with AsyncExitStack() as stack:
        if journal:
            candidates = list(candidates)
            finished = stack.enter_context(journal.open(devices.key, candidates))
            saved = SavedTimings(journal.held(), shape.window, seconds)
        stack.callback(dispatcher.summarise)
        await stack.enter_async_context(dispatcher.running())
        on_full = partial(dispatcher.mark, batch)
        await Pipeline(prepare, submit, record_one, on_full, shape).run(candidates)
    if unbuilt := [one for one in trials if one.outcome == "build-failed" and one.unconfirmed]:
        devices.host.log(Unconfirmed(len(unbuilt), "this machine", str(unbuilt[-1].error)))
    if trials and all(trial.outcome != "ok" for trial in trials):
        devices.host.log(NothingMeasured(len(trials), str(trials[-1].error)))
    return trials
