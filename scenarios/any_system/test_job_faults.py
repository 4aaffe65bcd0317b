"""What can befall a job in any system: its neighbour, its caller, its worker or its server."""

import pytest
import trio

from harness.api import faults
from harness.kernels.library import hang, segfault, slow
from harness.plugin.marks import needs, tries


async def make_room_for_two(farm):
    """On one device, or on two if a tracker hands them out one job at a time."""
    if not await farm.overlap_jobs(await farm.add_device()):
        if "tracker" not in farm.target.capabilities:
            pytest.skip(f"{farm.target.name} runs one job at a time; give it a second worker")
        await farm.add_device()


@tries("good-work-unharmed", "work-stops")
async def test_a_neighbour_of_a_job_that_passes_its_limit(farm):
    """A good job's neighbour passes its limit.

    The good one is half done when the other is due to be killed, and must finish.
    """
    await make_room_for_two(farm)
    limits, limit_s = farm.limits, farm.long_limit_s
    busy_s = limits.inside(limit_s)
    opened = (await farm.start_attempt(hang)).device.sessions[-1]
    kill_at = opened.t + limits.session_s + limits.slack_s / 2
    await trio.sleep(max(0, kill_at - busy_s / 2 - farm.now))
    neighbour = await farm.attempt(slow(busy_s), limit_s=limit_s)
    farm.answer_for("a job's neighbour passes its limit", neighbour)


@tries("crash-contained")
async def test_a_neighbour_of_a_job_that_segfaults(farm):
    """A good job's neighbour segfaults."""
    await make_room_for_two(farm)
    limit_s = farm.long_limit_s
    neighbour = await farm.start_attempt(slow(farm.limits.inside(limit_s)), limit_s=limit_s)
    await farm.attempt(segfault)
    farm.answer_for("a job's neighbour segfaults", await neighbour.wait())


@tries("work-stops")
@needs("server")
async def test_a_caller_vanishes_while_its_job_hangs(farm):
    """A caller vanishes while its job hangs.

    The limit must hold with nobody left to enforce it from outside.
    """
    await farm.add_device()
    attempt = await farm.start_attempt(hang)
    farm.answer_for("the caller of a hung job is killed", await attempt.abandon())


@tries("abandoned-work-stops")
@needs("calls", "server")
async def test_a_caller_leaves_long_before_the_limit(farm):
    """A caller leaves long before its job's limit."""
    limits = farm.limits
    await farm.start(limit_s=limits.session_s + 2 * (limits.grace_s + limits.slack_s))
    await farm.add_device()
    attempt = await farm.start_attempt(hang)
    farm.answer_for("a caller leaves long before the limit", await attempt.abandon())


@needs("local")
@pytest.mark.parametrize(
    ("how", "signal"),
    [
        pytest.param("killed", "SIGKILL", marks=tries("crash-contained")),
        pytest.param("frozen", "SIGSTOP", marks=tries("stubborn-work-stops")),
    ],
)
async def test_the_worker_of_a_good_job_is(farm, how, signal):
    """The worker of a good job is {how}.

    The caller hears in bounded time, nothing of the job is left, and service goes on.
    """
    device = await farm.add_device()
    limit_s = farm.long_limit_s
    attempt = await farm.start_attempt(slow(limit_s / 2), limit_s=limit_s)
    await farm.inject(faults.KillJob(signal), device)
    farm.answer_for(
        f"a good job's worker is {how}", await attempt.wait(), is_frozen=how == "frozen"
    )


@tries("service-recovers")
@needs("reboot")
async def test_a_restart_during_a_good_job(farm):
    """The service is restarted during a good job.

    Every process of the server is killed, and it is started again. A broker stays up.
    """
    device = await farm.add_device()
    limit_s = farm.long_limit_s
    attempt = await farm.start_attempt(slow(limit_s / 2), limit_s=limit_s)
    await farm.reboot(device)
    farm.answer_for("the server restarts during a good job", await attempt.wait())
