"""A board behind a gateway. Each rung of the ladder is used when it is needed, and no sooner."""

import pytest

from harness.api import faults
from harness.kernels.library import good, ignores_sigterm, slow, wedges

PASSING = faults.BoardReboots(), faults.BoardFreezes(), faults.BoardLinkDown()


async def add_board(farm):
    farm.needs("board")
    device = await farm.add_device()
    return device, device.machine.board


@pytest.mark.parametrize("fault", [*PASSING, faults.BoardServerKilled()], ids=str)
async def test_a_board_fails_in_mid_trial(farm, fault):
    """It is back within a minute, so nothing reboots it. The candidate is not blamed."""
    device, board = await add_board(farm)
    run = await farm.start_tuning([slow(farm.limits.session_s / 2), good])
    await farm.until_running(device)
    await farm.inject(fault, device, for_s=60)
    await run.wait()

    assert [(trial.outcome, trial.tries) for trial in run.trials] == [("ok", 2), ("ok", 1)]
    assert not any(job.blamed for job in farm.recorder.events if hasattr(job, "blamed"))
    assert board.ordered_reboots == 0


@pytest.mark.parametrize("fault", PASSING, ids=str)
async def test_a_board_fails_while_idle(farm, fault):
    """Its offer is withdrawn, and it no longer counts."""
    device, _ = await add_board(farm)
    async with farm.during(fault, device):
        await farm.expect_queue(total=0, free=0)


async def test_a_job_outlives_its_limit_behind_a_dropped_link(farm):
    """Its own server cannot end it. It is gone before the board is offered again."""
    device, _ = await add_board(farm)
    attempt = await farm.start_attempt(ignores_sigterm)
    await farm.inject(faults.BoardLinkDown(), device, for_s=6 * farm.limits.session_s)

    assert (await attempt.wait()).outcome == "timeout"


@pytest.mark.parametrize("cure", ["reboot", "power cycle"])
async def test_a_wedged_board_is_cured(farm, cure):
    device, board = await add_board(farm)
    run = await farm.start_tuning([slow(farm.limits.session_s / 2), good])
    await farm.until_running(device)
    await farm.inject(faults.Wedge(cure), device, for_s=0)
    await run.wait()

    assert run.outcomes == ["ok", "ok"]
    assert (board.ordered_reboots, board.boots) == (1, 2)


async def test_several_candidates_each_wedge_the_only_board(farm):
    """Each reboot cures it, so they do not use up those that it may have in an hour."""
    await add_board(farm)
    run = await farm.tune([good, *[wedges] * 4, good])

    assert run.outcomes == ["ok", *["timeout"] * 4, "ok"]
