"""The report of https://github.com/apache/tvm/issues/10240, and its relatives."""

from harness.api import faults
from harness.kernels.library import good, reboots, slow, tiled, wedges
from harness.plugin.marks import needs, tries
from rpcstack.events import Waiting

pytestmark = [needs("tracker")]


@tries("counter-resets", "registers-again")
@needs("reboot")
async def test_the_only_device_reboots_as_task_5_begins(farm):
    """The only device reboots as the fifth task begins.

    16 tasks of 10 trials. The tuner says what it waits for, and all 160 finish.
    """
    device = await farm.add_device()
    candidates = [tiled(tile) for tile in range(1, 11)]
    tasks = [await farm.tune(candidates) for _ in range(4)]

    async with farm.during(faults.Reboot(), device):
        await farm.expect_queue(total=0, free=0, pending=0)
        fifth = await farm.start_tuning(candidates)
        await farm.expect_queue(total=0, free=0, pending=1)
        assert device.key in await farm.until_logged(Waiting)
    tasks.append(await fifth.wait())
    tasks += [await farm.tune(candidates) for _ in range(11)]

    assert [task.outcomes for task in tasks] == [["ok"] * 10] * 16
    assert len(device.sessions) == 160
    assert all(trial.value.seconds > 0 for task in tasks for trial in task.trials)
    await farm.expect_queue(total=1, free=1, pending=0)


@tries("registers-again")
@needs("board")
async def test_a_candidate_of_task_5_wedges_the_only_board(farm):
    """A candidate of the fifth task wedges the only board.

    Only a reboot helps, and the gateway sees to it. All 160 trials get a result.
    """
    device = await farm.add_device()
    tasks = [[tiled(tile) for tile in range(1, 11)] for _ in range(16)]
    tasks[4][0] = wedges
    outcomes = [outcome for task in tasks for outcome in (await farm.tune(task)).outcomes]

    assert outcomes == ["ok"] * 40 + ["timeout"] + ["ok"] * 119
    assert device.machine.board.ordered_reboots == 2, "one for each of its two tries"
    assert device.key in await farm.until_logged(Waiting)
    await farm.expect_queue(total=1, free=1, pending=0)


@tries("blame-right")
@needs("reboot")
async def test_a_reboot_in_mid_trial(farm):
    """A device reboots in mid-trial.

    The trial is tried again on the new server, and its candidate is not blamed.
    """
    device = await farm.add_device()
    session_s = farm.limits.session_s
    run = await farm.start_tuning([slow(session_s), good], limit_s=3 * session_s)
    await farm.until_running(device)
    await farm.reboot(device)
    await run.wait()

    assert [(trial.outcome, trial.tries) for trial in run.trials] == [("ok", 2), ("ok", 1)]


@tries("blame-right")
@needs("reboot")
async def test_a_candidate_that_reboots_every_device(farm):
    """A candidate reboots every device that runs it.

    It is set aside after a few tries, and the rest finish.
    """
    await farm.add_device()
    await farm.add_device()
    run = await farm.tune([good, reboots, good, good], limit_s=3 * farm.limits.session_s)

    assert run.outcomes == ["ok", "set-aside", "ok", "ok"]
