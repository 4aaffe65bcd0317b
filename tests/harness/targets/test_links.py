"""What a fault may assume of a link. A real relay and the simulated network both keep to it."""

from contextlib import closing
from functools import partial
from random import Random

import pytest
import trio

from harness.targets.link import BOTH, Impairment, Link
from harness.targets.process.ports import claim_ports
from harness.targets.process.relay import relay
from harness.tvm.simulation.connection import Route
from harness.tvm.simulation.network import Network
from harness.tvm.simulation.process import Process, ProcessTable
from harness.tvm.simulation.repeatable import run_repeatably
from rpcstack.host.linux import sockets
from rpcstack.host.network import receive_exactly
from rpcstack.protocol.address import Address
from rpcstack.tasks import background


def through_a_relay(test):
    async def main(near, far):
        link = Link(Random(0))
        with trio.fail_after(60), closing(await sockets.listen(far)) as listener:
            async with background(partial(relay, link, near, far)):
                await trio.sleep(0.1)
                while not await is_listening(near):
                    await trio.sleep(0.1)
                (await listener.accept()).close()
                await test(link, partial(sockets.connect, near), listener.accept)

    async def is_listening(address):
        try:
            (await sockets.connect(address)).close()
        except OSError:
            return False
        return True

    with claim_ports("127.0.0.1") as ports:
        trio.run(main, *(Address("127.0.0.1", port) for port in ports[:2]))


def in_simulation(test):
    async def main():
        async with background() as nursery:
            link, process = Link(Random(0)), Process(ProcessTable(nursery))
            network, far = Network(Route(link, 0.001)), Address("192.0.2.1", 9090)
            listener = network.listen(process, far)
            with trio.fail_after(60):
                await test(
                    link, partial(network.connect, process, "192.0.2.2", far), listener.accept
                )

    run_repeatably(main, 0)


async def a_delay_is_paid_once(link, connect, accept):
    """Paid for each 64 KiB, it would outlast the test."""
    delay = link.impaired(Impairment(delay_s=4))
    with closing(await connect()) as near, closing(await accept()) as far, delay:
        began = trio.current_time()
        async with background(partial(near.send, bytes(1 << 20))):
            assert await receive_exactly(far, 1 << 20) == bytes(1 << 20)
        assert trio.current_time() - began >= 4


async def a_reset_stays_one(link, connect, accept):
    with closing(await connect()) as near:
        with closing(await accept()) as far:
            await near.send(b"ab")
            await far.receive(1)  # To close on the other byte resets the connection.
        with pytest.raises(ConnectionResetError):
            await near.receive()


async def a_close_comes_after_what_was_sent(link, connect, accept):
    with closing(await connect()) as near, link.impaired(Impairment(delay_s=0.1)):
        with closing(await accept()) as far:
            await far.send(b"bye")
        assert (await receive_exactly(near, 3), await near.receive()) == (b"bye", b"")


async def a_drip_ends_when_it_is_healed(link, connect, accept):
    with closing(await connect()) as near, closing(await accept()) as far:
        with link.impaired(Impairment(bytes_per_s=0.5, drips_after=50)):
            await far.send(bytes(200))
            await receive_exactly(near, 50)
            assert len(await near.receive()) == 1
        assert await receive_exactly(near, 149) == bytes(149)


async def nothing_answers_a_dial_while_it_is_silent(link, connect, accept):
    with link.impaired(Impairment(blocked=BOTH)) as spell:
        await trio.sleep(0.05)
        with trio.move_on_after(0.5) as dial:
            await connect()
        while not spell.hits:
            await trio.sleep(0.1)
    assert dial.cancelled_caught
    with closing(await connect()), closing(await accept()):
        pass


@pytest.mark.parametrize("world", [through_a_relay, in_simulation])
@pytest.mark.parametrize(
    "test",
    [
        a_delay_is_paid_once,
        a_reset_stays_one,
        a_close_comes_after_what_was_sent,
        a_drip_ends_when_it_is_healed,
        nothing_answers_a_dial_while_it_is_silent,
    ],
)
def test_a_link(world, test):
    world(test)
