"""How every scenario ends: each device must prove that it serves, and that it leaks nothing."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from harness.drivers.async_driver import AsyncDriver, Stage
from harness.errors import Stuck
from harness.farm.jobs import JobWatcher
from harness.farm.resources import ResourceWatcher
from harness.farm.sender import Sender
from harness.farm.service import ServiceWatcher
from harness.farm.tuning import Tuning, TuningPlan
from harness.kernels.library import good
from harness.targets.fleet import Device

_TRIALS_FOR_A_USE = 8
_FAILURES_FOR_A_USE = 3  # Kinds of them.


class Healing:
    """Gives each device a fresh trial, for a live pid proves nothing."""

    def __init__(
        self,
        stage: Stage,
        driver: AsyncDriver,
        new_tuning: Callable[[TuningPlan], Tuning],
        sender: Sender,
        jobs: JobWatcher,
        service: ServiceWatcher,
        resources: ResourceWatcher,
    ) -> None:
        self._target, self._recorder, self._fleet, self._waits, *_ = stage
        self._driver = driver
        self._new_tuning = new_tuning
        self._sender = sender
        self._jobs = jobs
        self._service = service
        self._resources = resources
        self._lost: set[Device] = set()

    async def prove_service(self) -> None:
        for key in self._fleet.keys:
            devices = self._fleet.under(key)
            if self._lost.intersection(devices):  # Once is enough to wait for it.
                continue
            returned = await self._serve_on_each(key, devices)
            self._lost |= set(devices) - set(returned)
            await self._driver.inspect(key, returned)

    async def count_leftovers(
        self, when: str, use: Callable[[str], Awaitable[bool]] | None = None
    ) -> None:
        """`use` takes a device key, and returns whether those devices could be used."""
        use, devices = use or self._use, self._fleet.devices
        expect_no_leak = self._resources.expect_no_leak
        for device in devices:
            if device.at_rest:
                await expect_no_leak(device.name, device.at_rest, partial(use, device.key), when)
        for name, at_rest in self._driver.shared_at_rest().items():
            await expect_no_leak(
                name, at_rest, partial(use, devices[0].key if devices else ""), when
            )

    async def _use(self, key: str) -> bool:
        """Give each device its failures again and a few good trials, unless one is lost."""
        devices = self._fleet.under(key)
        if not devices or self._lost.intersection(devices):
            return False
        with suppress(Stuck):
            for device in devices:
                await self._fail_again(device)
            await self._tune(key, _TRIALS_FOR_A_USE * len(devices))
        await self._driver.settle(devices)
        return True

    async def _fail_again(self, device: Device) -> None:
        """What only a failure leaks would not grow with good jobs. Survivors would pile up."""
        if not self._jobs.has_survivor(device):
            for kernel, limit_s in list(device.failed.items())[-_FAILURES_FOR_A_USE:]:
                await self._sender.attempt(kernel, device.key, limit_s)

    async def _tune(self, key: str, trials: int) -> None:
        tuning = self._new_tuning(TuningPlan([good] * trials, key, self._target.limits.session_s))
        await tuning.run(self._driver)
        await tuning.wait()

    async def _serve_on_each(self, key: str, devices: list[Device]) -> list[Device]:
        limits, began = self._target.limits, self._recorder.now()

        def returned() -> list[Device]:
            return [one for one in devices if one.served_at >= began]

        async def tune_once() -> None:
            free = await self._driver.count_free(key)
            await self._tune(key, len(devices) if free is None else max(1, free))

        with suppress(Stuck):
            await self._waits.poll(tune_once, lambda _: returned() == devices, limits.recover_s)
        for device in devices:
            waited_s = self._recorder.now() - began
            await self._service.record_return(device, device in returned(), waited_s)
        return returned()
