"""Strikes against losses, different faults meeting one trial, and a tuner killed in full flight."""

from contextlib import suppress

import pytest
import trio

from harness.api import events, faults
from harness.kernels.library import good, hang, raises, reboots, segfault, slow
from harness.plugin.marks import needs, tries
from rpcstack.tuner import Shape

pytestmark = [needs("tracker"), tries("blame-right")]

TROUBLE = {"strike": faults.KillJob(), "reset": faults.Reset("clients"), "reboot": faults.Reboot()}


async def meet_each_try(farm, device, troubles):
    """Hurt the second trial as it runs, in each way in turn, for as long as it is tried."""
    job = 0
    for name in troubles:

        def is_next_try(one, job=job):
            return one.trial is not None and one.trial[1] == 1 and one.job > job

        with suppress(AssertionError):  # It was given up too soon, which a check will say.
            await farm.until(events.JobBegan, is_next_try)
            job = await farm.until_running(device)
            await farm.inject(TROUBLE[name], device, for_s=0)
            continue
        return


@needs("launcher", "local", "reboot")
@pytest.mark.parametrize(
    ("troubles", "outcome"),
    [
        ("reset strike", "ok"),
        ("strike reboot reset reset", "ok"),
        ("reset reset reset reset", "set-aside"),
        ("reset reboot strike reset reset", "set-aside"),
    ],
)
async def test_different_faults_meet_one_trial(farm, troubles, outcome):
    """One trial meets these faults in turn: {troubles}.

    A good candidate outlives one strike and three losses, in any order.
    """
    device, session_s = await farm.add_device(), farm.limits.session_s
    run = await farm.start_tuning([good, slow(session_s)], limit_s=3 * session_s)
    await meet_each_try(farm, device, troubles.split())
    await run.wait()

    assert run.outcomes == ["ok", outcome]
    assert run.trials[1].tries == len(troubles.split()) + (outcome == "ok")


@needs("launcher", "local")
async def test_losses_do_not_save_a_bad_candidate(farm):
    """A candidate that hangs also loses two tries.

    It is still blamed at its second strike, and not at its first.
    """
    device = await farm.add_device()
    run = await farm.start_tuning([good, hang], limit_s=2 * farm.limits.session_s)
    await meet_each_try(farm, device, ["reset", "reset"])
    await run.wait()

    assert [(trial.outcome, trial.tries) for trial in run.trials] == [("ok", 1), ("timeout", 4)]


@needs("launcher", "reboot")
async def test_each_kind_of_failure_ends_its_trial_when_it_should(farm):
    """Candidates fail in each way that there is."""
    await farm.add_device()
    run = await farm.start_tuning(
        [good, raises, segfault, hang, reboots],
        shape=Shape(window=1),
        limit_s=2 * farm.limits.session_s,
    )
    await run.wait()

    assert [trial.tries for trial in run.trials] == [1, 2, 2, 2, 4]


async def test_a_retry_goes_to_another_device(farm):
    """A candidate fails while the other device is busy.

    Even if that is busy, and the first is free.
    """
    for _ in range(2):
        await farm.add_device()
    session_s = farm.limits.session_s
    run = await farm.tune([good, slow(session_s / 2), raises] * 2, limit_s=2 * session_s)

    assert run.outcomes == ["ok", "ok", "error"] * 2


async def test_bad_candidates_fill_the_window(farm):
    """Bad candidates fill the tuner's window.

    No later one can come to be their reference, so they must not wait for one.
    """
    await farm.add_device()
    run = await farm.start_tuning([raises] * 3 + [good], shape=Shape(window=2))
    await run.wait()

    assert run.outcomes == ["error"] * 3 + ["ok"]


@needs("launcher")
async def test_a_resting_device_is_asked_ever_less_often(farm):
    """The only device stays sick for a long time.

    But never less often than every 30 s, which only a simulation has the time to see.
    """
    device, limits = await farm.add_device(), farm.limits
    run = await farm.start_tuning([good, good] + [slow(limits.session_s / 4)] * 3)
    await run.wait(trials=2)
    for_s = (60 if farm.target.is_simulated else 2) * limits.reply_s
    await farm.inject(faults.Sick(), device, for_s=for_s)
    await run.wait()

    assert run.outcomes == ["ok"] * 5


@tries("good-work-unharmed")
@needs("launcher")
async def test_the_tuner_is_killed_with_several_trials_in_flight(farm):
    """The tuner is killed with several trials in flight.

    What had finished behind a slow trial is kept, failures too, and the rest are tried again.
    """
    for _ in range(3):
        await farm.add_device()
    limits = farm.limits
    long_s = limits.session_s + 3 * limits.slack_s
    workload = [good, raises, slow(long_s), good, good, slow(long_s), good]
    run = await farm.start_tuning(workload, limit_s=2 * long_s, journal=True)
    began = await farm.until(events.JobBegan, lambda one: bool(one.trial and one.trial[1] == 2))
    # This aims the kill: just before the slow trial ends, and well after those behind it have.
    await trio.sleep(began.t + long_s - limits.slack_s - farm.now)
    run.kill()
    await run.wait(trials=3)
    run.kill()
    await run.wait()

    assert run.outcomes == ["ok", "error"] + ["ok"] * 5


async def test_an_unconfirmed_failure_is_tried_again_on_resuming(farm):
    """The tuner is killed after a failure that it could not confirm."""
    device = await farm.add_device()
    async with farm.during(faults.Sick(), device):
        run = await farm.start_tuning([good] * 4, journal=True, jitter_s=farm.limits.slack_s / 4)
        await run.wait(trials=1)
    run.kill()
    await run.wait()

    assert run.outcomes == ["ok"] * 4
