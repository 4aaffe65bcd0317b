"""The relay over real sockets, at moments that a scenario meets only by chance."""

import pytest
import trio

from rpcstack.gateway.relay import Relay
from rpcstack.gateway.uploads import Uploads
from rpcstack.host.linux.sockets import SocketStream
from rpcstack.host.network import receive_exactly
from rpcstack.protocol import endings, packets
from rpcstack.protocol.values import Handle, Type
from rpcstack.tasks import background


async def test_a_reply_that_comes_just_at_the_deadline_leaves_the_client_told():
    """A stock server has the same limit, so its own error comes just then."""
    sockets = [*trio.socket.socketpair(), *trio.socket.socketpair()]
    client, to_client, to_server, server = map(SocketStream, sockets)
    encoding, receive = packets.CURRENT, to_server.receive

    async def receive_at_the_deadline(max_bytes):
        data = await receive(max_bytes)
        deadline.cancel()
        return data

    async def open_session():
        return to_server

    to_server.receive = receive_at_the_deadline
    await server.send(packets.encode(packets.Raised("too late"), encoding))
    relay = Relay(to_client, Uploads(encoding, None))
    with trio.CancelScope() as deadline:
        await relay.run(open_session)
    client.socket.shutdown(trio.socket.SHUT_WR)
    await relay.dismiss_client(endings.Expired(), encoding)

    heard = await client.receive()
    for one in sockets:
        one.close()
    assert endings.describe(endings.Expired()).encode() in heard


@pytest.mark.parametrize("encoding", [packets.CURRENT, packets.OLD], ids=["current", "old"])
async def test_only_a_large_upload_is_verified_however_its_packets_are_cut(encoding):
    sockets = [*trio.socket.socketpair(), *trio.socket.socketpair()]
    client, to_client, to_server, server = map(SocketStream, sockets)
    receive, asked, large = to_server.receive, [], bytes(1 << 18)
    done = packets.Return()

    async def is_cut_short(name, size):
        asked.append((name, size))
        return name == "short"

    async def open_session():
        return to_server

    async def exchange(request, reply=done):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(client.send, sent := packets.encode(request, encoding))
            await receive_exactly(server, len(sent))
        await server.send(packets.encode(reply, encoding))
        reader = packets.reader()
        while not (body := reader.next()):
            reader.feed(await client.receive())
        return packets.decode(body, encoding)

    to_server.receive = lambda max_bytes: receive(5)
    async with background(
        lambda: Relay(to_client, Uploads(encoding, is_cut_short)).run(open_session)
    ):
        found = packets.Return((Handle(Type.POINTER, 7),))
        await exchange(packets.GetGlobal("tvm.rpc.server.upload"), found)
        error = await exchange(packets.Call(7, ("short", large)))
        for called, arguments in (7, ("whole", large)), (7, ("short", b"x")), (8, ("short", large)):
            assert await exchange(packets.Call(called, arguments)) == done
    for one in sockets:
        one.close()
    assert "no space left on device" in error.message
    assert asked == [("short", len(large)), ("whole", len(large))]
