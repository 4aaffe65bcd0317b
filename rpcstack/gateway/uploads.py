"""Noticing an upload that did not fit. A stock server stores what fits, and reports success."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from rpcstack.client.errors import describe_short_upload
from rpcstack.protocol import packets
from rpcstack.protocol.boundaries import Passed
from rpcstack.protocol.framing import U64, ProtocolError
from rpcstack.protocol.values import Handle

# A look at the device costs a round trip, which a smaller upload would feel.
_LARGE_BYTES = 1 << 17


class Uploads:
    """Picks the large uploads out of one session's packets, and has each one verified."""

    def __init__(
        self, encoding: packets.Encoding, is_cut_short: Callable[[str, int], Awaitable[bool]]
    ) -> None:
        self._encoding = encoding
        self._is_cut_short = is_cut_short
        self._lookup: int | None = None  # The number of the request for the function.
        self._functions: set[int] = set()
        self._latest: tuple[int, str, int] | None = None  # Its number, name and size.

    def note_request(self, request: Passed) -> None:
        if request.code == packets.Code.GET_GLOBAL or request.size >= _LARGE_BYTES:
            match self._decode(request):
                case packets.GetGlobal("tvm.rpc.server.upload"):
                    self._lookup = request.number
                case packets.Call(called, (str(name), bytes(start))) if called in self._functions:
                    size = len(start) + request.size - len(request.start)
                    self._latest = request.number, name, size

    def note_reply(self, reply: Passed) -> None:
        if reply.number == self._lookup:
            match self._decode(reply):
                case packets.Return([Handle(_, address)]):
                    self._functions.add(address)

    def awaits(self, number: int) -> bool:
        """Whether the reply with this number must be verified before the client gets it."""
        return self._latest is not None and self._latest[0] == number

    async def correction(self, reply: Passed) -> bytes | None:
        """The error to send in place of the awaited reply, if that is false."""
        assert self._latest
        _, name, size = self._latest
        if reply.code != packets.Code.RETURN or not await self._is_cut_short(name, size):
            return None
        error = packets.Raised(f"OSError: {describe_short_upload(name, size)}")
        return packets.encode(error, self._encoding)

    def _decode(self, packet: Passed) -> packets.Packet | None:
        with suppress(ProtocolError):  # Tensors, for one.
            missing_bytes = packet.size - len(packet.start)
            return packets.decode_start(packet.start[U64.size :], missing_bytes, self._encoding)
        return None
