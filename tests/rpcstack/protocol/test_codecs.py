import json
import struct
from contextlib import suppress
from itertools import accumulate, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rpcstack.protocol import endings, handshake, limits, packets, tracker
from rpcstack.protocol.address import Address
from rpcstack.protocol.boundaries import PacketBoundaries
from rpcstack.protocol.framing import I32, U64, FrameReader, ProtocolError, frame
from rpcstack.protocol.values import Handle, Type

addresses = st.integers(0, 2**64 - 1)
plain = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats(allow_nan=False)
    | st.text()
    | st.binary()
)
objects = st.builds(Handle, st.sampled_from([Type.FUNCTION, Type.MODULE]), addresses)
values = st.lists(plain | objects | st.builds(Handle, st.just(Type.POINTER), addresses)).map(tuple)
any_packet = st.one_of(
    st.just(packets.Shutdown()),
    st.builds(packets.Init, st.text(), values),
    st.builds(packets.Call, addresses, values),
    st.builds(packets.Return, values),
    st.builds(packets.Raised, st.text()),
    st.builds(packets.GetGlobal, st.text()),
    st.builds(packets.Free, addresses),
)
any_message = st.one_of(
    st.sampled_from([tracker.Ping(), tracker.GetSummary(), tracker.GetPendingKeys()]),
    st.builds(tracker.Stop, st.text()),
    st.builds(
        tracker.Put, st.text(), st.tuples(st.integers(1, 65535), st.text()), st.none() | st.text()
    ),
    st.builds(tracker.Request, st.text(), st.text(), st.integers(-99, 99)),
    st.builds(tracker.UpdateInfo, st.dictionaries(st.text(), st.text())),
)


def frames_of(reader, stream, cuts):
    edges = [0, *sorted(cut % (len(stream) + 1) for cut in cuts), len(stream)]
    for start, end in pairwise(edges):
        reader.feed(stream[start:end])
        yield from iter(reader.next, None)


@given(st.lists(any_packet), st.lists(st.integers(0)))
def test_packets_survive_any_chunking(sent, cuts):
    stream = b"".join(map(packets.encode, sent))
    received = [packets.decode(body) for body in frames_of(packets.reader(), stream, cuts)]
    assert repr(received) == repr(sent)  # repr tells True from 1.


@given(st.lists(any_message), st.lists(st.integers(0)))
def test_tracker_messages_survive_any_chunking(sent, cuts):
    stream = b"".join(map(tracker.encode, sent))
    reader = FrameReader(I32, limits.TRACKER_REQUEST_BYTES)
    assert [tracker.decode_message(body) for body in frames_of(reader, stream, cuts)] == sent


@given(plain | objects)
def test_results_round_trip(result):
    reply = packets.decode(packets.encode(packets.wrap_result(result))[8:])
    assert repr(packets.unwrap_result(reply)) == repr(result)


@given(
    st.from_regex(r"[\w:<>=.]+( [\w<>=]+)?", fullmatch=True),
    st.none() | st.integers(1, limits.SESSION_S) | st.integers(1, 999),
)
def test_greetings_round_trip(key, limit_s):
    greeting = handshake.Greeting("client", key, limit_s)
    assert handshake.decode(handshake.encode(greeting)[8:]) == greeting


@given(
    st.builds(endings.Expired, st.booleans())
    | st.builds(endings.Exit, st.integers(-64, 255))
    | st.builds(endings.Lost, st.text())
)
def test_endings_round_trip(ending):
    assert endings.recognise(endings.describe(ending)) == ending


@pytest.mark.parametrize(
    "decode", [packets.decode, tracker.decode_message, tracker.decode_reply, handshake.decode]
)
@given(data=st.data())
def test_arbitrary_bytes_are_read_or_refused(decode, data):
    valid = any_packet.map(lambda one: packets.encode(one)[8:])
    valid |= any_message.map(lambda one: tracker.encode(one)[4:])
    body = data.draw(valid | st.binary())
    cut = data.draw(st.integers(0, len(body)))
    with suppress(ProtocolError):  # Any other error fails the test.
        decode(body[:cut] + data.draw(st.binary(max_size=9)) + body[cut + 1 :])


def test_a_call_has_the_bytes_that_tvm_expects():
    body = struct.pack("<iQi" + "iq" + "iQ2s", 3, 7, 2, 1, -5, 8, 2, "é".encode())
    assert packets.encode(packets.Call(7, (-5, "é"))) == struct.pack("<Q", len(body)) + body


@pytest.mark.parametrize(
    ("limit_s", "sent"), [(10.0, 10), (0.3, 1), (2.5, 3), (1e16, 2_000_000), (float("inf"), 0)]
)
def test_a_limit_is_sent_as_a_whole_number_that_fits_32_bits_of_milliseconds(limit_s, sent):
    greeting = handshake.encode(handshake.Greeting("client", "k", limit_s))
    assert greeting.endswith(f"k -timeout={sent}".encode())


@pytest.mark.parametrize("text", ["abc", "", "-1", "nan"])
def test_a_bad_limit_is_refused(text):
    with pytest.raises(ProtocolError, match="not a number of seconds"):
        handshake.decode(f"client:k -timeout={text}".encode())


@pytest.mark.parametrize("length", [0, -1, limits.TRACKER_REQUEST_BYTES + 1])
def test_a_bad_length_is_refused_before_its_body(length):
    reader = FrameReader(I32, limits.TRACKER_REQUEST_BYTES)
    reader.feed(I32.pack(length))
    with pytest.raises(ProtocolError, match="outside"):
        reader.next()


@pytest.mark.parametrize(
    "message",
    [[3, "k", ["9090", "k:1"]], [3, "k", [9090, "k:1"], None], [3, "k", [9090, "k:1"], None, 1]],
)
def test_the_dialects_of_put(message):
    assert tracker.decode_message(json.dumps(message).encode()) == tracker.Put("k", (9090, "k:1"))


@pytest.mark.parametrize("text", ["[::1]:9190", "::1:9190"])
def test_ipv6_addresses(text):
    assert str(Address.parse(text)) == "[::1]:9190"


@given(st.lists(st.binary(max_size=40), max_size=5), st.data())
def test_packet_boundaries_are_found_in_any_chunking(bodies, data):
    whole = [frame(U64, I32.pack(code), body) for code, body in enumerate(bodies)]
    stream, ends = b"".join(whole), list(accumulate(map(len, whole)))
    boundaries, position = PacketBoundaries(), 0
    while position < len(stream):
        cut = data.draw(st.integers(position + 1, len(stream)))
        boundaries.feed(stream[position:cut])
        position = cut
        assert boundaries.is_midway == (cut not in ends)
        assert boundaries.count == sum(end <= cut for end in ends)
    assert boundaries.last_code == (len(bodies) - 1 if bodies else None)
