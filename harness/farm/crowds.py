"""Many calls at once: finding how many jobs a device runs together, and going past that."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from harness.drivers.async_driver import AsyncDriver, Stage
from harness.errors import WrongUse
from harness.farm.attempt import Attempt
from harness.farm.sender import Sender
from harness.farm.visit import Purpose
from harness.history.events import CapacityCounted
from harness.kernels import Kernel
from harness.kernels.library import held
from harness.targets.fleet import Device

MOST_AT_ONCE = 16


class Crowds:
    """Sends a device more calls than it may have workers. It needs the capability "calls"."""

    def __init__(self, stage: Stage, driver: AsyncDriver, sender: Sender) -> None:
        target, self._recorder, _, self._waits, *_ = stage
        self._limits = target.limits
        self._driver = driver
        self._start = sender.start
        # For a count, in which the first job must last until the last has begun.
        self._limit_s = target.limits.session_s
        if not target.has_one_limit:
            self._limit_s = max(2 * self._limit_s, 8 * target.limits.slack_s)

    async def send(
        self, device: Device, kernels: Sequence[Kernel], limit_s: float
    ) -> list[Attempt]:
        if len(kernels) > MOST_AT_ONCE:
            raise WrongUse(f"a crowd has at most {MOST_AT_ONCE} jobs, not {len(kernels)}")
        return await self._send(device, kernels, limit_s, "one of a crowd")

    async def find_capacity(self, device: Device, most: int) -> int:
        """Counted until it stops rising, since a try may only make it start another worker."""
        best = 0
        while best < most and (found := await self._count_up(device, most)) > best:
            best = found
        self._recorder.add(CapacityCounted(self._recorder.now(), device.name, best, 0))
        return max(1, best)

    async def expect_capacity(self, device: Device, wanted: int) -> None:
        async def count() -> int:
            attempts = await self._send(device, [held] * wanted, self._limit_s, "count")
            for attempt in attempts:
                await attempt.until_running(self._time_left_s(attempts))
            return await _count_and_let_go(attempts)

        found = await self._waits.poll(count, lambda n: n >= wanted, self._limits.recover_s)
        self._recorder.add(CapacityCounted(self._recorder.now(), device.name, found, wanted))

    async def _count_up(self, device: Device, most: int) -> int:
        """Add jobs that wait, until one does not start."""
        attempts: list[Attempt] = []
        with self._admitting(device):
            while len(attempts) < most:
                attempts.append(await self._start(held, device.key, self._limit_s, "count"))
                # The first two decide whether some scenarios are skipped, so they get longer.
                patience_s = self._limits.slack_s * (2 if len(attempts) <= 2 else 1)
                if not await attempts[-1].until_running(
                    min(patience_s, self._time_left_s(attempts))
                ):
                    break
        return await _count_and_let_go(attempts)

    async def _send(
        self, device: Device, kernels: Sequence[Kernel], limit_s: float, purpose: Purpose
    ) -> list[Attempt]:
        attempts = []
        with self._admitting(device):
            for kernel in kernels:
                attempts.append(await self._start(kernel, device.key, limit_s, purpose))
                # So that their starts do not take every core.
                await attempts[-1].until_running(self._limits.slack_s / 16)
        return attempts

    def _time_left_s(self, attempts: list[Attempt]) -> float:
        """Until the first must be let go."""
        ends = attempts[0].began_at + self._limits.inside(self._limit_s)
        return max(0, ends - self._recorder.now())

    @contextmanager
    def _admitting(self, device: Device) -> Iterator[None]:
        before = self._driver.admit(device, 2 * MOST_AT_ONCE)  # It may have a crowd already.
        try:
            yield
        finally:
            self._driver.admit(device, before)


async def _count_and_let_go(attempts: list[Attempt]) -> int:
    running = [await attempt.is_running() for attempt in attempts]
    for attempt in attempts:
        attempt.let_go()
    for attempt in attempts:
        await attempt.wait()
    return sum(running)
