"""The tuning loop: the pipeline, the dispatcher and the journal, put together."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from rpcstack.client import Devices, Session
from rpcstack.events import NothingMeasured, Unconfirmed
from rpcstack.tuner.building import failed_build
from rpcstack.tuner.dispatcher import Dispatcher
from rpcstack.tuner.journal import Journal
from rpcstack.tuner.pipeline import Pipeline, Shape
from rpcstack.tuner.retry import Batch, RetryPolicy, Trial, Value

Candidate = TypeVar("Candidate")
Artifact = TypeVar("Artifact")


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
    trials that it holds are recorded again but neither built nor measured.
    """
    trials: list[Trial[Value]] = []
    finished: dict[int, Trial[Value]] = {}
    dispatcher, batch = Dispatcher(devices, shape.measurers, retry, seconds), Batch()

    async def build_one(index: int, candidate: Candidate) -> _Built[Artifact] | Trial[Value]:
        if index in finished:
            return finished[index]
        try:
            return _Built(await build(candidate))
        except Exception as error:
            return failed_build(index, error)

    async def submit(
        index: int, step: _Built[Artifact] | Trial[Value]
    ) -> Callable[[], Awaitable[Trial[Value]]]:
        if isinstance(step, Trial):
            return partial(keep, step)
        await dispatcher.until_hungry()
        result = dispatcher.submit(batch, index, lambda session: measure(session, step.artifact))

        async def measured() -> Trial[Value]:
            return await keep(await result())

        return measured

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
        stack.callback(dispatcher.summarise)
        await stack.enter_async_context(dispatcher.running())
        on_full = partial(dispatcher.mark, batch)
        await Pipeline(build_one, submit, record_one, on_full, shape).run(candidates)
    if unbuilt := [one for one in trials if one.outcome == "build-failed" and one.unconfirmed]:
        devices.host.log(Unconfirmed(len(unbuilt), "this machine", str(unbuilt[-1].error)))
    if trials and all(trial.outcome != "ok" for trial in trials):
        devices.host.log(NothingMeasured(len(trials), str(trials[-1].error)))
    return trials
