"""More calls than there are workers, and more failures. Nothing may be lost for good."""

import itertools

import pytest
import trio

from harness.api import Kernel, Step
from harness.farm.crowds import MOST_AT_ONCE
from harness.kernels.library import after, good, hang, held, ignores_sigterm, raises, segfault
from harness.plugin.marks import needs, tries

CRASHES = segfault, Kernel("exits with 1", (Step("exit", 1),))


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


@tries("stubborn-work-stops")
@needs("calls")
async def test_a_stubborn_job_on_each_worker(farm):
    """Every worker has a job that ignores SIGTERM.

    What it takes to end those may cost no worker.
    """
    device = await farm.add_device()
    capacity = await farm.find_capacity(device)
    for attempt in await farm.start_crowd(device, [ignores_sigterm] * capacity):
        await attempt.wait()
    await farm.expect_capacity(device, capacity)


@tries("work-stops", "service-recovers")
@needs("deadlines")
async def test_a_job_expires_in_the_queue(farm):
    """A job's limit passes while it waits for a worker.

    It may not start when one comes free.
    """
    device, limits = await farm.add_device(), farm.limits
    capacity = await farm.find_capacity(device)
    long_s = 2 * limits.session_s + 12 * limits.slack_s
    holders = await farm.start_crowd(device, [held] * capacity, limit_s=long_s)
    for holder in holders:
        await holder.until_running(limits.slack_s)
    (waiter,) = await farm.start_crowd(device, [good])
    if (await waiter.wait()).outcome != "ok":
        await trio.sleep(2 * limits.slack_s)
    for holder in holders:
        holder.let_go()
    for holder in holders:
        await holder.wait()
    await farm.expect_capacity(device, capacity)


@tries("good-work-unharmed")
@needs("calls")
async def test_more_good_jobs_than_workers(farm):
    """More good jobs come at once than there are workers.

    One must wait. If the limit counts from a job's start, that wait may not use it up.
    """
    await farm.allow_long_jobs()
    device = await farm.add_device()
    capacity, limit_s = await farm.find_capacity(device), farm.long_limit_s
    job = after(min(0.6 * limit_s, farm.limits.inside(limit_s)), good)
    crowd = [job] * min(capacity + 1, MOST_AT_ONCE)
    attempts = await farm.start_crowd(device, crowd, limit_s=limit_s)
    outcomes = [(await attempt.wait()).outcome for attempt in attempts]

    assert outcomes[0] == "ok"


@pytest.mark.parametrize(
    ("how", "kernels"),
    [
        pytest.param("fail", [raises], id="errors", marks=tries("service-recovers")),
        pytest.param("crash", CRASHES, id="crashes", marks=tries("crash-contained")),
    ],
)
async def test_more_failures_than_workers(farm, how, kernels):
    """More jobs {how} in a row than there are workers."""
    device = await farm.add_device()
    capacity = await farm.find_capacity(device)
    for kernel in itertools.islice(itertools.cycle(kernels), max(4, capacity + 1)):
        await farm.attempt(kernel)
    await farm.expect_capacity(device, capacity)


@tries("service-recovers")
@needs("calls", "server")
async def test_the_callers_of_all_workers_vanish(farm):
    """The callers of all workers vanish while their good jobs run."""
    device = await farm.add_device()
    capacity, limit_s = await farm.find_capacity(device), farm.long_limit_s
    crowd = [after(farm.limits.inside(limit_s), good)] * capacity

    async def work():
        attempts = await farm.start_crowd(device, crowd, limit_s=limit_s)
        for attempt in attempts:
            await attempt.until_running(farm.limits.slack_s)
        async with trio.open_nursery() as nursery:
            for attempt in attempts:
                nursery.start_soon(attempt.abandon)
        await trio.sleep(limit_s)  # It may rightly finish them first.

    await farm.expect_no_leak_from(work)
    await farm.expect_capacity(device, capacity)
