"""The packets of a session: a 64-bit length, a code and a body."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache

from msgspec import Struct

from rpcstack.protocol import limits, old_values
from rpcstack.protocol.framing import I32, U64, FrameReader, ProtocolError, frame
from rpcstack.protocol.values import Cursor, Handle, Type, Value, encode_values, type_of

VERSION = "0.8.0"
_SHORT_BYTES = 64


@dataclass(frozen=True, eq=False)
class Encoding:
    """How a session's value lists are written. Every release claims the same VERSION."""

    encode: Callable[[Sequence[Value]], list[bytes]]
    decode: Callable[[Cursor], tuple[Value, ...]]
    types: Mapping[int, Type]  # By their numbers.


CURRENT = Encoding(encode_values, Cursor.values, {int(kind): kind for kind in Type})
OLD = Encoding(old_values.encode_values, old_values.decode_values, old_values.TYPES)


class Code(IntEnum):
    """The number that says which kind a packet is."""

    SHUTDOWN = 1
    INIT = 2
    CALL = 3
    RETURN = 4
    EXCEPTION = 5
    GET_GLOBAL = 9
    FREE = 10


class Shutdown(Struct, frozen=True):
    """The sender is ending the session."""


class Init(Struct, frozen=True):
    """A session's first request."""

    version: str = VERSION
    constructor: tuple[Value, ...] = ()


class Call(Struct, frozen=True):
    """A request to call a function."""

    function: int
    arguments: tuple[Value, ...]


class Return(Struct, frozen=True):
    """The reply to a request that succeeded."""

    values: tuple[Value, ...] = (None,)


class Raised(Struct, frozen=True):
    """The reply to a request that failed."""

    message: str


class GetGlobal(Struct, frozen=True):
    """A request for one of the server's functions, by name."""

    name: str


class Free(Struct, frozen=True):
    """A request to release a handle."""

    address: int


Packet = Shutdown | Init | Call | Return | Raised | GetGlobal | Free


def reader() -> FrameReader:
    return FrameReader(U64, limits.PACKET_BYTES)


def code_of(body: bytes) -> int:
    return int(Cursor(body).number(I32))


def encode(packet: Packet, encoding: Encoding = CURRENT) -> bytes:
    match packet:
        case Return():
            code, parts = Code.RETURN, encoding.encode(packet.values)
        case Call():
            code, parts = Code.CALL, [U64.pack(packet.function), *encoding.encode(packet.arguments)]
        case GetGlobal():
            code, parts = Code.GET_GLOBAL, encoding.encode([packet.name])
        case Init(version, constructor):
            code, parts = Code.INIT, [frame(U64, version.encode()), *encoding.encode(constructor)]
        case Shutdown():
            code, parts = Code.SHUTDOWN, []
        case Raised(message):
            code, parts = Code.EXCEPTION, encoding.encode([message])
        case Free(address):
            code, parts = Code.FREE, encoding.encode([Handle(Type.POINTER, address)])
    return frame(U64, I32.pack(code), *parts)


HELLO = encode(Init())
GOODBYE = encode(Shutdown())
_OLD_REPLY_TO_INIT = encode(Return(), OLD)


def decode(body: bytes, encoding: Encoding = CURRENT) -> Packet:
    return (_decode_short if len(body) <= _SHORT_BYTES else decode_start)(body, 0, encoding)


def decode_start(start: bytes, missing_bytes: int, encoding: Encoding) -> Packet:
    """The packet's last value comes out shorter by the missing bytes."""
    cursor = Cursor(start, missing_bytes)
    code = cursor.number(I32)
    match code:
        case Code.SHUTDOWN:
            return Shutdown()
        case Code.INIT:
            return Init(cursor.text(), encoding.decode(cursor))
        case Code.CALL:
            return Call(cursor.number(U64), encoding.decode(cursor))
        case Code.RETURN:
            return Return(encoding.decode(cursor))
        case Code.EXCEPTION | Code.GET_GLOBAL | Code.FREE:
            match code, encoding.decode(cursor):
                case Code.EXCEPTION, [str(message)]:
                    return Raised(message)
                case Code.GET_GLOBAL, [str(name)]:
                    return GetGlobal(name)
                case Code.FREE, [Handle(_, address)]:
                    return Free(address)
            raise ProtocolError(f"a packet with code {code} has the wrong values")
    raise ProtocolError(f"packets with code {code} need the tvm runtime")


# Most of a session's packets are short, and the same as in the session before.
_decode_short = lru_cache(maxsize=256)(decode_start)


def wrap_result(result: Value) -> Return:
    """The reply to a call: the result's type, then the result, with a handle as a bare pointer."""
    match result:
        case Handle(kind, address):
            return Return((int(kind), Handle(Type.POINTER, address)))
        case str():
            return Return((int(Type.STRING), result))
        case bytes():
            return Return((int(Type.BYTES), result))
    return Return((int(type_of(result)), result))


def unwrap_result(reply: Return, encoding: Encoding = CURRENT) -> Value:
    match reply.values:
        case [number, result] if isinstance(number, int):
            kind = encoding.types.get(number)
            if isinstance(result, Handle) and kind in (Type.FUNCTION, Type.MODULE):
                return Handle(Type(kind), result.address)
            return result
    raise ProtocolError("the reply to a call is not a type and a result")


def encoding_of(reply_to_init: bytes) -> Encoding:
    """An init reads the same in both, and its reply does not."""
    return OLD if frame(U64, reply_to_init) == _OLD_REPLY_TO_INIT else CURRENT
