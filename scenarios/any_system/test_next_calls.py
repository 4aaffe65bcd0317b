"""What one call leaves behind for the next: a late reply, a timer, a job that comes back."""

import pytest
import trio

from harness.kernels.library import after, good, hang, raises, segfault
from harness.plugin.marks import needs, tries


async def add_service(farm):
    """With two workers if it has them, a job that is still dying is no excuse."""
    await farm.allow_long_jobs()
    await farm.find_capacity(await farm.add_device(), 2)


async def attempt_slowly(farm, kernel):
    """It takes most of its limit, so it is running when what the call before has left comes due."""
    limit_s = farm.long_limit_s
    busy_s = min(0.7 * limit_s, farm.limits.inside(limit_s))
    return await farm.attempt(after(busy_s, kernel), limit_s=limit_s)


@pytest.mark.parametrize(
    ("what", "kernel"),
    [
        pytest.param("an error", raises, id="an error", marks=tries("good-work-unharmed")),
        pytest.param("a crash", segfault, id="a crash", marks=tries("crash-contained")),
    ],
)
async def test_the_call_straight_after(farm, what, kernel):
    """A good job is sent straight after {what}.

    The first one's deadline passes while it runs.
    """
    await add_service(farm)
    await attempt_slowly(farm, kernel)
    farm.answer_for(f"a good job follows {what}", await attempt_slowly(farm, good))


@tries("good-work-unharmed", "work-stops")
async def test_the_call_straight_after_a_timeout(farm):
    """A good job is sent straight after a timeout."""
    await add_service(farm)
    await farm.attempt(hang)
    farm.answer_for("a good job follows a timeout", await attempt_slowly(farm, good))


@tries("good-work-unharmed")
async def test_the_call_straight_after_a_job_that_is_just_too_late(farm):
    """A good job is sent straight after one that ends just past its limit.

    The late one may get its result or a timeout. The next must get its own.
    """
    await add_service(farm)
    limits = farm.limits
    await farm.attempt(after(limits.session_s + min(limits.slack_s, limits.grace_s) / 4, good))
    farm.answer_for(
        "a good job follows one that is just too late", await attempt_slowly(farm, good)
    )


@tries("work-stops")
@needs("calls")
async def test_a_long_watch(farm, pytestconfig):
    """A job that timed out is watched for long.

    A queue may deliver it again. The watch lasts limits.long_run_s, or 12 times that with --long.
    """
    await farm.add_device()
    await farm.attempt(hang)
    for_s = farm.limits.long_run_s * (12 if pytestconfig.getoption("rpc_long") else 1)
    for _ in range(5):  # Some queues look for lost jobs only when new ones come.
        await farm.attempt(good)
        await trio.sleep(for_s / 5)
