"""The verbs of a scenario."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from random import Random
from typing import TypeVar, get_args

import trio
from msgspec import structs

from harness.checks.check import Check
from harness.errors import Stuck, Unsupported, WrongUse
from harness.farm.books import Bookkeeper
from harness.farm.clients import Clients
from harness.farm.device import Device
from harness.farm.healing import Healing
from harness.farm.injection import Injection
from harness.farm.lookout import Lookout
from harness.farm.stage import Stage
from harness.farm.tuning import Tuning, TuningPlan
from harness.farm.visit import Visit
from harness.faults.device import Reboot
from harness.faults.fault import Fault, vet
from harness.history.events import Census, DeviceAdded, Event, JobEnded, Logged
from harness.history.recorder import Recorder
from harness.kernels import Kernel
from harness.targets.description import Capability
from harness.targets.interface import Profile, Target
from rpcstack.client import RpcError, Session
from rpcstack.host import CannotStart
from rpcstack.protocol.handshake import whole_limit
from rpcstack.protocol.tracker import Grant
from rpcstack.server.policies import BUILT_IN, Policy, find_policy
from rpcstack.tasks import background
from rpcstack.tuner import Shape

E = TypeVar("E", bound=Event)
UNLIMITED = math.inf


class Farm:
    """A tracker and its devices. Whatever a scenario does with them, all checks then judge."""

    def __init__(self, target: Target, seed: int = 0) -> None:
        self.target = target.description
        self.limits = self.target.limits
        self.seed = seed
        self.random = Random(f"{seed} scenario")
        self.extra_checks: list[Check] = []
        self.must_violate: list[str] = []
        self.figures: dict[str, float] = {}
        self.notes: list[str] = []
        self._target = target
        self._stage: Stage | None = None
        self._tracker_at_rest: Census | None = None
        self._injections: list[Injection] = []
        self._tunings: list[Tuning] = []

    # Setting up

    def needs(self, *capabilities: Capability) -> None:
        """Skip the scenario on a target that lacks any of these."""
        for capability in capabilities:
            if capability not in get_args(Capability):
                known = ", ".join(get_args(Capability))
                raise WrongUse(f"there is no capability {capability!r}; there are: {known}")
            if capability not in self.target.capabilities:
                raise Unsupported(f"{self.target.name} lacks the capability '{capability}'")

    async def start(self, *, ipv6: bool = False) -> Stage:
        """Start the tracker. The first verb that needs it does so anyway."""
        if not self._stage:
            if ipv6:
                self.needs("ipv6")
            stage: Stage = await self._nursery.start(self._keep_site, ipv6)
            self._stage, self._lookout = stage, Lookout(stage)
            self._clients = Clients(stage, self.reboot)
            if "start" in self.target.capabilities:
                await self._lookout.boot_tracker()
                self._tracker_at_rest = await self._lookout.count_tracker()
                if not self.target.is_simulated:
                    stage.nursery.start_soon(self._lookout.follow_usage)
            stage.nursery.start_soon(self._lookout.follow_queues)
        return self._stage

    async def add_device(
        self,
        key: str | None = None,
        *,
        on_timeout: str | type[Policy] | None = None,
        profile: Profile = Profile(),
        wait: bool = True,
    ) -> Device:
        """Start a server, and unless told not to, wait until it has registered."""
        self.needs("start")
        policy, isolated = self._choose_policy(on_timeout)
        stage = await self.start()
        profile = structs.replace(profile, key=key or profile.key)
        name = f"{profile.model}-{len(stage.devices) + 1}"
        machine = await stage.site.add_machine(name, policy, profile)
        boot_s = profile.boot_s if self.target.is_simulated else None
        device = Device(
            name, profile.key, machine.first_address, boot_s or self.limits.boot_s, machine
        )
        stage.devices.append(device)
        self.recorder.add(DeviceAdded(self.now, name, device.key, policy, isolated))
        await machine.boot()
        if not wait:  # What it holds at rest must still be noted.
            stage.nursery.start_soon(self._lookout.await_listing, device, math.inf)
        elif not await self._lookout.await_listing(device, self.limits.start_s):
            problem = stage.books.obituary(name) or "did not register within limits.start_s"
            raise WrongUse(f"the server command of {self.target.name} {problem}")
        return device

    # Work

    async def start_tuning(
        self,
        kernels: Iterable[Kernel],
        *,
        key: str | None = None,
        limit_s: float | None = None,
        shape: Shape | None = None,
        jitter_s: float = 0,
        journal: bool = False,
    ) -> Tuning:
        """Tune in the background. By default there is one measurer for each device."""
        stage = await self.start()
        key = self._key(key)
        measurers = max(1, sum(device.key == key for device in stage.devices))
        shape = shape or Shape(measurers=measurers)
        plan = TuningPlan(kernels, key, self._limit(limit_s), shape, jitter_s, journal)
        self._tunings.append(tuning := Tuning(self._clients, plan))
        stage.nursery.start_soon(tuning.run)
        return tuning

    async def tune(
        self, kernels: Iterable[Kernel], *, key: str | None = None, limit_s: float | None = None
    ) -> Tuning:
        return await (await self.start_tuning(kernels, key=key, limit_s=limit_s)).wait()

    async def take_grant(self, key: str | None = None) -> Grant:
        stage = await self.start()
        with self._clients.devices(self._key(key), None) as devices:
            async with stage.bounded("no device was granted", self.limits.recover_s):
                return await devices.request()

    @asynccontextmanager
    async def session(
        self, *, key: str | None = None, limit_s: float | None = None, grant: Grant | None = None
    ) -> AsyncIterator[Visit]:
        """One session, with no tuner and no retry."""
        stage = await self.start()
        with self._clients.devices(self._key(key), self._limit(limit_s)) as devices:
            async with stage.bounded("no session could be opened", self.limits.recover_s):
                try:
                    session = await (
                        Session.open(devices.host, grant, devices.limit_s, stage.patience)
                        if grant
                        else devices.open()
                    )
                except RpcError as error:
                    raise stage.stuck(f"a grant was void: {error}") from None
        with Visit(self._clients, session, devices.key) as visit:
            yield visit

    async def attempt(
        self, kernel: Kernel, *, key: str | None = None, limit_s: float | None = None
    ) -> JobEnded:
        """Run one kernel once, and return what the client got."""
        async with self.session(key=key, limit_s=limit_s) as session:
            return await session.run(kernel)

    # Faults

    async def inject(
        self, fault: Fault, device: Device | None = None, *, for_s: float | None = None
    ) -> Injection:
        """Return once the fault has struck. It lasts `for_s`, or until it is healed."""
        vet(fault)
        self.needs(*fault.needs)
        stage = await self.start()
        injection = Injection(fault, device, for_s)
        await stage.nursery.start(injection.run, self._clients, self._lookout)
        self._injections.append(injection)
        return injection

    @asynccontextmanager
    async def during(self, fault: Fault, device: Device | None = None) -> AsyncIterator[None]:
        injection = await self.inject(fault, device)
        yield
        await injection.heal()

    async def reboot(self, device: Device) -> Injection:
        """Return once it is down. It comes back by itself."""
        return await self.inject(Reboot(), device, for_s=device.boot_s)

    # Waiting

    async def expect_queue(
        self,
        *,
        total: int | None = None,
        free: int | None = None,
        pending: int | None = None,
        key: str | None = None,
        within_s: float | None = None,
    ) -> None:
        """Wait for these figures. If they do not come, "queue is true" is violated."""
        await self.start()
        figures, within_s = (total, free, pending), within_s or self.limits.notice_s
        if not (await self._lookout.await_queue(self._key(key), figures, within_s)).is_met:
            raise Stuck("the queue never read as expected")

    async def expect_registration(self, device: Device, *, within_s: float | None = None) -> None:
        """Wait until the tracker lists it. If it does not, "registers again" is violated."""
        began = self.now
        listed = await self._lookout.await_listing(device, within_s or self.limits.recover_s)
        await self._lookout.record_return(device, listed, self.now - began)
        if not listed:
            raise Stuck(f"{device.name} did not register")

    async def until_running(self, device: Device) -> int | None:
        """Wait until a kernel is running there, and return the number of its job."""
        return await self._clients.until_running(device)

    async def until(
        self, kind: type[E], matches: Callable[[E], bool], *, within_s: float | None = None
    ) -> E:
        """The first event of the history that matches, waiting for it if need be."""
        for event in self.recorder.events:
            if isinstance(event, kind) and matches(event):
                return event
        with trio.move_on_after(within_s := within_s or self.limits.recover_s):
            return await self.recorder.next(kind, matches)
        raise AssertionError(f"no matching {kind.__name__} within {within_s:g} s")

    async def until_logged(self, kind: type[object]) -> str:
        """The first line of this kind that the stack logs. See `rpcstack.events`."""
        return str((await self.until(Logged, lambda line: isinstance(line.entry, kind))).entry)

    @property
    def now(self) -> float:
        return self.recorder.now()

    # Judging

    def expect_violations(self, *checks: str) -> None:
        """For a negative control: it passes only if exactly these checks are violated."""
        self.must_violate += checks

    def add_check(self, check: Check) -> None:
        self.extra_checks.append(check)

    # For the runner

    def run(self, main: Callable[[], Awaitable[None]]) -> None:
        self._target.run(main, self.seed)

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        self.recorder = Recorder()
        async with background() as self._nursery:
            yield

    async def heal(self) -> None:
        if not self._stage:
            return
        for tuning in self._tunings:  # Its kernels may still bring faults about.
            await self._stop_faults()
            with suppress(Stuck):
                await tuning.wait()
        await self._stop_faults()
        await Healing(self._clients, self._lookout, self._tracker_at_rest).prove()
        if "start" in self.target.capabilities:
            self._lookout.sample_usage()

    async def _stop_faults(self) -> None:
        while self._injections:
            await self._injections.pop().heal()

    async def _keep_site(self, ipv6: bool, task_status: trio.TaskStatus[Stage]) -> None:
        books = Bookkeeper(self.recorder)
        async with self._target.open_site(books, self.seed, ipv6) as site, background() as nursery:
            random = Random(f"{self.seed} stage")
            task_status.started(Stage(self.target, site, self.recorder, books, nursery, random))
            await trio.sleep_forever()

    def _key(self, key: str | None) -> str:
        devices = self._stage.devices if self._stage else []
        if not key and not devices:
            raise WrongUse("this scenario has no device yet; call farm.add_device, or name a key")
        return key or devices[0].key

    def _limit(self, limit_s: float | None) -> float | None:
        return whole_limit(limit_s or self.limits.session_s)

    def _choose_policy(self, policy: str | type[Policy] | None) -> tuple[str, bool | None]:
        if isinstance(policy, type):
            policy = f"{policy.__module__}:{policy.__qualname__}"
        policy = policy or self.target.policies[0]
        if policy in self.target.policies:
            return policy, BUILT_IN[policy].isolated if policy in BUILT_IN else None
        if policy in BUILT_IN:
            raise Unsupported(f"{self.target.name} has no policy '{policy}'")
        try:
            isolated = find_policy(policy).isolated
        except CannotStart as error:
            raise WrongUse(str(error)) from None
        self.needs("launcher")
        return policy, isolated
