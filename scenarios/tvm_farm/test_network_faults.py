"""Links that go silent, reset, crawl or chop up what they carry."""

import pytest

from harness.api import faults
from harness.kernels.library import good, hang, large_upload, slow
from harness.plugin.marks import needs, tries
from rpcstack.events import GrantFailed

pytestmark = [needs("tracker")]

each_way = pytest.mark.parametrize("way", ["both", "from device", "to device"])


@tries("registers-again")
async def test_the_connection_to_the_tracker_goes_silent(farm):
    """A server's connection to the tracker goes silent.

    New connections would work, so the server must notice, and make one.
    """
    device = await farm.add_device()
    async with farm.during(faults.DeadConnection(), device):
        await farm.expect_queue(free=0)
        await farm.expect_registration(device, within_s=farm.limits.notice_s / 2)


@tries("registers-again")
@each_way
async def test_a_partition_from_the_tracker(farm, way):
    """The link to the tracker is blocked ({way})."""
    device = await farm.add_device()
    await farm.inject(faults.Partition("tracker", way), device, for_s=farm.limits.notice_s)
    run = await farm.tune([good] * 3)

    assert run.outcomes == ["ok"] * 3


@tries("blame-right")
@each_way
async def test_a_partition_from_the_clients(farm, way):
    """The link to the clients is blocked ({way}).

    It outlasts the session. A trial whose reply is lost is tried again, and is not blamed.
    """
    device = await farm.add_device()
    limits = farm.limits
    limit_s = 2 * limits.session_s
    run = await farm.start_tuning([slow(limits.session_s), good], limit_s=limit_s)
    await farm.until_running(device)
    await farm.inject(faults.Partition("clients", way), device, for_s=limit_s + 2 * limits.grace_s)
    await run.wait()

    assert run.outcomes == ["ok", "ok"]
    assert way == "to device" or run.trials[0].tries > 1


@tries("work-stops")
async def test_the_watchdog_needs_no_network(farm):
    """A job hangs while its device is cut off.

    A hung job dies on time, though neither its client nor the tracker can be reached.
    """
    device = await farm.add_device()
    limits = farm.limits
    async with farm.session() as session, session.running(hang):
        for to in "tracker", "clients":
            for_s = limits.session_s + limits.grace_s + 2 * limits.slack_s
            partition = await farm.inject(faults.Partition(to), device, for_s=for_s)
    await partition.wait()


@tries("good-work-unharmed")
@pytest.mark.parametrize("to", ["tracker", "clients"])
async def test_a_reset(farm, to):
    """The connections to the {to} are reset.

    Only a reset of the session itself costs a try.
    """
    device = await farm.add_device()
    session_s = farm.limits.session_s
    run = await farm.start_tuning([slow(session_s), good], limit_s=2 * session_s)
    await farm.until_running(device)
    await farm.inject(faults.Reset(to), device)
    await run.wait()

    assert run.outcomes == ["ok", "ok"]
    assert run.trials[0].tries == (2 if to == "clients" else 1)


@tries("good-work-unharmed")
@pytest.mark.parametrize("to", ["tracker", "clients"])
async def test_a_delay(farm, to):
    """The link to the {to} is delayed."""
    device = await farm.add_device()
    async with farm.during(faults.Delay(to, farm.limits.heartbeat_s / 20), device):
        run = await farm.tune([good] * 2, limit_s=5 * farm.limits.session_s)

    assert [(trial.outcome, trial.tries) for trial in run.trials] == [("ok", 1)] * 2


@tries("caller-answered")
async def test_a_reply_drips_to_its_client(farm):
    """A reply comes to its client one byte at a time.

    The client's own deadline is on the whole of it.
    """
    device = await farm.add_device()
    limit_s = farm.long_limit_s
    attempt = await farm.start_attempt(slow(farm.limits.inside(limit_s)), limit_s=limit_s)
    async with farm.during(faults.Drip("clients", 4 / limit_s), device):
        ended = await attempt.wait()

    assert (ended.outcome != "ok", ended.blamed) == (True, False)


@tries("blame-right")
async def test_a_link_too_slow_for_the_upload(farm):
    """A link is too slow for the upload.

    The session expires, which is not the candidate's fault.
    """
    device = await farm.add_device()
    rate = large_upload.upload_bytes / (2 * farm.limits.session_s)
    async with farm.during(faults.SlowLink("clients", rate), device):
        ended = await farm.attempt(large_upload)

    assert ended.outcome != "ok"
    assert not ended.blamed


@tries("good-work-unharmed")
@pytest.mark.parametrize("to", ["tracker", "clients"])
async def test_bytes_split_and_joined_make_no_difference(farm, to):
    """The link to the {to} splits and joins its bytes."""
    device = await farm.add_device()
    async with farm.during(faults.Rechunk(to), device):
        if to == "tracker":  # So that the greeting is cut up too.
            await farm.inject(faults.Reset("tracker"), device)
        run = await farm.tune([good] * 2, limit_s=5 * farm.limits.session_s)

    assert [(trial.outcome, trial.tries) for trial in run.trials] == [("ok", 1)] * 2


@tries("good-work-unharmed")
async def test_a_device_advertises_an_address_that_nobody_can_reach(farm):
    """A device advertises an address that nobody can reach.

    The error names the address, and another device is tried.
    """
    async with farm.during(faults.UnreachableDevice("board")):
        await farm.add_device("board")
        run = await farm.tune([good])

    assert [(trial.outcome, trial.tries) for trial in run.trials] == [("ok", 1)]
    assert str((await farm.start()).site.vacant_address) in await farm.until_logged(GrantFailed)


@tries("registers-again")
@needs("ipv6")
async def test_a_farm_on_ipv6(farm):
    """A farm runs on IPv6."""
    await farm.start(ipv6=True)
    device = await farm.add_device()
    run = await farm.tune([good, good])

    assert run.outcomes == ["ok", "ok"]
    assert ":" in device.address.host
