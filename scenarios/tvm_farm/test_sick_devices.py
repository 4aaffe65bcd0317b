"""Devices that stay up and misbehave. None of them may cost a good candidate."""

from contextlib import AsyncExitStack, suppress

import pytest

from harness.api import events, faults
from harness.kernels.library import fills_disk, good, raises, timed
from harness.plugin.marks import needs, tries
from rpcstack.events import AllResting, PaceChanged, Resting, Retrying, Returned, Unconfirmed
from rpcstack.tuner import Shape

pytestmark = [needs("tracker"), tries("timings-true")]

each_sickness = pytest.mark.parametrize("how", ["error", "exit", "crash", "hang", "full disk"])


def brief(farm):
    return timed(farm.limits.session_s / 50)


def logged(farm, kind):
    lines = (event for event in farm.recorder.events if isinstance(event, events.Logged))
    return [line.entry for line in lines if isinstance(line.entry, kind)]


@tries("blame-right")
async def test_a_candidate_that_does_not_fit_on_the_disk_is_not_blamed(farm):
    """A candidate does not fit on the disk.

    Its upload fits, and so does the reference.
    """
    await farm.add_device()
    run = await farm.tune([good, fills_disk, good])

    assert run.outcomes == ["ok", "set-aside", "ok"]


@tries("blame-right")
@each_sickness
async def test_two_of_three_devices_are_sick_from_the_start(farm, how):
    """Two of three devices fail every kernel from the start, by {how}.

    They fail fast, so they are always the free ones.
    """
    first, second, _ = [await farm.add_device() for _ in range(3)]
    async with farm.during(faults.Sick(how), first), farm.during(faults.Sick(how), second):
        run = await farm.tune([good] * 12)

    assert run.outcomes == ["ok"] * 12


@tries("blame-right")
async def test_a_bad_candidate_is_still_blamed_beside_a_sick_device(farm):
    """Bad candidates run beside a sick device.

    By the two healthy devices, once each.
    """
    sick, *healthy = [await farm.add_device() for _ in range(3)]
    async with farm.during(faults.Sick(), sick):
        run = await farm.tune([raises, good, good, good, raises, good])

    assert run.outcomes == ["error", "ok", "ok", "ok", "error", "ok"]
    assert not any(trial.unconfirmed for trial in run.trials)
    assert {trial.device for trial in run.trials} <= {str(device.address) for device in healthy}


@tries("blame-right")
@pytest.mark.parametrize("how", ["error", "hang"])
async def test_the_only_device_falls_sick_and_recovers(farm, how):
    """The only device fails every kernel by {how}, and recovers.

    The tuner waits and says why, and the device returns by itself.
    """
    device = await farm.add_device()
    run = await farm.start_tuning([brief(farm)] * 12, shape=Shape(window=4))
    await run.wait(trials=2)
    async with farm.during(faults.Sick(how), device):
        assert str(device.address) in await farm.until_logged(AllResting)
    await run.wait()

    assert run.outcomes == ["ok"] * 12
    assert len(logged(farm, Resting)) == len(logged(farm, Returned)) == 1


@tries("blame-right")
async def test_the_whole_farm_falls_sick_at_once(farm):
    """The whole farm falls sick at once.

    One candidate meets every device before any is known to be sick.
    """
    devices = [await farm.add_device() for _ in range(3)]
    run = await farm.start_tuning([good] * 20, shape=Shape(measurers=1, window=1))
    await run.wait(trials=3)
    async with AsyncExitStack() as sickness:
        for device in devices:
            await sickness.enter_async_context(farm.during(faults.Sick(), device))
        await farm.until_logged(AllResting)
    await run.wait()

    assert run.outcomes == ["ok"] * 20


@tries("blame-right")
async def test_the_only_device_is_sick_from_the_start(farm):
    """The only device is sick from the start.

    Nothing can be proved, so the failures are unconfirmed, and the log suspects the farm.
    """
    device = await farm.add_device()
    async with farm.during(faults.Sick(), device):
        run = await farm.tune([good] * 3)

    assert [(trial.outcome, trial.unconfirmed) for trial in run.trials] == [("error", True)] * 3
    assert "the farm may be at fault" in await farm.until_logged(Unconfirmed)


@tries("blame-right")
async def test_a_stretch_of_bad_candidates_comes_first(farm):
    """A stretch of bad candidates comes first.

    They wait for a reference, and are then blamed at their second try, one on each device.
    """
    for _ in range(2):
        await farm.add_device()
    run = await farm.tune([raises] * 6 + [good])

    verdicts = [(trial.outcome, trial.tries, trial.unconfirmed) for trial in run.trials]
    assert verdicts == [("error", 2, False)] * 6 + [("ok", 1, False)]


async def test_one_of_two_devices_is_slow_from_the_start(farm):
    """One of two devices is slow from the start.

    It is rested, and nothing that it measured is recorded.
    """
    slow, fast = [await farm.add_device() for _ in range(2)]
    async with farm.during(faults.Slow(), slow):
        run = await farm.tune([brief(farm)] * 12)

    assert {trial.device for trial in run.trials} == {str(fast.address)}
    assert [str(slow.address) in line.device for line in logged(farm, Resting)] == [True]


async def test_a_device_slows_down_and_recovers(farm):
    """A device slows down and recovers.

    What it measured since its last good reference is measured again, and it returns.
    """
    slow, _ = [await farm.add_device() for _ in range(2)]

    def workload():
        while not logged(farm, Returned):
            yield brief(farm)

    run = await farm.start_tuning(workload(), shape=Shape(measurers=2, window=8))
    await run.wait(trials=8)
    async with farm.during(faults.Slow(), slow):
        await farm.until_logged(Resting)
    await run.wait()

    assert {trial.value.seconds for trial in run.trials} == {brief(farm).nominal_s}
    assert max(trial.tries for trial in run.trials) == 2


@needs("launcher", "reboot")
async def test_a_device_slows_down_and_leaves_before_its_next_reference(farm):
    """A device slows down, and leaves before its next reference.

    What it measured since its last one is measured again.
    """
    slow, _ = [await farm.add_device() for _ in range(2)]
    run = await farm.start_tuning([brief(farm)] * 16, shape=Shape(measurers=2, window=4))
    await run.wait(trials=4)
    async with farm.during(faults.Slow(), slow):
        job = await farm.until(events.JobBegan, lambda one: bool(one.ailment and one.trial))
        await farm.until(events.JobEnded, lambda one: one.job == job.job)
        async with farm.during(faults.Reboot(), slow):
            await run.wait()

    assert {trial.value.seconds for trial in run.trials} == {brief(farm).nominal_s}


@tries("blame-right")
async def test_candidates_that_time_out_on_slow_devices_are_not_blamed(farm):
    """Candidates time out on slow devices.

    Both slow devices still measure the short reference within the limit.
    """
    first, second, _ = [await farm.add_device() for _ in range(3)]
    limit_s = 2 * farm.limits.session_s
    workload = [brief(farm)] * 3 + [timed(limit_s / 4)] * 3
    run = await farm.start_tuning(workload, limit_s=limit_s, shape=Shape(measurers=3, window=3))
    await run.wait(trials=3)
    async with farm.during(faults.Slow(5), first), farm.during(faults.Slow(5), second):
        await run.wait()

    assert run.outcomes == ["ok"] * 6
    await farm.until(events.JobEnded, lambda ended: ended.outcome == "timeout", within_s=limit_s)


async def test_the_whole_farm_slows_down(farm):
    """The whole farm slows down.

    The tuner says so, and goes on.
    """
    first, second = [await farm.add_device() for _ in range(2)]
    run = await farm.start_tuning([brief(farm)] * 16, shape=Shape(measurers=2, window=4))
    await run.wait(trials=4)
    async with farm.during(faults.Slow(), first), farm.during(faults.Slow(), second):
        await run.wait()

    assert run.outcomes == ["ok"] * 16
    assert len(logged(farm, PaceChanged)) == 1


@pytest.mark.parametrize("count", [2, 4])
async def test_one_device_is_falsely_fast_from_the_start(farm, count):
    """One of {count} devices is falsely fast from the start.

    Its kernels return at once, so it is always the free one, and the quickest.
    """
    false, *_ = [await farm.add_device() for _ in range(count)]
    async with farm.during(faults.Fast(), false):
        await farm.tune([brief(farm)] * 16)

    assert [str(false.address) in line.device for line in logged(farm, Resting)] == [True]


async def test_most_devices_turn_falsely_fast(farm):
    """Most devices turn falsely fast.

    They have changed and the other has not, so it sets the pace, and its timings stand.
    """
    first, second, sound = [await farm.add_device() for _ in range(3)]
    run = await farm.start_tuning([brief(farm)] * 36, shape=Shape(measurers=3, window=12))
    await run.wait(trials=12)
    async with farm.during(faults.Fast(0.5), first), farm.during(faults.Fast(0.5), second):
        await run.wait()

    assert not [line for line in logged(farm, Retrying) if str(sound.address) in line.device]


async def test_the_only_device_turns_falsely_fast(farm):
    """The only device turns falsely fast.

    No other is there to compare it with, but it is known what the reference took before.
    """
    device = await farm.add_device()
    run = await farm.start_tuning([brief(farm)] * 12, shape=Shape(window=4))
    await run.wait(trials=4)
    async with farm.during(faults.Fast(), device):
        with suppress(AssertionError):  # Then a check will say what was recorded.
            await farm.until_logged(AllResting)


async def test_one_newer_board_among_three_older_ones(farm):
    """One newer board stands among three older ones.

    The three do the work, so all timings can be compared.
    """
    _, *older = [await farm.add_device() for _ in range(4)]
    async with AsyncExitStack() as ageing:
        for device in older:
            await ageing.enter_async_context(farm.during(faults.Slow(1.6), device))
        run = await farm.tune([brief(farm)] * 24)

    assert {trial.device for trial in run.trials} <= {str(device.address) for device in older}


async def test_the_tuner_is_killed_while_timings_wait_for_a_reference(farm):
    """The tuner is killed while timings wait for a reference.

    They were saved, and on resuming the last of each device vouches for the others.
    """
    for _ in range(2):
        await farm.add_device()
    run = await farm.start_tuning([brief(farm)] * 40, journal=True)
    await farm.until(events.JobBegan, lambda one: bool(one.trial and one.trial[1] == 30))
    run.kill()


async def test_a_false_device_is_mended_while_the_tuner_is_down(farm):
    """A false device is mended while the tuner is down.

    It passes any reference afterwards, yet what it had measured is not kept.
    """
    false, _ = [await farm.add_device() for _ in range(2)]
    run = await farm.start_tuning([brief(farm)] * 30, journal=True)
    await run.wait(trials=1)
    async with farm.during(faults.Fast(), false):
        job = await farm.until(events.JobBegan, lambda one: bool(one.ailment and one.trial))
        await farm.until(events.JobBegan, lambda one: bool(one.ailment and one.job > job.job))
        run.kill()
    await run.wait()

    assert {trial.value.seconds for trial in run.trials} == {brief(farm).nominal_s}
