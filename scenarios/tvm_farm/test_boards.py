"""A board behind a gateway. Each rung of the ladder is used when it is needed, and no sooner."""

import pytest

from harness.api import faults
from harness.kernels.library import good, ignores_sigterm, slow, wedges
from harness.plugin.marks import needs, tries

pytestmark = [needs("tracker", "board")]

PASSING = faults.BoardReboots(), faults.BoardFreezes(), faults.BoardLinkDown()


async def add_board(farm):
    device = await farm.add_device()
    return device, device.machine.board


@tries("blame-right")
@pytest.mark.parametrize("fault", [*PASSING, faults.BoardServerKilled()], ids=str)
async def test_a_board_fails_in_mid_trial(farm, fault):
    """A board fails in mid-trial: {case}.

    It is back within a minute, so nothing reboots it. The candidate is not blamed.
    """
    device, board = await add_board(farm)
    run = await farm.start_tuning([slow(farm.limits.session_s / 2), good])
    await farm.until_running(device)
    await farm.inject(fault, device, for_s=60)
    await run.wait()

    assert [(trial.outcome, trial.tries) for trial in run.trials] == [("ok", 2), ("ok", 1)]
    assert not any(job.blamed for job in farm.recorder.events if hasattr(job, "blamed"))
    assert board.ordered_reboots == 0


@tries("queue-true")
@pytest.mark.parametrize("fault", PASSING, ids=str)
async def test_a_board_fails_while_idle(farm, fault):
    """A board fails while it is idle: {case}.

    Its offer is withdrawn, and it no longer counts.
    """
    device, _ = await add_board(farm)
    async with farm.during(fault, device):
        await farm.expect_queue(total=0, free=0)


@tries("stubborn-work-stops")
async def test_a_job_outlives_its_limit_behind_a_dropped_link(farm):
    """A job that ignores SIGTERM outlives its limit behind a dropped link.

    Its own server cannot end it. It is gone before the board is offered again.
    """
    device, _ = await add_board(farm)
    attempt = await farm.start_attempt(ignores_sigterm)
    await farm.inject(faults.BoardLinkDown(), device, for_s=6 * farm.limits.session_s)

    assert (await attempt.wait()).outcome == "timeout"


@tries("service-recovers")
@pytest.mark.parametrize("cure", ["reboot", "power cycle"])
async def test_a_wedged_board_is_cured(farm, cure):
    """A board is wedged until a {cure}."""
    device, board = await add_board(farm)
    run = await farm.start_tuning([slow(farm.limits.session_s / 2), good])
    await farm.until_running(device)
    await farm.inject(faults.Wedge(cure), device, for_s=0)
    await run.wait()

    assert run.outcomes == ["ok", "ok"]
    assert (board.ordered_reboots, board.boots) == (1, 2)


@tries("service-recovers")
async def test_several_candidates_each_wedge_the_only_board(farm):
    """Several candidates each wedge the only board.

    Each reboot cures it, so they do not use up those that it may have in an hour.
    """
    await add_board(farm)
    run = await farm.tune([good, *[wedges] * 4, good])

    assert run.outcomes == ["ok", *["timeout"] * 4, "ok"]
