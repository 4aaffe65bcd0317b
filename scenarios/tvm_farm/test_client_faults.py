"""Clients and tuners that leave, dawdle or die."""

from harness.api import UNLIMITED, faults
from harness.kernels.library import good, hang, raises, slow
from harness.plugin.marks import each_policy, needs, tries
from rpcstack.events import NothingMeasured
from rpcstack.tuner import Shape

pytestmark = [needs("tracker")]


@tries("queue-true")
async def test_a_client_leaves_while_queued(farm):
    """A client leaves while it is queued.

    Pending falls at once, though no device has appeared.
    """
    async with farm.during(faults.QueuedClient("absent")):
        await farm.expect_queue(key="absent", pending=1)
    await farm.expect_queue(key="absent", pending=0, within_s=2 * farm.limits.slack_s)


@tries("queue-true")
async def test_a_client_takes_a_grant_and_never_connects(farm):
    """A client takes a grant and never connects."""
    device = await farm.add_device()
    await farm.inject(faults.UnusedGrant(), device)
    await farm.expect_queue(total=1, free=1)


@tries("abandoned-work-stops")
@each_policy("kill-worker", "exit", "finish")
async def test_a_client_vanishes_while_its_kernel_hangs_without_a_limit(farm, policy):
    """A client vanishes while its kernel hangs without a limit, under {policy}.

    The job is ended, and the device is freed.
    """
    await farm.add_device(on_timeout=policy)
    async with farm.session(limit_s=UNLIMITED) as session, session.running(hang):
        pass


@tries("caller-answered")
@each_policy("kill-worker", "exit", "finish")
async def test_a_client_holds_an_idle_session(farm, policy):
    """A client holds an idle session, under {policy}.

    It is reclaimed at its deadline, and the client can read why.
    """
    await farm.add_device(on_timeout=policy)
    async with farm.session() as session:
        ended = await session.idle()

    assert ended.outcome == "timeout"


@tries("good-work-unharmed")
async def test_waiting_in_the_queue_does_not_count_against_the_limit(farm):
    """A client waits in the queue for longer than its limit."""
    await farm.add_device()
    limits = farm.limits
    async with farm.session(limit_s=UNLIMITED) as session:
        run = await farm.start_tuning([good])
        await farm.expect_queue(total=1, free=0, pending=1)
        await session.run(slow(limits.session_s + limits.grace_s + limits.slack_s))
    await run.wait()

    assert [(trial.outcome, trial.tries) for trial in run.trials] == [("ok", 1)]


@tries("blame-right")
async def test_every_trial_fails(farm):
    """Every trial fails.

    The run ends, and says so.
    """
    await farm.add_device()
    run = await farm.tune([raises] * 3)

    assert run.outcomes == ["error"] * 3
    assert "all 3 trials failed" in await farm.until_logged(NothingMeasured)


@tries("good-work-unharmed")
async def test_the_tuner_is_killed_and_run_again(farm):
    """The tuner is killed and run again.

    It resumes from its journal: nothing finished is lost or repeated.
    """
    await farm.add_device()
    run = await farm.start_tuning([good] * 12, journal=True)
    for trials in 3, 8:
        await run.wait(trials)
        run.kill()
    await run.wait()

    assert run.outcomes == ["ok"] * 12


@tries("good-work-unharmed")
async def test_the_ordered_pipeline(farm):
    """Many builders and measurers work on one batch.

    150 items, 15 builders, 20 measurers and one recorder, through queues of 5 and 10.
    """
    for _ in range(3):
        await farm.add_device()
    shape = Shape(builders=15, measurers=20, built_capacity=5, measured_capacity=10)
    limit_s = 3 * farm.limits.session_s
    run = await farm.start_tuning([good] * 150, shape=shape, jitter_s=0.03, limit_s=limit_s)
    await run.wait()

    assert [(trial.index, trial.outcome) for trial in run.trials] == [(n, "ok") for n in range(150)]
