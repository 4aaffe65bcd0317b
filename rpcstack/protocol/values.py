"""The typed value lists that packets carry."""

import struct
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from rpcstack.protocol.framing import I32, U64, ProtocolError

_I64 = struct.Struct("<q")
_F64 = struct.Struct("<d")
_CUT_SHORT = "a packet ends in the middle of a value"


class Type(IntEnum):
    """The number that says which type a value on the wire has."""

    NONE = 0
    INT = 1
    BOOL = 2
    FLOAT = 3
    POINTER = 4
    RAW_STRING = 8
    BYTE_ARRAY = 9
    SMALL_STRING = 11
    SMALL_BYTES = 12
    STRING = 65
    BYTES = 66
    FUNCTION = 68
    MODULE = 73


class Handle(NamedTuple):
    """Something that lives on the device."""

    type: Type
    address: int


Value = bool | int | float | str | bytes | Handle | None


_PLAIN_TYPES: dict[type, Type] = {
    type(None): Type.NONE,
    bool: Type.BOOL,
    int: Type.INT,
    float: Type.FLOAT,
    str: Type.RAW_STRING,
    bytes: Type.BYTE_ARRAY,
}


def type_of(value: Value) -> Type:
    if isinstance(value, Handle):
        return value.type
    for kind in type(value).__mro__:
        if kind in _PLAIN_TYPES:
            return _PLAIN_TYPES[kind]
    raise TypeError(f"a value of type {type(value).__name__} cannot travel over RPC")


def encode_values(values: Sequence[Value]) -> list[bytes]:
    """Encode a list, in pieces, so that a large upload is copied only once."""
    parts = [I32.pack(len(values))]
    for value in values:
        parts.append(I32.pack(type_of(value)))
        parts += encode_payload(value)
    return parts


def encode_payload(value: Value) -> tuple[bytes, ...]:
    if value is None:
        return ()
    if isinstance(value, Handle):
        return (U64.pack(value.address),)
    if isinstance(value, int):
        return (_I64.pack(value),)
    if isinstance(value, float):
        return (_F64.pack(value),)
    data = value.encode(errors="backslashreplace") if isinstance(value, str) else value
    return U64.pack(len(data)), data


class Cursor:
    """Reads fields off the body of a packet."""

    def __init__(self, body: bytes, missing_bytes: int = 0) -> None:
        """If bytes are missing from the body's end, they must all belong to its last blob."""
        self._body = body
        self._size = len(body) + missing_bytes
        self._position = 0

    def number(self, layout: struct.Struct) -> Any:
        try:
            (number,) = layout.unpack_from(self._body, self._position)
        except struct.error:
            raise ProtocolError(_CUT_SHORT) from None
        self._position += layout.size
        return number

    def blob(self) -> bytes:
        length = self.number(U64)
        start, self._position = self._position, self._position + length
        if self._position > self._size:
            raise ProtocolError(_CUT_SHORT)
        return self._body[start : self._position]

    def text(self) -> str:
        return self.blob().decode(errors="replace")

    def values(self) -> tuple[Value, ...]:
        return tuple([self.payload(self.number(I32)) for _ in range(self.number(I32))])

    def payload(self, code: int) -> Value:
        if code not in _READERS:
            raise ProtocolError(f"values of type {code} need the tvm runtime")
        return _READERS[code](self)


def _handle_reader(kind: Type) -> Callable[[Cursor], Handle]:
    return lambda cursor: Handle(kind, cursor.number(U64))


def _read_object(cursor: Cursor) -> str | bytes:
    return cursor.text() if cursor.number(I32) == Type.STRING else cursor.blob()


_READERS: dict[int, Callable[[Cursor], Value]] = {
    Type.NONE: lambda cursor: None,
    Type.INT: lambda cursor: cursor.number(_I64),
    Type.BOOL: lambda cursor: bool(cursor.number(_I64)),
    Type.FLOAT: lambda cursor: cursor.number(_F64),
    Type.POINTER: _handle_reader(Type.POINTER),
    Type.FUNCTION: _handle_reader(Type.FUNCTION),
    Type.MODULE: _handle_reader(Type.MODULE),
    Type.RAW_STRING: Cursor.text,
    Type.BYTE_ARRAY: Cursor.blob,
    Type.STRING: _read_object,
    Type.SMALL_STRING: _read_object,
    Type.BYTES: _read_object,
    Type.SMALL_BYTES: _read_object,
}
