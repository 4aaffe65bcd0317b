"""The same small trouble, again and again. Whatever each costs a daemon would end the night."""

from harness.api import faults
from harness.kernels.library import good, hang, raises, segfault
from harness.plugin.marks import needs, tries

pytestmark = [needs("tracker", "local"), tries("service-recovers")]


async def test_clients_that_hang_up_without_a_goodbye(farm):
    """Client after client hangs up without a goodbye."""
    await farm.add_device()

    async def work():
        for _ in range(8):
            async with farm.session() as session:
                await session.run(good)
                session.hang_up()

    await farm.expect_no_leak_from(work)


async def test_kernels_that_fail(farm):
    """Kernel after kernel fails or hangs."""
    await farm.add_device()

    async def work():
        for kernel in raises, hang, good:
            await farm.attempt(kernel)

    await farm.expect_no_leak_from(work)


@tries("crash-contained")
@needs("launcher")
async def test_kernels_that_crash(farm):
    """Kernel after kernel crashes."""
    await farm.add_device()

    async def work():
        for kernel in segfault, good:
            await farm.attempt(kernel)

    await farm.expect_no_leak_from(work)


@needs("launcher")
async def test_a_tracker_that_keeps_going_away(farm):
    """The tracker keeps going away."""
    device = await farm.add_device()

    async def work():
        await (await farm.inject(faults.TrackerDown(), for_s=farm.limits.heartbeat_s)).wait()
        await farm.expect_registration(device)
        await farm.inject(faults.Reset("tracker"), device)
        await farm.attempt(good)

    await farm.expect_no_leak_from(work)


async def test_peers_that_are_turned_away(farm):
    """Peer after peer is turned away."""
    device = await farm.add_device()

    async def work():
        await farm.inject(faults.BadGreeting("client:guess"), device)
        await farm.inject(faults.PortMonitor(), device)
        await farm.inject(faults.BadFrame("[3, oops"))

    await farm.expect_no_leak_from(work)
