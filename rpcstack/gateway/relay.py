"""One session's bytes, passed between a client and a device's server."""

from collections.abc import Awaitable, Callable
from contextlib import closing, suppress

import trio

from rpcstack.gateway.uploads import Uploads
from rpcstack.host import Connection
from rpcstack.protocol import endings, packets
from rpcstack.protocol.boundaries import PacketBoundaries
from rpcstack.protocol.endings import Ending, Lost
from rpcstack.server.session import repeat_error
from rpcstack.tasks import background

_CHUNK_BYTES = 1 << 20
_CLOSED = Lost("the device's server closed the session; the job has probably crashed or exited")


class Relay:
    """Copies both ways. It knows whose turn it is, and when the client can be told an error."""

    def __init__(self, client: Connection, uploads: Uploads) -> None:
        self._client = client
        self._uploads = uploads
        self._server: Connection | None = None
        self._requests, self._replies = PacketBoundaries(), PacketBoundaries()
        self.has_replied = trio.Event()
        self._is_replying = False
        self._ending: Lost | None = None
        self._ended = trio.Event()
        self._waited_s = 0.0
        self._waiting_since: float | None = trio.current_time()

    @property
    def is_job_running(self) -> bool:
        """Whether the server has a whole request, and has not begun to answer it."""
        is_owed = self._requests.count > self._replies.count and not self._has_said_goodbye
        return is_owed and not self._replies.is_midway

    @property
    def has_worked(self) -> bool:
        """Whether the server has answered more than the greeting."""
        return self._replies.count > 1

    async def run(self, open_session: Callable[[], Awaitable[Connection]]) -> None:
        try:
            self._server = server = await open_session()
        except OSError as error:
            self.end(Lost(str(error)))
            return
        async with background(lambda: self._pass_requests(server)):
            await self._pass_replies(server)

    async def wait(self) -> Lost | None:
        """Until either side has left. None means that it was the client."""
        await self._ended.wait()
        return self._ending

    def end(self, ending: Lost | None) -> None:
        if not self._ended.is_set():
            self._ending = ending
            self._ended.set()

    def waited_s(self) -> float:
        """For how long the job was not running."""
        since = self._waiting_since
        return self._waited_s + (0 if since is None else trio.current_time() - since)

    async def dismiss_client(self, ending: Ending | None, encoding: packets.Encoding) -> None:
        with closing(self._client), suppress(OSError):
            # In the middle of a reply, an error would be read as data.
            if ending and not self._is_replying and not self._replies.is_midway:
                error = packets.encode(packets.Raised(endings.describe(ending)), encoding)
                self._client.send_last_words(error)
                await repeat_error(self._client, error)

    def leave_server(self) -> None:
        if server := self._server:
            # TVM's Java server leaks a socket for each client that only hangs up.
            if self._requests.count == self._replies.count and not self._requests.is_midway:
                server.send_last_words(packets.GOODBYE)
            server.close()
            self._server = None

    @property
    def _has_said_goodbye(self) -> bool:
        return self._requests.last_code == packets.Code.SHUTDOWN

    async def _pass_requests(self, server: Connection) -> None:
        while data := await _receive(self._client):
            for request in self._requests.feed(data):
                self._uploads.note_request(request)
            self._note_turn()
            try:
                await server.send(data)
            except OSError:
                return  # Its last replies come first.
        self.end(None)

    async def _pass_replies(self, server: Connection) -> None:
        while data := await _receive(server):
            if self._uploads.awaits(self._replies.count) and not self._replies.is_midway:
                data = await self._verify_upload(server, data)
            # At the deadline none of it would be sent, and the client must not seem midway.
            await trio.lowlevel.checkpoint_if_cancelled()
            self.has_replied.set()
            for reply in self._replies.feed(data):
                self._uploads.note_reply(reply)
            self._note_turn()
            self._is_replying = True
            try:
                await self._client.send(data)
            except OSError:
                self.end(None)
                return
            self._is_replying = False
        self.end(None if self._has_said_goodbye else _CLOSED)

    async def _verify_upload(self, server: Connection, data: bytes) -> bytes:
        """`data` begins with an upload's reply. Return what to pass on."""
        while not (replies := PacketBoundaries().feed(data)):
            if not (more := await _receive(server)):
                return data
            data += more
        error = await self._uploads.correction(replies[0])
        return error + data[replies[0].size :] if error else data

    def _note_turn(self) -> None:
        self._waited_s = self.waited_s()
        self._waiting_since = None if self.is_job_running else trio.current_time()


async def _receive(connection: Connection) -> bytes:
    with suppress(OSError):
        return await connection.receive(_CHUNK_BYTES)
    return b""
