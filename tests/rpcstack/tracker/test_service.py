"""The tracker's conversation with hand-made peers, on the virtual clock."""

import json

import pytest
import trio

from rpcstack.client import TrackerClient, TrackerLost
from rpcstack.host.network import receive_exactly
from rpcstack.protocol import limits, tracker
from rpcstack.protocol.framing import I32, frame
from rpcstack.protocol.tracker import Queue
from tests.simulated import simulate, simulated


class Peer:
    @classmethod
    async def connect(cls, farm):
        site, self = (await farm.start()).site, cls()
        self.client = await TrackerClient.connect(site.host, site.tracker_address)
        return self

    async def send(self, *messages):
        data = b"".join(frame(I32, json.dumps(message).encode()) for message in messages)
        await self.client.connection.send(data)

    async def receive(self):
        (length,) = I32.unpack(await receive_exactly(self.client.connection, 4))
        return json.loads(await receive_exactly(self.client.connection, length))

    async def ask(self, message):
        await self.send(message)
        return await self.receive()

    async def register(self, key, port="9090", **info):
        assert await self.ask([5, {"key": f"server:{key}", "addr": [None, port], **info}]) == 0
        assert await self.ask([3, key, [port, f"{key}:1"]]) == 0


async def figures(farm, key):
    peer = await Peer.connect(farm)
    queue = (await peer.client.summary()).queue(key)
    peer.client.close()
    return queue.total, queue.free, queue.pending


def conversation(scenario):
    """Hand-made peers stay connected to the end, so only the scenario's own assertions count."""

    def test():
        _, judged = simulate(scenario)
        assert not [one for one in judged.findings if one.check.startswith("scenario")]

    return test


@conversation
async def test_every_message(farm):
    server, client = await Peer.connect(farm), await Peer.connect(farm)
    await server.register("k", colour="green")
    host = server.client.connection.local.host

    assert await client.ask([1]) == 0
    assert await client.ask([2, ""]) == -1
    assert await server.ask([7]) == ["k:1"]
    info = {"key": "server:k", "addr": [host, 9090], "colour": "green", "state": "idle"}
    queues = {"k": {"free": 1, "pending": 0, "total": 1}}
    assert await client.ask([6]) == [0, {"queue_info": queues, "server_info": [info]}]
    assert await client.ask([4, "k", "me", 1]) == [0, [host, 9090, "k:1"]]
    assert await server.ask([7]) == []


@conversation
async def test_a_java_server_is_never_dropped_for_its_slow_polls(farm):
    server, client = await Peer.connect(farm), await Peer.connect(farm)
    await server.register("phone")
    for _ in range(4):
        await trio.sleep(299)
        assert await figures(farm, "phone") == (1, 1, 0)
        await server.ask([7])
    await client.ask([4, "phone", "", 1])

    assert await server.ask([3, "phone", ["9090", "phone:1"]]) == 0  # Granted, but never used.
    assert await figures(farm, "phone") == (1, 1, 0)


@conversation
async def test_a_pace_is_learned_from_polls_that_arrive_in_two_pieces(farm):
    server = await Peer.connect(farm)
    await server.register("k")
    for _ in range(2):
        for pause_s, piece in (2, I32.pack(3)), (0.04, b"[7]"):
            await trio.sleep(pause_s)
            await server.client.connection.send(piece)
        await server.receive()
    await trio.sleep(7)

    assert await figures(farm, "k") == (0, 0, 0)


@conversation
async def test_tvm_0_8_is_listed_at_the_port_that_it_offers(farm):
    server = await Peer.connect(farm)
    await server.ask([5, {"key": "server:k", "addr": [None, "9090"]}])
    await server.ask([3, "k", [9091, "k:1"], None])

    assert (await server.client.summary()).server_info[0].addr[1] == 9091


@conversation
async def test_a_stock_server_may_be_silent_only_while_busy(farm):
    server, client = await Peer.connect(farm), await Peer.connect(farm)
    await server.register("k")
    for _ in range(3):
        await trio.sleep(2)
        await server.ask([7])
    await client.ask([4, "k", "", 1])
    await trio.sleep(3600)
    assert await figures(farm, "k") == (1, 0, 0)

    await server.ask([3, "k", [9090, "k:2"]])
    await trio.sleep(7)
    assert await figures(farm, "k") == (0, 0, 0)
    assert (await client.client.summary()).server_info[0].state == "unresponsive"

    assert await server.ask([7]) == ["k:2"]
    assert await figures(farm, "k") == (1, 1, 0)


@conversation
async def test_a_key_outlasts_its_last_device_within_a_bound(farm):
    server, client = await Peer.connect(farm), await Peer.connect(farm)
    await server.register("first")
    for number in range(limits.VACANT_KEYS + 5):
        await client.ask([3, str(number), [1, "same"]])
    for peer in client, server:
        peer.client.close()
        await trio.sleep(1)

    queues = (await (await Peer.connect(farm)).client.summary()).queue_info
    assert (len(queues), queues["first"]) == (limits.VACANT_KEYS, Queue(0, 0, 0))


@conversation
async def test_a_proxy_holds_many_offers(farm):
    proxy = await Peer.connect(farm)
    await proxy.send(*([3, key, [9090, f"{key}:{n}"], None] for n, key in enumerate("aab")))
    await proxy.send([5, {"key": "server:proxy[a,b]", "addr": [None, 9090]}])
    assert [await proxy.receive() for _ in range(4)] == [0] * 4

    assert (await proxy.client.summary()).queue_info == {"a": Queue(2, 0, 2), "b": Queue(1, 0, 1)}


@conversation
async def test_an_old_server_that_names_no_address(farm):
    server = await Peer.connect(farm)
    await server.ask([5, {"key": "server:k"}])
    await server.ask([3, "k", [9091, "k:1"], None])

    (info,) = (await server.client.summary()).server_info
    assert info.addr == (server.client.connection.local.host, 9091)


@simulated
async def test_a_request_lasts_until_its_connection_closes(farm):
    peer = await Peer.connect(farm)
    with trio.move_on_after(20):
        await peer.client.request("absent")
    await farm.expect_queue(key="absent", pending=1)
    peer.client.close()
    await farm.expect_queue(key="absent", pending=0)


def nested(depth):
    return {"x": nested(depth - 1)} if depth else 1


PAST_THE_LIMIT = {
    "length <= 1024": [[4, "k" * (limits.KEY_BYTES + 1), "", 1]],
    "nested more than": [[5, nested(limits.INFO_DEPTH + 1)]],
    "info is longer": [[5, {str(n): "x" * 100}] for n in range(50)],
    "1024 requests": [[4, "k", "", 1]] * (limits.REQUESTS_PER_CONNECTION + 1),
    "1024 offers": [[3, "k", [1, str(n)]] for n in range(limits.OFFERS_PER_CONNECTION + 1)],
    "not a number": [[4, "k", "", "nan"]],
}


@pytest.mark.parametrize("reason", PAST_THE_LIMIT)
def test_past_a_limit_that_peer_is_refused_with_the_reason(reason):
    async def scenario(farm):
        peer = await Peer.connect(farm)
        assert await peer.ask([5, nested(limits.INFO_DEPTH)]) == 0
        await peer.send(*PAST_THE_LIMIT[reason])
        while (reply := await peer.receive()) == 0:
            pass
        assert reply[0] == tracker.FAILURE
        assert reason in reply[1]
        await peer.client.connection.wait_closed()
        assert await figures(farm, "k") == (0, 0, 0)

    conversation(scenario)()


def test_the_connection_limit(monkeypatch):
    monkeypatch.setattr(limits, "TRACKER_CONNECTIONS", 3)

    async def scenario(farm):
        await farm.start()
        await trio.sleep(1)  # The farm's own watcher takes one.
        first, _, last = [await Peer.connect(farm) for _ in range(3)]
        with pytest.raises(TrackerLost, match="more than 3 connections"):
            await last.client.summary()
        first.client.close()
        await trio.sleep(1)
        assert await (await Peer.connect(farm)).ask([1]) == 0

    conversation(scenario)()


@conversation
async def test_a_peer_that_never_greets_is_dropped(farm):
    site = (await farm.start()).site
    connection, began = await site.host.connect(site.tracker_address), farm.now
    assert await connection.receive() == b""
    assert farm.now - began == pytest.approx(limits.HANDSHAKE_S, abs=0.1)
