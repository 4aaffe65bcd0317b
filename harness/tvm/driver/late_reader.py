"""A client's connection that reads late, and notices an error packet wherever it turns up."""

import trio

from rpcstack.host import CHUNK_BYTES, Connection

_ERROR_TEXT = b"RPCSessionTimeoutError"


class LateReader:
    """Wraps a connection, and holds back what it receives for a time."""

    def __init__(self, connection: Connection, deaf_s: float) -> None:
        self.deaf_s = deaf_s
        self.heard_error = False
        self.local, self.peer = connection.local, connection.peer
        self._connection = connection
        self._hears_at = trio.current_time() + deaf_s
        self._tail = b""

    async def receive(self, max_bytes: int = CHUNK_BYTES) -> bytes:
        await trio.sleep_until(self._hears_at)
        data = await self._connection.receive(max_bytes)
        recent = self._tail + data
        self.heard_error |= _ERROR_TEXT in recent
        self._tail = recent[-len(_ERROR_TEXT) :]
        return data

    async def send(self, data: bytes) -> None:
        await self._connection.send(data)

    def send_last_words(self, data: bytes) -> None:
        self._connection.send_last_words(data)

    async def wait_closed(self) -> None:
        await self._connection.wait_closed()

    def keep_alive(self, probe_s: int, fail_s: int) -> None:
        self._connection.keep_alive(probe_s, fail_s)

    def silent_s(self) -> float:
        return self._connection.silent_s()

    def close(self) -> None:
        self._connection.close()
