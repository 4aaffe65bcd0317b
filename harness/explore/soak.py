"""A long run under random faults."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from random import Random

import trio

from harness.checks.check import HELD, Case, Doubt, Violation, check
from harness.explore.fleets import make_fleet
from harness.explore.menu import Menu
from harness.explore.plan import SESSION_S
from harness.explore.plan_run import inject_scaled
from harness.farm.farm import Farm
from harness.history import History
from harness.history.events import ProcessChanged, ProcessSampled
from harness.kernels import Kernel, Step
from harness.kernels import library as kernels
from harness.targets.fleet import Device
from rpcstack.tasks import background

_BAD_KERNEL_CHANCE = 0.01
_MEAN_FAULT_S = 20
_SAMPLES_FOR_A_TREND = 60


@dataclass
class Soak:
    """Tunes on a drawn fleet for a time, while each device meets faults at its own rate."""

    farm: Farm
    menu: Menu
    for_s: float
    size: int
    policy: str | None
    is_cut_short: bool = False  # Set it, and the run ends as if its time were up.

    async def run(self, on_progress: Callable[[float], None]) -> None:
        farm, fleet = self.farm, make_fleet(self.farm.seed, self.size)
        farm.needs(*(need for half in self.menu.halves for one in half for need in one.all_needs))
        devices = [await farm.add_device(on_timeout=self.policy, profile=one) for one in fleet]
        farm.add_check(some_fault_fired)
        farm.add_check(descriptors_stay_level)
        began = farm.now

        async def report_progress() -> None:
            while True:
                on_progress(min(1, (farm.now - began) / self.for_s))
                await trio.sleep(max(self.for_s / 500, farm.limits.slack_s))

        async with background(report_progress) as nursery:
            for device, profile in zip(devices, fleet, strict=True):
                nursery.start_soon(
                    _keep_injecting, farm, self.menu, device, profile.faults_per_hour
                )
            keys = dict.fromkeys(device.key for device in devices)
            for tuning in [
                await farm.start_tuning(self._work(key, began), key=key) for key in keys
            ]:
                await tuning.wait()

    def _work(self, key: str, began: float) -> Iterator[Kernel]:
        farm, random = self.farm, Random(f"{self.farm.seed} {key}")
        # A real candidate takes a millisecond, and such a pace would only measure the harness.
        pause = () if farm.target.is_simulated else kernels.slow(farm.limits.session_s / 4).steps
        while farm.now < began + self.for_s and not self.is_cut_short:
            if random.random() < _BAD_KERNEL_CHANCE:
                yield random.choice(kernels.FAULTY)
            else:
                work = kernels.tiled(random.choice((2, 4, 8, 16))).steps
                yield Kernel("good", (*pause, *work, Step("take", farm.limits.session_s / 100)))


@check("faults fired")
def some_fault_fired(history: History) -> Iterator[Case]:
    fired = [HELD for fault in history.faults if fault.evidence]
    yield from fired
    if not fired:
        yield Doubt(history.end, "harness", "no fault struck in so short a run; give it more hours")


@check("descriptors stay level", advice="Close what a failure leaves open.")
def descriptors_stay_level(history: History) -> Iterator[Case]:
    """Good trials, by which *nothing leaks* goes, would not show what only faults leak."""
    samples = defaultdict(list)
    for sample in history.of(ProcessSampled):
        if sample.usage.descriptors:
            samples[sample.machine, sample.pid].append(sample)
    for (machine, pid), own in samples.items():
        if len(own) >= _SAMPLES_FOR_A_TREND:
            lows = _lowest_in_each_quarter(own)
            text = f"the fewest descriptors of process {pid} rose in each quarter: {lows}"
            is_growing = all(earlier < later for earlier, later in pairwise(lows))
            yield Violation(own[-1].t, machine, text) if is_growing else HELD


def _lowest_in_each_quarter(samples: list[ProcessSampled]) -> list[int]:
    began, span_s = samples[0].t, samples[-1].t - samples[0].t
    quarters = groupby(samples, lambda one: min(3, 4 * (one.t - began) // span_s))
    return [min(one.usage.descriptors or 0 for one in group) for _, group in quarters]


async def _keep_injecting(farm: Farm, menu: Menu, device: Device, faults_per_hour: float) -> None:
    random = Random(f"{farm.seed} {device.name}")
    scale = farm.limits.session_s / SESSION_S
    while True:
        await trio.sleep(random.expovariate(faults_per_hour / 3600) * scale)
        fault = random.choice(random.choice(menu.halves))
        for_s = random.expovariate(1 / _MEAN_FAULT_S)
        if fault.includes_boot:
            for_s += device.boot_s / scale
        with trio.CancelScope(shield=True):  # A fault that is half injected could not be healed.
            injection = await inject_scaled(farm, fault, device, for_s)
        await injection.wait()


def drift(history: History) -> dict[str, float]:
    """Each kind of daemon's median memory and descriptors, in the run's first and last quarter."""
    roles = {(one.machine, one.pid): one.role for one in history.of(ProcessChanged)}
    quarters = {"first quarter": 0, "last quarter": 3}
    figures = {}
    for role in dict.fromkeys(roles.values()):
        for name, quarter in quarters.items():
            usages = [
                sample.usage
                for sample in history.of(ProcessSampled)
                if roles.get((sample.machine, sample.pid)) == role and sample.usage.resident_bytes
                if min(3, 4 * sample.t // history.end) == quarter
            ]
            if usages:
                megabytes = statistics.median((usage.resident_bytes or 0) / 1e6 for usage in usages)
                descriptors = statistics.median(usage.descriptors or 0 for usage in usages)
                figures[f"{role} MB, {name}"] = round(megabytes, 1)
                figures[f"{role} descriptors, {name}"] = descriptors
    return figures
