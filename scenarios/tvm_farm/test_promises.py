"""The times, counts and limits that the manual of `rpcstack` promises."""

import itertools

import pytest
import trio

from harness.api import UNLIMITED, Flags, controls, events, faults
from harness.kernels.library import good, hang, slow
from harness.plugin.marks import needs, tries
from harness.tvm.faults.stubs import STOCK_PACE_S

pytestmark = [needs("tracker")]

LIMITS = {
    "a message": {"length": (1 << 20) + 1},
    "a device key": {"body": f'[4, "{"k" * 1025}", "", 1]'},
    "a server's info": {"body": f'[5, {{"key": "server:k", "note": "{"x" * 4096}"}}]'},
    "its depth": {"body": f'[5, {{"key": "server:k", "note": {"[" * 9}{"]" * 9}}}]'},
    "requests": {"body": '[4, "absent", "", 1]', "times": 1025},
    "offers": {"body": '[3, "stub", [9, "stub:{n}"], null]', "times": 1025},
}


async def add_a_device_that_has_just_polled(farm):
    """Its heartbeat is long enough to be told from noise. Return when it was last heard."""
    heartbeat_s = 3 * farm.limits.slack_s
    device = await farm.add_device(flags=Flags(heartbeat=heartbeat_s))
    await farm.attempt(good)
    left_at = farm.now
    await farm.expect_queue(free=1)
    return device, heartbeat_s, left_at


async def until_servers_have_ended(farm, count, within_s):
    ends = itertools.count(1)

    def is_last(change):
        return change.role == "server" and change.status is not None and next(ends) == count

    await farm.until(events.ProcessChanged, is_last, within_s=within_s)


@tries("queue-true")
@needs("flags", "local")
async def test_a_device_is_passed_over_after_three_silent_heartbeats(farm):
    """A device is silent for three heartbeats.

    Not after two, and not after four.
    """
    device, heartbeat_s, heard_at = await add_a_device_that_has_just_polled(farm)
    slack_s = farm.limits.slack_s
    async with farm.during(faults.Freeze(), device):
        due_at, latest_at = heard_at + 3 * heartbeat_s, farm.now + 3 * heartbeat_s + slack_s
        await farm.expect_queue(total=1, free=1, for_s=due_at - 2 * slack_s - farm.now)
        await farm.expect_queue(total=0, free=0, within_s=latest_at - farm.now)
    await farm.expect_queue(total=1, free=1, within_s=heartbeat_s + slack_s)


@tries("queue-true")
@needs("launcher", "local")
async def test_a_waiting_client_gets_a_device_as_soon_as_it_speaks_again(farm):
    """A silent device speaks again while a client waits."""
    device = await farm.add_device()
    async with farm.during(faults.Freeze(), device):
        await farm.expect_queue(total=0)
        run = await farm.start_tuning([good])
        await farm.expect_queue(pending=1)
    thawed_at, limits = farm.now, farm.limits
    await run.wait()

    assert device.sessions[0].began_at < thawed_at + limits.heartbeat_s + limits.slack_s


@tries("queue-true")
@needs("launcher", "local")
async def test_a_busy_device_keeps_its_heartbeat(farm):
    """A device falls silent in a long session.

    It is counted for as long as its session lasts, and not once it falls silent in it.
    """
    device, limits = await farm.add_device(), farm.limits
    async with farm.session(limit_s=UNLIMITED):
        await farm.expect_queue(total=1, free=0, for_s=limits.notice_s)
        async with farm.during(faults.Freeze(), device):
            await farm.expect_queue(total=0)


@tries("queue-true")
@needs("flags")
@pytest.mark.parametrize("device", ["idle", "busy", "never polls"])
async def test_a_stock_server_is_held_only_to_the_pace_that_it_has_shown(farm, device):
    """A stock server falls silent ({device}).

    Stock servers are silent during a session, and the Java one for minutes on end.
    """
    lease_s, slack_s = 3 * STOCK_PACE_S, farm.limits.slack_s
    async with farm.during(faults.StockDevice("stock", 0 if device == "never polls" else 2)):
        if device == "busy":
            await farm.take_grant("stock")
        if device == "idle":
            await farm.expect_queue(key="stock", total=1, for_s=lease_s - 2 * slack_s)
            await farm.expect_queue(key="stock", total=0, within_s=5 * slack_s)
        else:
            await farm.expect_queue(key="stock", total=1, for_s=lease_s + 2 * slack_s)


@tries("registers-again")
@needs("flags", "local")
async def test_a_grant_lasts_four_heartbeats(farm):
    """A client uses its grant just within four heartbeats."""
    _, heartbeat_s, offered_at = await add_a_device_that_has_just_polled(farm)
    grant = await farm.take_grant()
    due_at = offered_at + 4 * heartbeat_s
    await farm.expect_queue(free=0, for_s=due_at - 2 * farm.limits.slack_s - farm.now)
    async with farm.session(grant=grant) as session:
        await session.run(good)


@tries("registers-again")
@needs("flags", "local")
async def test_a_grant_is_void_after_four_heartbeats(farm):
    """A client uses its grant after four heartbeats."""
    device, heartbeat_s, _ = await add_a_device_that_has_just_polled(farm)
    grant = await farm.take_grant()
    await farm.expect_queue(free=1, within_s=4 * heartbeat_s + farm.limits.slack_s)
    await farm.inject(faults.BadGreeting(f"client:{grant.match_key}"), device)


@tries("registers-again")
@needs("flags", "local")
async def test_a_server_reconnects_twice_a_heartbeat(farm):
    """The tracker comes back after a short and a longer outage.

    However long the tracker was away.
    """
    device, heartbeat_s, _ = await add_a_device_that_has_just_polled(farm)
    for heartbeats in 0.1, 2.1:
        await (await farm.inject(faults.TrackerDown(), for_s=heartbeats * heartbeat_s)).wait()
        await farm.expect_registration(device, within_s=heartbeat_s / 2 + farm.limits.slack_s)


@tries("registers-again")
@needs("launcher", "local")
async def test_the_launcher_replaces_a_server_that_stalls_while_idle(farm):
    """A server stalls while it is idle."""
    await farm.inject(faults.KillServer("SIGSTOP"), await farm.add_device())


@tries("flags-obeyed")
@needs("flags", "launcher", "local")
async def test_the_launcher_backs_off_and_forgives(farm):
    """A server fails to start six times, and then serves.

    The pause doubles up to 12 times the delay, and is the delay again once a server serves.
    """
    limits = farm.limits
    delay_s = limits.session_s / 5
    device = await farm.add_device(on_timeout=controls.FRAGILE, flags=Flags(relaunch_delay=delay_s))
    async with farm.during(faults.FailingStart("crash"), device):
        await until_servers_have_ended(farm, 6, 40 * delay_s + 6 * limits.start_s)
    await farm.attempt(good)
    await farm.inject(faults.KillServer(), device)


@tries("flags-obeyed")
@needs("flags", "launcher", "local")
async def test_a_server_gets_its_start_timeout(farm):
    """A server hangs as it starts, with --start-timeout."""
    began = farm.now
    await farm.add_device("first")  # To learn how long a sound one takes.
    limits = farm.limits
    start_s = 2 * (farm.now - began) + 3 * limits.slack_s
    flags = Flags(start_timeout=start_s, grace=limits.slack_s)
    device = await farm.add_device(on_timeout=controls.FRAGILE, flags=flags)
    async with farm.during(faults.FailingStart("hang"), device):
        with trio.move_on_after(start_s + limits.start_s):
            await until_servers_have_ended(farm, 1, UNLIMITED)


@tries("queue-true")
@pytest.mark.parametrize("leavers", [0, pytest.param(7, marks=needs("launcher"))])
async def test_clients_are_served_by_priority_and_then_in_order(farm, leavers):
    """Clients of different priorities queue, and {leavers} of them leave.

    Stock TVM goes on counting those who left.
    """
    device = await farm.add_device()
    of_leavers = (9, 1, 3, 1, 9, 3, 0)[:leavers]
    priorities = (*of_leavers, 1, 2, 1, -1, 2, 0)
    async with farm.session(limit_s=UNLIMITED):
        queue = await farm.inject(faults.Queue(priorities, leavers), device)
    await queue.heal()


@tries("abandoned-work-stops")
@needs("launcher")
async def test_a_job_ends_when_its_client_leaves_long_before_its_limit(farm):
    """A client leaves its hung job long before the limit."""
    await farm.add_device()
    limit_s = 4 * (farm.limits.grace_s + farm.limits.slack_s)
    async with farm.session(limit_s=limit_s) as session, session.running(hang):
        pass


@tries("caller-answered")
@needs("launcher", "local")
async def test_a_clients_own_deadline_runs_from_the_start_of_its_session(farm):
    """A device freezes late in a session.

    And not from its last request.
    """
    device, used_s = await farm.add_device(), 4 * farm.limits.slack_s
    async with farm.session(limit_s=used_s + farm.limits.session_s) as session:
        await session.run(slow(used_s))
        async with farm.during(faults.Freeze(), device):
            await session.run(good)


@tries("reason-given")
@needs("launcher")
async def test_a_clean_up_after_a_timeout_hears_the_same_timeout(farm):
    """A client cleans up after a timeout.

    Or its own failure would hide the first.
    """
    await farm.add_device()
    async with farm.session() as session:
        await session.run(hang)
        for _ in range(2):
            await session.clean_up_too_late()


@tries("registers-again")
@needs("flags")
@pytest.mark.parametrize("daemon", ["server", "tracker"])
async def test_a_handshake_may_take_five_seconds(farm, daemon):
    """A peer dawdles over its handshake with the {daemon}."""
    await farm.inject(faults.Dawdler(daemon), await farm.add_device())


@tries("good-work-unharmed")
@needs("launcher")
async def test_a_crowd_of_silent_peers_cannot_lock_a_client_out(farm):
    """A crowd of silent peers holds a server's port.

    There are more than a server shakes hands with at once.
    """
    device = await farm.add_device()
    async with farm.during(faults.SilentPeer(70), device):
        grant = await farm.take_grant()
        async with farm.session(grant=grant) as session:
            await session.run(good)


@tries("registers-again")
@needs("flags")
@pytest.mark.parametrize("limit", LIMITS)
async def test_a_peer_goes_past_a_limit_of_the_tracker(farm, limit):
    """A peer goes past the tracker's limit on {limit}."""
    await farm.add_device()
    await farm.inject(faults.PastALimit(limit, **LIMITS[limit]))


@tries("queue-true")
@needs("flags")
@pytest.mark.parametrize("key", ["", "guess"])
async def test_nobody_can_stop_a_tracker_that_has_no_stop_key(farm, key):
    """A peer tells the tracker to stop, with the key "{key}"."""
    await farm.add_device()
    await farm.inject(faults.BadFrame(f'[2, "{key}"]'))
