"""Trying a running farm's watchdogs over the wire, from gentle to harsh."""

from collections.abc import Iterator
from functools import partial

from harness.checks.registration import registers_again
from harness.checks.trials import tuning_continues
from harness.farm.farm import Farm
from harness.kernels.library import FAULTY, good
from harness.results import Result
from harness.runner import run_scenario
from harness.targets.live import LiveTarget

KERNELS = (good, *FAULTY)


def preflight(target: LiveTarget, command: str) -> Iterator[Result]:
    """Each kernel goes to one device, which must serve again before the next is tried."""
    name, stopped = target.description.name, None
    for number, kernel in enumerate(KERNELS, 1):
        scenario = f"{number:02}. a kernel that {'is good' if kernel is good else kernel.name}"
        if stopped:
            yield Result(scenario, name, False, command=command, skipped=stopped)
            continue
        farm = Farm(target)
        judged = run_scenario(farm, partial(farm.attempt, kernel, key=target.key))
        device = next(iter(judged.history.devices), "no device")
        result = judged.result(farm, scenario, f"on {device}", command)
        yield result
        failed = {finding.check for finding in result.violations}
        if failed & {registers_again.name, tuning_continues.name}:
            stopped = f"not run, so as to do no more harm: {device} did not serve again"
