"""Mangled and random traffic at the real daemons, after which a good client is still served."""

import json
import resource
import socket
from contextlib import ExitStack, closing, suppress

import psutil
import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from rpcstack.client import TrackerClient
from rpcstack.host.linux import LinuxHost
from rpcstack.protocol import handshake, limits, packets, tracker
from rpcstack.protocol.framing import I32, frame
from tests.daemons import Daemons, call, summary, until

GOOD = "def f(): return 42"

json_values = st.recursive(
    st.none()
    | st.integers()
    | st.floats()
    | st.text()
    | st.sampled_from(["server:x", "addr", "key"]),
    lambda inner: (
        st.lists(inner) | st.dictionaries(st.sampled_from(["key", "addr", "state", "x"]), inner)
    ),
    max_leaves=6,
)
tracker_frames = st.one_of(
    st.tuples(st.integers(0, 8), st.lists(json_values, max_size=4)).map(
        lambda parts: frame(I32, json.dumps([parts[0], *parts[1]]).encode())
    ),
    st.just(tracker.encode(tracker.Put("other", (1, "other:1")))),
    st.just(frame(I32, b'[5, {"x": ' + b"[" * 100_000 + b"]" * 100_000 + b"}]")),
    st.binary(),
)
session_packets = st.sampled_from(
    [packets.Init(), packets.GetGlobal("tvm.rpc.server.upload"), packets.Call(1, ("a", b"b"))]
).map(packets.encode)


@st.composite
def mangled(draw, pieces):
    data = bytearray(b"".join(draw(st.lists(pieces, min_size=1, max_size=4))))
    for _ in range(draw(st.integers(0, 2)) if data else 0):
        data[draw(st.integers(0, min(len(data), 200) - 1))] = draw(st.integers(0, 255))
    return bytes(data)


def throw(address, data):
    with socket.create_connection(address, timeout=30) as peer, suppress(ConnectionError):
        peer.sendall(data)
        with suppress(OSError):  # It may have been reset already.
            peer.shutdown(socket.SHUT_WR)
        while peer.recv(1 << 16):
            pass


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with Daemons(tmp_path_factory.mktemp("pair")) as daemons:
        tracker = daemons.tracker()
        server = daemons.server(tracker)
        yield tracker, server
        assert "Traceback" not in tracker.log + server.log
        assert "relaunching" not in server.log


@settings(max_examples=150)
@given(st.just(tracker.MAGIC) | st.binary(max_size=4), mangled(tracker_frames))
def test_the_tracker(pair, magic, data):
    throw(pair[0].address, magic + data)
    assert summary(pair[0].address).queue("board").total == 1
    assert call(pair[0].address, GOOD) == 42


@given(
    mangled(
        st.binary() | st.text().map(lambda key: handshake.encode(handshake.Greeting("client", key)))
    )
)
def test_the_servers_acceptor(pair, data):
    throw(pair[1].address, data)
    assert call(pair[0].address, GOOD) == 42


@given(mangled(session_packets | st.binary()))
def test_inside_a_session(pair, data):
    async def take_grant():
        with closing(await TrackerClient.connect(LinuxHost(), pair[0].address)) as client:
            with trio.fail_after(30):
                return await client.request("board")

    grant = trio.run(take_grant)
    throw(grant.address, handshake.encode(handshake.Greeting("client", grant.match_key, 9)) + data)
    assert call(pair[0].address, GOOD) == 42


def test_more_silent_peers_than_the_door_has_room_for(pair):
    with ExitStack() as stack:
        peers = [
            stack.enter_context(socket.create_connection(pair[1].address, timeout=4))
            for _ in range(limits.SERVER_CONNECTIONS + 10)
        ]
        assert peers[0].recv(1) == b""  # Sooner than its handshake would have timed out.
        assert call(pair[0].address, GOOD) == 42


@pytest.mark.parametrize("victim", ["tracker", "server"])
def test_running_out_of_descriptors_is_survived(daemons, victim):
    tracker = daemons.tracker()
    server = daemons.server(tracker, "--relaunch-delay=0.2")
    daemon = tracker if victim == "tracker" else server
    holder = next(
        one
        for one in daemon.tree()
        if any(c.status == psutil.CONN_LISTEN for c in one.net_connections())
    )
    most = holder.num_fds() + 12
    holder.rlimit(resource.RLIMIT_NOFILE, (most, most))
    with ExitStack() as peers:
        for _ in range(40):
            peers.enter_context(socket.create_connection(daemon.address))
        until(lambda: holder.num_fds() >= most)

    assert call(tracker.address, GOOD) == 42
    assert holder.is_running()
