"""The tracker goes away, and comes back empty."""

from harness.api import UNLIMITED, events, faults
from harness.kernels.library import good, slow
from harness.plugin.marks import needs, tries
from rpcstack.events import Disconnected

pytestmark = [needs("tracker"), tries("registers-again")]


async def test_the_tracker_restarts(farm):
    """The tracker restarts.

    The running session goes on, the server registers again, and so does the tuner.
    """
    device = await farm.add_device()
    limits = farm.limits
    run = await farm.start_tuning([slow(limits.session_s), good], limit_s=3 * limits.session_s)
    await farm.until_running(device)
    async with farm.during(faults.TrackerDown()):
        await run.wait(trials=1)
    await farm.expect_registration(device, within_s=limits.reconnect_s + limits.slack_s)
    await run.wait()

    assert [(trial.outcome, trial.tries) for trial in run.trials] == [("ok", 1), ("ok", 1)]


async def test_the_tracker_starts_after_the_server(farm):
    """The tracker starts after the server."""
    logs = "launcher" in farm.target.capabilities  # Or else its first try cannot be seen.
    outage = await farm.inject(
        faults.TrackerDown(), for_s=None if logs else farm.limits.reconnect_s
    )
    device = await farm.add_device(wait=False)
    if logs:
        await farm.until(
            events.Logged,
            lambda line: line.source == device.name and isinstance(line.entry, Disconnected),
            within_s=farm.limits.start_s,
        )
    await (outage.heal() if logs else outage.wait())
    await farm.expect_registration(device, within_s=farm.limits.start_s)


async def test_the_tracker_is_down_for_a_long_time(farm):
    """The tracker is down for a long time.

    The server never gives up, nor slows down.
    """
    device = await farm.add_device()
    limits = farm.limits
    await (await farm.inject(faults.TrackerDown(), for_s=limits.outage_s)).wait()
    await farm.expect_registration(device, within_s=limits.reconnect_s + limits.slack_s)


async def test_the_tracker_freezes(farm):
    """The tracker freezes.

    Nothing closes, so everyone must go by their own deadlines.
    """
    await farm.add_device()
    await farm.inject(faults.TrackerFreeze(), for_s=farm.limits.notice_s)
    run = await farm.tune([good] * 3)

    assert run.outcomes == ["ok"] * 3


@tries("queue-true")
async def test_300_devices_connect_at_once(farm):
    """300 devices connect at once."""
    async with farm.during(faults.Crowd("crowd", 300)):
        await farm.expect_queue(key="crowd", total=300, free=300)
    await farm.expect_queue(key="crowd", total=0, free=0)


@tries("queue-true")
async def test_a_higher_priority_goes_first(farm):
    """A client of higher priority queues second.

    An earlier request with a lower one would take the device, and sit on its grant.
    """
    device = await farm.add_device()
    async with farm.session(limit_s=UNLIMITED):
        await farm.inject(faults.QueuedClient(priority=0), device)
        await farm.expect_queue(pending=1)
        run = await farm.start_tuning([good])
        await farm.expect_queue(pending=2)
    freed_at = farm.now
    await run.wait()

    assert device.sessions[1].began_at < freed_at + 2.5 * farm.limits.heartbeat_s
