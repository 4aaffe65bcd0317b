"""The packets of a session: a 64-bit length, a code and a body."""

from enum import IntEnum

from msgspec import Struct

from rpcstack.protocol import limits
from rpcstack.protocol.framing import I32, U64, FrameReader, ProtocolError, frame
from rpcstack.protocol.values import Cursor, Handle, Type, Value, encode_values, type_of

VERSION = "0.8.0"
# TVM 0.20 and older claim the same version but number their types differently: None is 4.
OLD_REPLY_TO_INIT = b"".join(map(I32.pack, (4, 1, 4)))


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


def encode(packet: Packet) -> bytes:
    match packet:
        case Shutdown():
            code, parts = Code.SHUTDOWN, []
        case Init(version, constructor):
            code, parts = Code.INIT, [frame(U64, version.encode()), *encode_values(constructor)]
        case Call(function, arguments):
            code, parts = Code.CALL, [U64.pack(function), *encode_values(arguments)]
        case Return(values):
            code, parts = Code.RETURN, encode_values(values)
        case Raised(message):
            code, parts = Code.EXCEPTION, encode_values([message])
        case GetGlobal(name):
            code, parts = Code.GET_GLOBAL, encode_values([name])
        case Free(address):
            code, parts = Code.FREE, encode_values([Handle(Type.POINTER, address)])
    return frame(U64, I32.pack(code), *parts)


def decode(body: bytes) -> Packet:
    cursor = Cursor(body)
    code = cursor.number(I32)
    match code:
        case Code.SHUTDOWN:
            return Shutdown()
        case Code.INIT:
            return Init(cursor.text(), cursor.values())
        case Code.CALL:
            return Call(cursor.number(U64), cursor.values())
        case Code.RETURN:
            return Return(cursor.values())
        case Code.EXCEPTION | Code.GET_GLOBAL | Code.FREE:
            match code, cursor.values():
                case Code.EXCEPTION, [str(message)]:
                    return Raised(message)
                case Code.GET_GLOBAL, [str(name)]:
                    return GetGlobal(name)
                case Code.FREE, [Handle(_, address)]:
                    return Free(address)
            raise ProtocolError(f"a packet with code {code} has the wrong values")
    raise ProtocolError(f"packets with code {code} need the tvm runtime")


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


def unwrap_result(reply: Return) -> Value:
    match reply.values:
        case [Type.FUNCTION | Type.MODULE as kind, Handle(_, address)]:
            return Handle(Type.FUNCTION if kind == Type.FUNCTION else Type.MODULE, address)
        case [int(), result]:
            return result
    raise ProtocolError("the reply to a call is not a type and a result")
