"""More calls than there are workers, and more failures. Nothing may be lost for good."""

import pytest
import trio

from harness.farm.crowds import MOST_AT_ONCE
from harness.kernels.library import after, good, hang, raises, segfault
from harness.plugin.marks import needs, tries


@tries("work-stops", "service-recovers")
@needs("calls")
async def test_more_hung_jobs_than_workers(farm):
    """More jobs hang at once than there are workers.

    None may start once its caller has been told, and every worker must come back.
    """
    device = await farm.add_device()
    capacity = await farm.find_capacity(device)
    for attempt in await farm.start_crowd(device, [hang] * min(2 * capacity + 1, MOST_AT_ONCE)):
        await attempt.wait()
    await farm.expect_capacity(device, capacity)


@tries("good-work-unharmed")
@needs("calls")
async def test_more_good_jobs_than_workers(farm):
    """More good jobs come at once than there are workers.

    One must wait. If the limit counts from a job's start, that wait may not use it up.
    """
    device = await farm.add_device()
    capacity, limit_s = await farm.find_capacity(device), farm.long_limit_s
    job = after(min(0.6 * limit_s, farm.limits.inside(limit_s)), good)
    crowd = [job] * min(capacity + 1, MOST_AT_ONCE)
    attempts = await farm.start_crowd(device, crowd, limit_s=limit_s)
    outcomes = [(await attempt.wait()).outcome for attempt in attempts]

    assert outcomes[0] == "ok"


@pytest.mark.parametrize(
    ("how", "kernel"),
    [
        pytest.param("fail", raises, id="errors", marks=tries("service-recovers")),
        pytest.param("crash", segfault, id="crashes", marks=tries("crash-contained")),
    ],
)
async def test_more_failures_than_workers(farm, how, kernel):
    """More jobs {how} in a row than there are workers."""
    device = await farm.add_device()
    capacity = await farm.find_capacity(device)
    for _ in range(max(4, capacity + 1)):
        await farm.attempt(kernel)
    await farm.expect_capacity(device, capacity)


@tries("service-recovers")
@needs("calls", "server")
async def test_the_callers_of_all_workers_vanish(farm):
    """The callers of all workers vanish while their good jobs run."""
    device = await farm.add_device()
    capacity, limit_s = await farm.find_capacity(device), farm.long_limit_s
    crowd = [after(farm.limits.inside(limit_s), good)] * capacity
    attempts = await farm.start_crowd(device, crowd, limit_s=limit_s)
    for attempt in attempts:
        await attempt.until_running(farm.limits.slack_s)
    async with trio.open_nursery() as nursery:
        for attempt in attempts:
            nursery.start_soon(attempt.abandon)
    await trio.sleep(limit_s)  # It may rightly finish them first.
    await farm.expect_capacity(device, capacity)
