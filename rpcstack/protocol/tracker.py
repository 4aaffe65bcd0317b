"""The tracker's messages: JSON arrays that start with a code, each behind a 32-bit length."""

from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Struct

from rpcstack.protocol import limits
from rpcstack.protocol.address import Address
from rpcstack.protocol.framing import I32, ProtocolError

MAGIC = I32.pack(0x2F271)
SUCCESS = 0
FAILURE = -1

T = TypeVar("T")
Port = Annotated[int, Meta(ge=1, le=65535)]
Key = Annotated[str, Meta(max_length=limits.KEY_BYTES)]
MatchKey = Annotated[str, Meta(max_length=limits.GREETING_BYTES)]
HostName = Annotated[str, Meta(max_length=255)]
Count = Annotated[int, Meta(ge=0, le=2**53)]
DeviceState = Literal["idle", "busy", "unresponsive", "stuck"]


class _Message(Struct, array_like=True, frozen=True):
    """A message to a tracker: a JSON array that begins with its code."""


class Ping(_Message, tag=1, frozen=True):
    """Asks only for an answer."""


class Stop(_Message, tag=2, frozen=True):
    """Stops the tracker, if the key is its stop key."""

    stop_key: str


class Put(_Message, tag=3, frozen=True):
    """Offers a device for one session, under a match key."""

    key: Key
    offer: tuple[Port, MatchKey]
    host: HostName | None = None


class Request(_Message, tag=4, frozen=True):
    """Queues for a device under a key."""

    key: Key
    user: str | None = ""
    priority: float = 1


class UpdateInfo(_Message, tag=5, frozen=True):
    """Tells the tracker what to show of a server."""

    info: dict[str, Any]  # Open-ended: the summary repeats fields that we do not know.


class GetSummary(_Message, tag=6, frozen=True):
    """Asks for the queues and the servers."""


class GetPendingKeys(_Message, tag=7, frozen=True):
    """Asks which of this peer's offers have not been granted yet."""


Message = Ping | Stop | Put | Request | UpdateInfo | GetSummary | GetPendingKeys


class Grant(NamedTuple):
    """The right to one session on one device."""

    host: str
    port: int
    match_key: str

    @property
    def address(self) -> Address:
        return Address(self.host, self.port)


class ServerInfo(Struct, frozen=True, omit_defaults=True):
    """What a server says of itself. The fields after `addr` are ours; stock peers ignore them."""

    key: str = ""
    addr: tuple[HostName | None, int] | None = None
    heartbeat_s: Annotated[float, Meta(gt=0)] | None = None
    restarts: Count | None = None
    last_failure: str | None = None
    state: DeviceState | None = None  # Our tracker puts its own judgement here.
    is_stuck: bool = False  # A field of its own, since stock trackers give no state.
    holder: str | None = None  # Our tracker's too: the client of a busy device, and for how long.
    held_s: float | None = None
    # The counts run from the start of one launcher or gateway, which `instance` stands for.
    instance: str | None = None
    boot: str | None = None  # Changes when a server's machine reboots.
    failures: dict[str, Count] | None = None  # Of sessions, by kind.
    # These are a gateway's. `recovery` says why the device is out, and is empty if it is not.
    name: str | None = None
    reboots: Count | None = None
    recovery: str | None = None

    @property
    def is_out(self) -> bool:
        return self.state == "unresponsive" or self.is_stuck or bool(self.recovery)

    @property
    def device_key(self) -> str | None:
        """The key of the one device behind this server. A proxy has many, so it has none."""
        role, _, key = self.key.partition(":")
        is_proxy = key.startswith("proxy[") and key.endswith("]")
        return key if role == "server" and not is_proxy else None


class Queue(Struct, frozen=True):
    """The figures of one device key."""

    free: int = 0
    pending: int = 0
    total: int | None = None  # Stock trackers leave it out.


class Summary(Struct, frozen=True):
    """A tracker's queues and servers."""

    queue_info: dict[str, Queue] = {}
    server_info: list[ServerInfo] = []

    def queue(self, key: str) -> Queue:
        """The figures for one device key, with the total filled in."""
        queue = self.queue_info.get(key, Queue())
        if queue.total is not None:
            return queue
        servers = (server for server in self.server_info if not server.is_out)
        listed = sum(server.device_key == key for server in servers)
        return Queue(queue.free, queue.pending, max(listed, queue.free))


# Not strict, because the C++ and Java servers send their port as a string.
_messages: msgspec.json.Decoder[Message] = msgspec.json.Decoder(Message, strict=False)
_encoder = msgspec.json.Encoder()


def encode(message: object) -> bytes:
    body = _encoder.encode(message)
    return I32.pack(len(body)) + body


def encode_refusal(reason: str) -> bytes:
    return encode([FAILURE, reason])


def decode_message(body: bytes) -> Message:
    try:
        return _messages.decode(body)
    except (ValueError, RecursionError) as error:
        raise ProtocolError(f"not a tracker message: {error}") from None


def decode_reply(body: bytes) -> object:
    try:
        reply = msgspec.json.decode(body)
    except (ValueError, RecursionError) as error:
        raise ProtocolError(f"not a tracker's reply: {error}") from None
    match reply:
        case [-1, str(reason)]:
            raise ProtocolError(f"refused: {reason}")
    return reply


def convert(value: object, shape: type[T]) -> T:
    """Give decoded JSON its type."""
    try:
        return msgspec.convert(value, shape, strict=False)
    except msgspec.ValidationError as error:
        raise ProtocolError(f"unexpected message: {error}") from None


def read_info(info: dict[str, Any]) -> ServerInfo:
    """Vet a server's info before it is repeated to everyone who asks for a summary."""
    level: list[Any] = [info]
    for _ in range(limits.INFO_DEPTH):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
    if any(isinstance(value, dict | list) for value in level):
        raise ProtocolError(f"info is nested more than {limits.INFO_DEPTH} deep")
    if len(_encoder.encode(info)) > limits.INFO_BYTES:
        raise ProtocolError(f"info is longer than {limits.INFO_BYTES} bytes")
    return convert(info, ServerInfo)
