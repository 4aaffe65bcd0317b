"""Asking the tracker for devices, and running on each the job that the planner chooses."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import trio

from rpcstack.client import Devices, RemoteError, RpcError, Session, TrackerLost
from rpcstack.events import ReferenceUnusable
from rpcstack.protocol.tracker import Grant
from rpcstack.tasks import background, together
from rpcstack.tuner.actions import Finish, Hold, Terms
from rpcstack.tuner.planner import Job, Planner
from rpcstack.tuner.retry import Batch, Candidate, RetryPolicy, Trial, Value
from rpcstack.tuner.roster import Device

_is_reference = ContextVar("is_reference", default=False)


def is_reference() -> bool:
    """Inside `measure`: whether this run only tests the device, and its value will be dropped."""
    return _is_reference.get()


@dataclass(eq=False)
class _Offer:
    """A granted device that has no job yet."""

    device: Device
    job: Job | None = None
    decided: trio.Event = field(default_factory=trio.Event)


class _Submitter(NamedTuple):
    """How to tell whoever submitted a candidate."""

    finished: trio.Event
    hold: Callable[[Trial[Any] | None], None]


class Dispatcher:
    """Runs up to `measurers` jobs at once, for any number of batches."""

    def __init__(
        self,
        devices: Devices,
        measurers: int,
        retry: RetryPolicy,
        seconds: Callable[[Any], float | None] | None,
        *,
        cooldown_s: float = 0,
        least_between_checks: int = 0,
    ) -> None:
        self._devices = devices
        self._measurers = measurers
        self._retry = retry
        reply_s, grace_s = devices.patience.reply_s, devices.patience.grace_s
        absence_s = min(2 * ((devices.limit_s or 0) + grace_s), 3 * reply_s)  # For a relaunch.
        self._terms = Terms(
            devices.key, measurers, reply_s, absence_s, seconds, cooldown_s, least_between_checks
        )
        self._planner = Planner(self._terms, trio.current_time())
        self._roster, self._rests = self._planner.roster, self._planner.rests
        self._submitters: dict[Candidate, _Submitter] = {}
        self._requests: dict[trio.CancelScope, None] = {}
        self._offers: list[_Offer] = []
        self._changed = trio.Event()
        self._hungry = trio.Event()
        self._listed_at = -math.inf
        self._unused_since: float | None = None  # Devices are granted, and none is of use.
        self._give_up_at = math.inf

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        async with together() as self._nursery:
            async with background(self._keep_reviewing):
                yield self
            self._review()
            # A grant that is never used keeps its device from other clients for many seconds.
            self._nursery.cancel_scope.relative_deadline = self._terms.reply_s

    def summarise(self) -> None:
        self._planner.summarise(trio.current_time())
        self._act()

    async def until_hungry(self) -> None:
        while not self._is_hungry:
            await self._hungry.wait()

    @property
    def _is_hungry(self) -> bool:
        return self._planner.untried < self._measurers

    def submit(
        self,
        batch: Batch,
        index: int,
        measure: Callable[[Session], Awaitable[Value]],
        hold: Callable[[Trial[Value] | None], None] = lambda trial: None,
    ) -> Callable[[], Awaitable[Trial[Value]]]:
        """Queue a candidate, and return what to await for its Trial.

        `hold` is given each timing that waits to be confirmed, and None if that is withdrawn.
        """
        candidate = Candidate(index, measure, batch, self._retry)
        self._planner.add(candidate, trio.current_time())
        self._submitters[candidate] = submitter = _Submitter(trio.Event(), hold)
        if len(self._planner.jobs) < self._measurers:  # Or else the end of a job brings the review.
            self._changed.set()

        async def trial() -> Trial[Value]:
            await submitter.finished.wait()
            assert candidate.trial
            return candidate.trial

        return trial

    def mark(self, batch: Batch, is_full: bool) -> None:
        if batch.is_full != is_full:
            batch.is_full = is_full
            self._changed.set()

    async def _keep_reviewing(self) -> None:
        while True:
            self._changed = trio.Event()
            self._review()
            with trio.move_on_at(self._next_review_at()):
                await self._changed.wait()

    def _next_review_at(self) -> float:
        if self._planner.is_idle:
            return math.inf
        now = trio.current_time()
        ahead = (at for one in self._offers if (at := self._planner.ready_at(one.device)) > now)
        return min(now + self._terms.reply_s / 2, self._give_up_at, *ahead)

    def _act(self) -> None:
        actions = self._planner.actions
        while actions:
            match actions.popleft():
                case Finish(candidate):
                    self._submitters.pop(candidate).finished.set()
                case Hold(candidate, trial):
                    self._submitters[candidate].hold(trial)
                case event:
                    self._devices.host.log(event)

    def _review(self) -> None:
        planner, now = self._planner, trio.current_time()
        planner.review(now)
        self._act()
        is_idle = planner.is_idle
        for offer in tuple(self._offers):
            offer.job = planner.take_job(offer.device, now)
            if offer.job or is_idle:
                self._offers.remove(offer)
                offer.decided.set()
        if is_idle:
            for request in self._requests:
                request.cancel()
        demand = planner.demand(now)
        for _ in range(min(demand, self._measurers - len(planner.jobs)) - len(self._requests)):
            self._requests[request := trio.CancelScope()] = None
            self._nursery.start_soon(self._ask_for_device, request)
        self._watch_the_wait(bool(demand or planner.jobs))
        if self._is_hungry:
            self._hungry.set()
            self._hungry = trio.Event()

    def _watch_the_wait(self, has_work: bool) -> None:
        now = trio.current_time()
        served = [job.device for job in self._planner.jobs if job.began_at is not None]
        offered = [offer.device for offer in self._offers]
        if served or not has_work:
            self._unused_since = None
        elif self._unused_since is None:
            self._unused_since = now if offered else None
        elif offered and now - self._unused_since >= self._terms.absence_s:
            self._planner.stop_waiting(self._unused_since)
            self._unused_since = None
            self._changed.set()
        # A slow device takes over if no other is left. One that is sick or falsely fast cannot.
        if not has_work or any(
            self._rests.ailment(one) in (None, "slow") for one in served + offered
        ):
            self._give_up_at = math.inf
        elif now >= self._give_up_at:
            are_resting = self._roster.present() and not self._rests.working()
            raise self._devices.no_device(self._rests.complaint if are_resting else None)
        else:
            self._give_up_at = min(self._give_up_at, now + self._devices.give_up_s)

    async def _ask_for_device(self, request: trio.CancelScope) -> None:
        with request:
            grant = await self._devices.take_grant()
        if not request.cancelled_caught:
            await self._read_summary(self._roster[grant.address])
        del self._requests[request]
        if request.cancelled_caught:
            self._changed.set()
        elif self._roster[grant.address].is_proxy:
            await self._use_through_proxy(grant)
        else:
            await self._use(grant)

    async def _read_summary(self, granted: Device) -> None:
        now, reply_s = trio.current_time(), self._terms.reply_s
        # While every device is accounted for, a summary can only tell of a newcomer.
        is_any_away = any(not one.jobs and one is not granted for one in self._roster)
        stale_s = reply_s / 5 if is_any_away else 2 * reply_s
        if now - self._listed_at >= stale_s or not granted.was_listed:
            self._listed_at = now
            with suppress(TrackerLost), trio.move_on_after(reply_s / 5):
                summary = await self._devices.summary()
                self._roster.read(summary, granted, trio.current_time())

    async def _use(self, grant: Grant) -> None:
        offer = _Offer(device := self._roster[grant.address])
        await self._decide(offer)
        if session := await self._devices.enter(grant):
            self._roster.reached(device, trio.current_time())
            with session:
                if offer.job:
                    await self._run(offer.job, session)
        else:
            self._roster.lost(device)
            if offer.job:
                self._planner.never_began(offer.job, trio.current_time())
        self._changed.set()

    async def _use_through_proxy(self, grant: Grant) -> None:
        """Only the open session shows which device it is, so its job cannot be waited for."""
        proxy = self._roster[grant.address]
        if session := await self._devices.enter(grant):
            offer = _Offer(self._roster.behind(proxy, session.device_name))
            self._roster.reached(offer.device, trio.current_time())
            with session:
                self._offers.append(offer)
                self._review()
                if not offer.decided.is_set():
                    self._offers.remove(offer)
                    self._changed.set()
                    await trio.sleep(self._terms.reply_s / 10)  # As in _decide.
                elif offer.job:
                    await self._run(offer.job, session)
        else:
            self._roster.lost(proxy)
        self._changed.set()

    async def _decide(self, offer: _Offer) -> None:
        self._offers.append(offer)
        self._review()
        if offer.decided.is_set():
            return
        self._changed.set()  # The next review may now be due sooner.
        # Handed back at once, a useless device would only be granted to us again.
        reply_s = self._terms.reply_s
        with trio.move_on_after(
            reply_s / (2 if self._rests.ailment(offer.device) == "sick" else 10)
        ):
            await offer.decided.wait()
        if not offer.decided.is_set():
            self._offers.remove(offer)

    async def _run(self, job: Job, session: Session) -> None:
        self._planner.began(job, trio.current_time())
        self._act()
        self._watch_the_wait(has_work=True)
        _is_reference.set(job.is_reference)
        try:
            value = await job.candidate.measure(session)
        except RpcError as error:
            is_suspect = isinstance(error, RemoteError) and error.implicates_candidate
            cause = (is_suspect and await session.find_short_upload()) or error
            self._planner.failed(job, cause.with_traceback(None), trio.current_time())
        except Exception as error:
            if not job.is_reference:
                raise
            self._devices.host.log(ReferenceUnusable(job.candidate.index, repr(error)))
            self._planner.could_not_repeat(job, trio.current_time())
        else:
            self._planner.succeeded(job, value, trio.current_time())
        self._act()
