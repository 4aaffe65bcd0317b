"""What a server and its launcher tell each other: one JSON object a line."""

from collections import deque
from contextlib import suppress

import msgspec
import trio
from msgspec import Struct

from rpcstack.host import Stream

_LONGEST_LINE_BYTES = 1 << 20


class _Message(Struct, frozen=True, tag=True):
    """One line between a server and its launcher."""


class Launch(_Message, frozen=True):
    """The launcher's only message: start, and this is how your predecessors fared."""

    restarts: int = 0
    last_failure: str | None = None
    failures: dict[str, int] = {}
    instance: str | None = None


class Alive(_Message, frozen=True):
    """The server's heartbeat."""


class Listed(_Message, frozen=True):
    """The address under which the tracker knows this device."""

    addr: tuple[str | None, int]


class SessionDue(_Message, frozen=True):
    """A job must have ended within this time. Until then the server may be silent."""

    within_s: float | None  # None: it has no limit.


class SessionOver(_Message, frozen=True):
    """The job has ended, so heartbeats are due again."""


class Counted(_Message, frozen=True):
    """A session has failed, and these are the counts since the launcher started."""

    failures: dict[str, int]


class Failing(_Message, frozen=True):
    """Why the server is likely to end. If it could not even start, a relaunch may not mend that."""

    reason: str
    cannot_start: bool = False
    may_pass: bool = False


Message = Launch | Alive | Listed | SessionDue | SessionOver | Counted | Failing
_messages: msgspec.json.Decoder[Message] = msgspec.json.Decoder(Message)


class LauncherLink:
    """Carries messages between a server and its launcher.

    A job on a thread may write into it by mistake, so what is not a message is passed over.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._lines: deque[bytes] = deque()
        self._unfinished = b""
        self._sending = trio.Lock()

    async def send(self, message: Message) -> None:
        try:
            self._sending.acquire_nowait()  # Waiting would cost each session turns of the loop.
        except trio.WouldBlock:
            await self._sending.acquire()
        try:
            await self._stream.send(b"\n" + msgspec.json.encode(message) + b"\n")
        finally:
            self._sending.release()

    async def receive(self) -> Message:
        while True:
            while self._lines:
                with suppress(ValueError, RecursionError):
                    return _messages.decode(self._lines.popleft())
            if not (data := await self._stream.receive()):
                raise ConnectionResetError("the other process has ended")
            *lines, self._unfinished = (self._unfinished[:_LONGEST_LINE_BYTES] + data).split(b"\n")
            self._lines.extend(filter(None, lines))
