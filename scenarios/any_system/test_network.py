"""A peer that goes silent. Whatever the network does, a call ends, and its work is done once."""

import pytest
import trio

from harness.api import Kernel, Step, faults
from harness.kernels.library import good, held
from harness.plugin.marks import needs, tries

pytestmark = [needs("calls"), tries("caller-answered")]


each_link = pytest.mark.parametrize(
    ("whose", "to"),
    [
        pytest.param("caller", "clients", id="caller"),
        pytest.param("server", "broker", id="server to broker", marks=needs("broker")),
    ],
)


async def add_service(farm):
    device = await farm.add_device()
    if not device.machine.to_clients.has_been_dialled:
        pytest.skip(
            f"{farm.target.name} has no link to impair; call it by TCP at its host and port"
        )
    return device


async def reset_behind_a_silence(farm, device, to, meanwhile=lambda: None):
    """The silence holds back a reply, and keeps open the connection of a client that polls."""
    silence = await farm.inject(faults.Partition(to, "from device"), device, must_fire=False)
    meanwhile()
    await trio.sleep(min(farm.limits.slack_s / 2, farm.limits.session_s / 4))
    await farm.inject(faults.Reset(to), device, must_fire=False)
    await silence.heal()


@each_link
@needs("links")
async def test_silence_during_a_job(farm, whose, to):
    """The {whose}'s link goes silent during a job.

    The reply arrives once the link is back, when the next call must not take it for its own.
    """
    device = await add_service(farm)
    attempt = await farm.start_attempt(held)
    async with farm.during(faults.Partition(to), device):
        attempt.let_go()
        farm.answer_for(f"the {whose}'s link goes silent during a job", await attempt.wait())
        await farm.inject(
            faults.Partition(to), device, for_s=farm.limits.slack_s / 4, must_fire=False
        )
    await farm.attempt(good)


@needs("links")
async def test_silence_before_a_call(farm):
    """The caller's link is silent as a call is made."""
    device = await add_service(farm)
    async with farm.during(faults.Partition("clients"), device):
        farm.answer_for("the caller's link is silent as it calls", await farm.attempt(good))


@needs("links")
async def test_silence_while_connecting(farm):
    """The caller must connect anew, and nothing answers."""
    device = await add_service(farm)

    async def work():
        await farm.expect_registration(device)
        async with farm.during(faults.Partition("clients"), device):
            await farm.inject(faults.Reset("clients"), device, must_fire=False)
            await trio.sleep(farm.limits.slack_s / 4)  # For it to notice.
            farm.answer_for("nothing answers as the caller connects", await farm.attempt(good))

    await farm.expect_no_leak_from(work)


@each_link
@needs("links")
async def test_a_reset_during_a_job(farm, whose, to):
    """The {whose}'s link is reset during a job."""
    device = await add_service(farm)

    async def work():
        attempt = await farm.start_attempt(held)
        await reset_behind_a_silence(farm, device, to)
        attempt.let_go()
        farm.answer_for(f"the {whose}'s link is reset during a job", await attempt.wait())

    await farm.expect_no_leak_from(work)


@each_link
@needs("links")
async def test_a_reply_is_lost(farm, whose, to):
    """A reply is lost on the {whose}'s link, after the work was done.

    A retry must not do the work again unseen.
    """
    device = await add_service(farm)
    attempt = await farm.start_attempt(held)
    await reset_behind_a_silence(farm, device, to, attempt.let_go)
    farm.answer_for(f"a reply is lost on the {whose}'s link", await attempt.wait())


@tries("good-work-unharmed")
@each_link
@needs("links")
async def test_a_short_delay(farm, whose, to):
    """The {whose}'s link has a short delay."""
    device = await add_service(farm)
    async with farm.during(faults.Delay(to, farm.limits.slack_s / 20), device):
        run = await farm.tune([good] * 2, limit_s=farm.long_limit_s)

    assert run.outcomes == ["ok", "ok"]


@needs("links")
@pytest.mark.parametrize(
    ("part", "after_bytes"), [("all", 0), ("the end", 2000)], ids=["all", "its end"]
)
async def test_a_reply_drips(farm, part, after_bytes):
    """Of a reply, {part} comes one byte at a time.

    A limit on each read would never be reached, nor one that ends with the reply's header.
    """
    device = await add_service(farm)
    attempt = await farm.start_attempt(Kernel("good", (*held.steps, Step("pad", 8000))))
    async with farm.during(faults.Drip("clients", 8 / farm.limits.session_s, after_bytes), device):
        attempt.let_go()
        farm.answer_for(f"{part} of a reply drips", await attempt.wait())


@needs("server")
async def test_the_server_is_frozen(farm):
    """The server is frozen during a job.

    Its own limit is frozen with it, so the caller needs one too.
    """
    device = await farm.add_device()
    attempt = await farm.start_attempt(held)
    async with farm.during(faults.Freeze(), device):
        attempt.let_go()
        farm.answer_for("the server is frozen during a job", await attempt.wait())
