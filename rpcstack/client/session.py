"""One session on one device."""

from contextlib import suppress
from functools import lru_cache
from typing import Self

import trio
from msgspec import Struct

from rpcstack.client import errors
from rpcstack.host import Connection, Host
from rpcstack.host.network import reason, receive_exactly, receive_greeting
from rpcstack.protocol import endings, handshake, packets
from rpcstack.protocol.framing import ProtocolError
from rpcstack.protocol.tracker import Grant
from rpcstack.protocol.values import Handle, Type, Value

_USUAL_FUNCTIONS = tuple(
    f"tvm.rpc.server.{name}" for name in ("upload", "load_module", "ModuleGetFunction")
)


class Patience(Struct, frozen=True):
    """How long a client waits."""

    reply_s: float = 5.0  # To connect and shake hands, and for a tracker's answer.
    grace_s: float = 5.0  # Past a session's limit; more than the server's grace.
    unlimited_s: float = 3600.0  # For each reply in a session that has no limit.


class Session:
    """A client's connection to one device, for uploading and calling."""

    def __init__(
        self,
        connection: Connection,
        grant: Grant,
        opened_at: float,
        limit_s: float | None,
        patience: Patience,
    ) -> None:
        self.connection = connection
        self.grant = grant
        self.opened_at = opened_at  # No later than the server started its own clock.
        self.limit_s = limit_s
        self.device_name: str | None = None  # Our server gives one from behind a proxy.
        self._patience = patience
        self._reader = packets.reader()
        self.encoding = packets.CURRENT
        self._is_between_calls = False
        self._globals: dict[str, Handle] = {}
        self._uploaded: dict[str, int] = {}  # Their sizes.

    @classmethod
    async def open(
        cls, host: Host, grant: Grant, limit_s: float | None, patience: Patience = Patience()
    ) -> Self:
        """Without a tracker, make a Grant whose match key is the server's --key."""
        opened_at, limit_s = trio.current_time(), handshake.whole_limit(limit_s)
        connection, greeting = await shake_hands(host, grant, limit_s, patience.reply_s)
        session = cls(connection, grant, opened_at, limit_s, patience)
        session.device_name = greeting.device
        try:
            reply = await session.exchange(packets.HELLO)
            session.encoding = packets.encoding_of(reply)
            session._decode(reply)
        except BaseException:
            session.close()
            raise
        return session

    @property
    def is_old(self) -> bool:
        """Whether the server is TVM 0.20 or older, whose libraries have another signature."""
        return self.encoding is packets.OLD

    def close(self) -> None:
        # As TVM's client does. Its Java server leaks a socket for each client that only hangs up.
        if self._is_between_calls:
            self._is_between_calls = False
            self.connection.send_last_words(packets.GOODBYE)
        self.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def upload(self, name: str, data: bytes) -> None:
        try:
            await self.call("tvm.rpc.server.upload", name, data)
        except errors.RemoteError as error:
            raise errors.UploadFailed(f"cannot upload {name}: {error}") from None
        except errors.SessionTimeout as error:
            error.implicates_candidate = False  # A stock server does not say that it starved.
            raise
        self._uploaded[name] = len(data)

    async def find_short_upload(self) -> errors.UploadFailed | None:
        """Read them back: on a full disk, a stock server stores what fits and reports success."""
        for name, size in self._uploaded.items():
            with suppress(errors.RpcError):  # It has been removed, or the session has ended.
                stored = self._is_between_calls and await self.call("tvm.rpc.server.download", name)
                if isinstance(stored, bytes) and len(stored) < size:
                    problem = errors.describe_short_upload(name, size)
                    return errors.UploadFailed(f"on {self.grant.address}: {problem}")
        return None

    async def load_function(self, file_name: str, function_name: str) -> Handle:
        """Load an uploaded module, and find a function in it."""
        module = await self.call("tvm.rpc.server.load_module", file_name)
        function = await self.call("tvm.rpc.server.ModuleGetFunction", module, function_name, True)
        if not isinstance(function, Handle):
            raise errors.RemoteError(f"{file_name} has no function {function_name}")
        return function

    async def call(self, function: Handle | str, *arguments: Value) -> Value:
        """Call a loaded function, or one of the server's global functions by name."""
        if isinstance(function, str):
            function = self._globals.get(function) or await self.find_global(function)
        request = packets.encode(packets.Call(function.address, arguments), self.encoding)
        reply = self._decode(await self.exchange(request))
        try:
            return packets.unwrap_result(reply, self.encoding)
        except ProtocolError as error:
            raise self._garbled(error) from None

    async def find_global(self, name: str) -> Handle:
        """The first call also asks for the functions of a usual trial, which saves round trips."""
        names = dict.fromkeys([name, *(() if self._globals else _USUAL_FUNCTIONS)])
        replies = await self._exchange(_lookups(tuple(names), self.encoding), len(names))
        for one, reply in zip(names, replies, strict=True):
            match self._decode(reply).values:
                case [Handle(_, address)] if address:
                    self._globals.setdefault(one, Handle(Type.FUNCTION, address))
        if name not in self._globals:
            raise errors.RemoteError(f"the server at {self.grant.address} has no function {name}")
        return self._globals[name]

    async def exchange(self, request: bytes) -> bytes:
        """Send a whole packet and return the body of its reply, unless that ends the session."""
        return (await self._exchange(request, 1))[0]

    async def _exchange(self, requests: bytes, count: int) -> list[bytes]:
        self._is_between_calls = False
        now = trio.current_time()
        if self.limit_s is None:
            deadline = now + self._patience.unlimited_s
        else:
            deadline = self.opened_at + self.limit_s + self._patience.grace_s
        # A client that idled past the deadline still reads the error that is waiting for it.
        with trio.move_on_at(max(deadline, now + self._patience.grace_s / 10)):
            with suppress(OSError):  # The server may have said why before it closed.
                await self.connection.send(requests)
            try:
                replies = []
                for _ in range(count):
                    replies.append(await self._receive())
            except ProtocolError as error:
                raise self._garbled(error) from None
            self._is_between_calls = True
            return replies
        self.close()
        raise errors.DeviceLost(f"the device at {self.grant.address} fell silent", silent=True)

    def _decode(self, body: bytes) -> packets.Return:
        try:
            match packets.decode(body, self.encoding):
                case packets.Return() as reply:
                    return reply
                case packets.Raised(message):
                    raise errors.RemoteError(f"on {self.grant.address}: {message}")
                case packets.Shutdown():
                    raise self._closed()
                case other:
                    raise ProtocolError(f"{type(other).__name__} is not a reply")
        except ProtocolError as error:
            raise self._garbled(error) from None

    async def _receive(self) -> bytes:
        while (body := self._reader.next()) is None:
            try:
                data = await self.connection.receive()
            except OSError:
                data = b""
            if not data:
                raise self._closed()
            self._reader.feed(data)
        if packets.code_of(body) == packets.Code.EXCEPTION:
            self._raise_if_ended(packets.decode(body, self.encoding))
        return body

    def _raise_if_ended(self, packet: packets.Packet) -> None:
        assert isinstance(packet, packets.Raised)
        where = f"on {self.grant.address}"
        match ending := endings.recognise(packet.message):
            case endings.Expired(starved):
                raise errors.SessionTimeout(f"{where}, {ending}", starved=starved, told=True)
            case endings.Exit(status) if status >= 0:
                raise errors.WorkerExited(f"{where}, the worker {ending}", status)
            case endings.Exit(status):
                raise errors.WorkerCrashed(f"{where}, the worker {ending}", -status)
            case endings.Lost():
                raise errors.DeviceLost(f"{where}, {ending}")

    def _closed(self) -> errors.RpcError:
        what = f"the device at {self.grant.address} closed the session"
        if self.limit_s is None or trio.current_time() < self.opened_at + self.limit_s:
            return errors.DeviceLost(f"{what} without saying why")
        # A job that was already replying had done its work.
        return errors.SessionTimeout(
            f"{what} after its limit of {self.limit_s:g} s",
            starved=self._reader.is_midway,
            told=False,
        )

    def _garbled(self, error: ProtocolError) -> errors.RpcError:
        self.connection.close()
        return errors.DeviceLost(f"the device at {self.grant.address} broke the protocol: {error}")


@lru_cache(maxsize=64)
def _lookups(names: tuple[str, ...], encoding: packets.Encoding) -> bytes:
    return b"".join(packets.encode(packets.GetGlobal(name), encoding) for name in names)


async def shake_hands(
    host: Host, grant: Grant, limit_s: float | None, within_s: float
) -> tuple[Connection, handshake.Greeting]:
    """Also returns the server's greeting."""
    greeting = handshake.encode(handshake.Greeting("client", grant.match_key, limit_s))
    problem = f"no answer in {within_s:g} s"
    with trio.move_on_after(within_s):
        try:
            connection = await host.connect(grant.address)
            try:
                await connection.send(greeting)
                try:
                    code = await receive_exactly(connection, 4)
                except ConnectionResetError:  # How TVM's C++ server may refuse.
                    raise errors.KeyRefused(
                        f"the device at {grant.address} hung up without a word: it refused the "
                        "key, or that port is a forward whose far end is dead",
                        told=False,
                    ) from None
                if code == handshake.WRONG_KEY:
                    raise errors.KeyRefused(f"the device at {grant.address} refused the key")
                if code != handshake.ACCEPTED:
                    raise ProtocolError("what listens there is not an RPC server")
                return connection, await receive_greeting(connection)
            except BaseException:
                connection.close()
                raise
        except (OSError, ProtocolError) as error:
            problem = reason(error)
    raise errors.DeviceUnreachable(f"cannot reach the device at {grant.address}: {problem}")
