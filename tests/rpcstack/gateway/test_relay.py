"""The relay over real sockets, at moments that a scenario meets only by chance."""

import trio

from rpcstack.gateway.relay import Relay
from rpcstack.host.linux.sockets import SocketStream
from rpcstack.protocol import endings, packets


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
    relay = Relay(to_client)
    with trio.CancelScope() as deadline:
        await relay.run(open_session)
    client.socket.shutdown(trio.socket.SHUT_WR)
    await relay.dismiss_client(endings.Expired(), encoding)

    heard = await client.receive()
    for one in sockets:
        one.close()
    assert endings.describe(endings.Expired()).encode() in heard
