"""What the stack may assume of a Host. Both pass, so the simulation cannot drift from Linux."""

import errno
import os
import sys
from contextlib import closing
from random import Random
from signal import SIGKILL, SIGSEGV

import pytest
import trio

from harness.kernels import library as kernels
from harness.targets.link import Link
from harness.targets.process.ports import claim_ports
from harness.tvm.artifacts import python_artifact
from harness.tvm.simulation.connection import Route
from harness.tvm.simulation.host import SimHost
from harness.tvm.simulation.job import BoardState
from harness.tvm.simulation.network import Network
from harness.tvm.simulation.process import Process, ProcessTable
from harness.tvm.simulation.repeatable import run_repeatably
from rpcstack.client import Patience, Session
from rpcstack.host.linux import LinuxHost
from rpcstack.host.linux.forkserver import ForkServer
from rpcstack.host.linux.jobs import Jobs
from rpcstack.host.linux.sockets import SocketStream
from rpcstack.host.network import receive_exactly
from rpcstack.protocol import packets
from rpcstack.protocol.address import Address
from rpcstack.protocol.endings import Exit
from rpcstack.protocol.tracker import Grant
from rpcstack.runtimes import RuntimeSettings
from rpcstack.tasks import background
from tests.daemons import command

TESTS = {}


def contract(test):
    TESTS[test.__name__] = test
    return test


async def obedient_server(host, link):
    """Echoes, until it is told to exit."""
    while (data := await link.receive()) != b"exit":
        await link.send(data)
    await host.exit(7, run_hooks=False)


def on_linux(test):
    def run_server(link):
        trio.run(obedient_server, LinuxHost(), SocketStream(trio.socket.from_stdlib_socket(link)))

    async def main(host, address):
        with trio.fail_after(60):
            await test(host, address)

    host = LinuxHost(ForkServer(run_server), Jobs(RuntimeSettings("python"), isolated=True))
    with claim_ports("127.0.0.1") as ports:
        trio.run(main, host, Address("127.0.0.1", ports.start))


def in_simulation(test):
    async def main():
        async with background() as nursery:
            table, random = ProcessTable(nursery), Random(0)
            network = Network(Route(Link(random), 0.001, is_noisy=True))
            host = SimHost(
                Process(table), network, "192.0.2.1", BoardState(1), random, print, obedient_server
            )
            with trio.fail_after(60):
                await test(host, Address(host.ip, 9090))
        assert not table.crashes

    run_repeatably(main, 0)


async def connected(host, address):
    with closing(await host.listen(address)) as listener:
        near = await host.connect(address)
        return near, await listener.accept()


async def blocks(wait):
    with trio.move_on_after(0.2) as scope:
        await wait()
    return scope.cancelled_caught


@contract
async def bytes_arrive_in_order_and_no_more_than_asked(host, address):
    near, far = await connected(host, address)
    assert (near.peer, far.peer, far.local) == (address, near.local, address)
    await near.send(b"abc")
    await near.send(b"def")
    near.close()
    assert [await far.receive(1), await receive_exactly(far, 5)] == [b"a", b"bcdef"]
    assert await far.receive() == await far.receive() == b""


@contract
async def a_taken_port_and_an_empty_one(host, address):
    with closing(await host.listen(address)), pytest.raises(OSError) as taken:  # noqa: PT011
        await host.listen(address)
    assert taken.value.errno == errno.EADDRINUSE
    with pytest.raises(ConnectionRefusedError):
        await host.connect(address)
    (await host.listen(address)).close()


@contract
async def a_peer_that_does_not_read_holds_the_sender_up(host, address):
    near, _far = await connected(host, address)
    assert await blocks(lambda: near.send(bytes(64 << 20)))


@contract
async def closing_on_unread_data_resets(host, address):
    near, far = await connected(host, address)
    await near.send(b"ab")
    await far.receive(1)
    far.close()
    with pytest.raises(ConnectionResetError):
        await near.receive()


@contract
async def sending_to_a_closed_peer_soon_fails(host, address):
    near, far = await connected(host, address)
    far.close()
    with pytest.raises(ConnectionError):  # noqa: PT012
        for _ in range(100):
            await near.send(b"x")
            await trio.sleep(0.01)


@contract
async def a_hang_up_is_seen_without_reading(host, address):
    near, far = await connected(host, address)
    await near.send(b"x")
    assert await blocks(far.wait_closed)
    near.close()
    await far.wait_closed()
    assert await far.receive() == b"x"


@contract
async def closing_wakes_our_own_waiters(host, address):
    async def close_soon(thing):
        await trio.sleep(0.05)
        thing.close()

    near, _far = await connected(host, address)
    listener = await host.listen(address)
    for thing, wait in (near, near.receive), (listener, listener.accept):
        with pytest.raises(OSError, match="Bad file descriptor"):
            async with background(lambda thing=thing: close_soon(thing)):
                await wait()


@contract
async def secrets_and_work_folders_are_fresh(host, address):
    assert host.secret().isalnum()
    assert host.secret() != host.secret()
    async with host.work_folder() as first, host.work_folder() as second:
        assert first != second


@contract
async def a_server_exits_or_is_killed(host, address):
    first = await host.start_server()
    await first.link.send(b"hello")
    assert await receive_exactly(first.link, 5) == b"hello"
    assert await blocks(first.wait)
    await first.link.send(b"exit")
    assert await first.wait() == Exit(7)
    assert await first.link.receive() == b""

    second = await host.start_server()
    first.kill()  # Too late, and not meant for its successor.
    assert await blocks(second.wait)
    second.kill()
    assert (await second.wait(), second.pid == first.pid) == (Exit(-SIGKILL), False)


async def start_kernel(host, address, folder, kernel):
    near, far = await connected(host, address)
    job = await host.prepare_job(isolated=True)
    await job.start(far, folder)
    session = Session(near, Grant(*address, ""), trio.current_time(), None, Patience())
    await session.upload(*python_artifact())
    run = await session.load_function("kernel.py", "run")
    await near.send(
        packets.encode(packets.Call(run.address, (os.devnull, 1, 5, kernel.program(60))))
    )
    return job, session, far


@contract
async def a_job_ends_in_good_order_when_its_client_leaves(host, address):
    async with host.work_folder() as folder:
        job, session, _far = await start_kernel(host, address, folder, kernels.good)
        answer = packets.unwrap_result(packets.decode(await session.exchange(b"")))
        assert int(answer.split()[0]) == kernels.good.answer(5)
        assert await blocks(job.wait)
        assert job.waited_s() > 0.1
        session.close()
        assert await job.wait() is None


@contract
async def a_job_tells_how_it_died_and_leaves_the_connection_usable(host, address):
    for kernel, status in (
        (kernels.exits_0, 0),
        (kernels.segfault, -SIGSEGV),
        (kernels.hang, -SIGKILL),
    ):
        async with host.work_folder() as folder:
            job, session, far = await start_kernel(host, address, folder, kernel)
            if kernel is kernels.hang:
                assert await blocks(job.wait)
                job.kill()
            assert await job.wait() == Exit(status)
            assert job.reclaim()
            await far.send(b"why")
            assert await receive_exactly(session.connection, 3) == b"why"


@contract
async def a_job_killed_while_replying_says_so(host, address):
    async with host.work_folder() as folder:
        job, session, _far = await start_kernel(host, address, folder, kernels.large_reply)
        await session.connection.receive(1)
        job.kill()
        await job.wait()
        assert not job.reclaim()


@pytest.mark.parametrize("name", TESTS)
def test_the_simulated_host(name):
    in_simulation(TESTS[name])


@pytest.mark.parametrize("name", TESTS)
def test_the_linux_host(name, pytestconfig, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    tmp_path.chmod(0o755)
    # In a process of its own, because fork servers must be split off one that has no threads.
    ran = command("tests.rpcstack.host.test_contract", name, cwd=pytestconfig.rootpath)
    assert ran.returncode == 0, ran.stderr
    assert tmp_path.stat().st_mode & 0o777 == 0o755, "it changed a folder that is not its own"


if __name__ == "__main__":
    on_linux(TESTS[sys.argv[1]])
