"""Whatever a peer sends, or fails to send, costs only that peer."""

import pytest

from harness.api import UNLIMITED, faults
from harness.kernels.library import good
from harness.plugin.marks import needs, tries

pytestmark = [needs("tracker")]

GREETINGS = {
    "empty key": "",
    "wrong key": "client:guess",
    "device key alone": "client:board",
    "timeout is not a number": "client:{key} -timeout=abc",
}
FRAMES = {
    "zero length": faults.BadFrame(length=0),
    "negative length": faults.BadFrame(length=-5),
    "huge length": faults.BadFrame(length=2**31 - 1, is_filled=True),
    "bad JSON": faults.BadFrame("[3, oops"),
    "unknown code": faults.BadFrame("[99]"),
}


@tries("good-work-unharmed")
async def test_a_peer_connects_to_a_server_and_says_nothing(farm):
    """A peer connects to a server and says nothing."""
    device = await farm.add_device()
    async with farm.during(faults.SilentPeer(2), device):
        grant = await farm.take_grant()
        async with farm.session(grant=grant) as session:
            assert (await session.run(good)).outcome == "ok"


@tries("good-work-unharmed")
async def test_a_port_monitor_does_not_void_a_grant(farm):
    """A port monitor calls between a grant and its session."""
    device = await farm.add_device()
    grant = await farm.take_grant()
    await farm.inject(faults.PortMonitor(), device)
    async with farm.session(grant=grant) as session:
        assert (await session.run(good)).outcome == "ok"


@tries("registers-again")
@pytest.mark.parametrize("text", GREETINGS.values(), ids=GREETINGS)
async def test_a_bad_greeting(farm, text):
    """A peer greets a server wrongly: {case}."""
    device = await farm.add_device()
    await farm.inject(faults.BadGreeting(text), device)


@tries("queue-true")
@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
async def test_a_bad_frame_to_the_tracker(farm, frame):
    """A peer sends the tracker a bad message: {case}."""
    await farm.add_device()
    await farm.inject(frame)
    await farm.expect_queue(total=1, free=1)


@tries("queue-true")
async def test_a_peer_that_never_reads_delays_nobody(farm):
    """A peer of the tracker never reads."""
    await farm.add_device()
    async with farm.during(faults.NeverReads()):
        run = await farm.tune([good] * 3)

    assert run.outcomes == ["ok"] * 3


@tries("registers-again")
@pytest.mark.parametrize("key", ["téléphone-手机", "192.0.2.7:5555"], ids=["non-ASCII", "colon"])
async def test_an_unusual_device_key(farm, key):
    """A device has an unusual key: {case}."""
    device = await farm.add_device(key, wait=False)
    await farm.expect_registration(device, within_s=farm.limits.start_s)
    async with farm.session(limit_s=UNLIMITED) as session:
        await farm.expect_queue(total=1, free=0)
        assert (await session.run(good)).outcome == "ok"


@tries("queue-true")
async def test_a_pending_match_key_is_put_again(farm):
    """A device puts a pending match key again.

    It is still one offer.
    """
    async with farm.during(faults.RepeatedOffer("phone")):
        await farm.expect_queue(key="phone", free=1, within_s=farm.limits.slack_s)
