"""The pieces of TVM's protocol out of which faults make peers that misbehave."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress

import trio

from harness.history.description import Limits
from harness.tvm.site import Site
from rpcstack.client import RpcError, TrackerClient
from rpcstack.host import Connection
from rpcstack.protocol import handshake, tracker
from rpcstack.protocol.address import Address
from rpcstack.protocol.framing import I32, frame


class TvmPeers:
    """Bare connections and messages, for faults that play a peer. They fail with OSError."""

    def __init__(self, site: Site, limits: Limits) -> None:
        self.vacant_address = site.vacant_address
        self._host = site.host
        self.tracker_address = site.tracker_address
        self._limits = limits

    async def connect(self, address: Address) -> Connection:
        return await self._host.connect(address)

    async def is_port_open(self, address: Address) -> bool:
        with suppress(OSError), trio.move_on_after(self._limits.slack_s):
            (await self.connect(address)).close()
            return True
        return False

    async def connect_to_tracker(self) -> Connection:
        with _as_os_error():
            return (await self._greet_tracker()).connection

    @asynccontextmanager
    async def stub_device(
        self, key: str, name: str, offers: int = 1
    ) -> AsyncIterator[Callable[[], Awaitable[object]]]:
        """It puts one match key this many times, and stays. Call what it gives to make it poll."""
        host, port = self.vacant_address
        with _as_os_error(), closing(await self._greet_tracker()) as stub:
            await stub.update_info(tracker.ServerInfo(f"server:{key}", (host, port)))
            for _ in range(offers):
                await stub.put(key, port, f"{key}:{name}", host)
            yield stub.pending_keys

    @staticmethod
    def request(key: str, priority: int) -> bytes:
        return tracker.encode(tracker.Request(key, "", priority))

    @staticmethod
    def summary_request() -> bytes:
        return tracker.encode(tracker.GetSummary())

    @staticmethod
    def tracker_frame(body: bytes, length: int) -> bytes:
        return I32.pack(length) + body

    @staticmethod
    def greeting(text: str) -> bytes:
        return handshake.ACCEPTED + frame(I32, text.encode())

    @staticmethod
    def tracker_greeting() -> bytes:
        return tracker.MAGIC

    @staticmethod
    def is_welcome(answer: bytes) -> bool:
        return answer.startswith(handshake.ACCEPTED)

    @staticmethod
    def is_tracker_refusal(answer: bytes) -> bool:
        return re.search(rb'\[-1, ?".+"\]\Z', answer) is not None

    async def _greet_tracker(self) -> TrackerClient:
        return await TrackerClient.connect(self._host, self.tracker_address, self._limits.notice_s)


@contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except RpcError as error:
        raise ConnectionError(str(error)) from None
