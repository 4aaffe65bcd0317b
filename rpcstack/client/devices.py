"""Getting a session on some device of a kind, however long the farm takes to offer one."""

import math
from collections.abc import Awaitable, Callable
from typing import Self, TypeVar

import trio

from rpcstack.client.errors import NoDevice, RpcError, TrackerLost
from rpcstack.client.session import Patience, Session
from rpcstack.client.tracker import TrackerClient
from rpcstack.events import Disconnected, GrantFailed, Waiting
from rpcstack.host import Host
from rpcstack.protocol.address import Address
from rpcstack.protocol.handshake import whole_limit
from rpcstack.protocol.tracker import Grant, Summary

T = TypeVar("T")

_NO_OFFER = "none was offered"


class Devices:
    """The devices that a tracker has under one key. Many tasks may share it."""

    def __init__(
        self,
        host: Host,
        tracker: Address,
        key: str,
        *,
        limit_s: float | None = 10.0,
        priority: int = 1,
        give_up_s: float = math.inf,
        patience: Patience = Patience(),
    ) -> None:
        self.host = host
        self.key = key
        self.limit_s = whole_limit(limit_s)
        self._tracker = tracker
        self._priority = priority
        self.give_up_s = give_up_s
        self.patience = patience
        self._idle: list[TrackerClient] = []
        self._problem = _NO_OFFER

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._idle:
            self._idle.pop().close()

    async def open(self) -> Session:
        """Wait out reboots, stale grants and tracker outages, and log what is being waited for."""
        with trio.move_on_after(self.give_up_s):
            while True:
                if session := await self.enter(await self.take_grant()):
                    return session
        raise self.no_device()

    def no_device(self, problem: str | None = None) -> NoDevice:
        return NoDevice(f"no {self.key} device in {self.give_up_s:g} s: {problem or self._problem}")

    async def take_grant(self) -> Grant:
        """Queue until a device is granted, through any number of tracker outages."""
        began = trio.current_time()
        told_s = 0.0

        def say_so() -> None:
            nonlocal told_s
            waited_s = trio.current_time() - began
            if waited_s >= min(2 * told_s, told_s + 300):  # Ever less often.
                told_s = waited_s
                self.host.log(Waiting(self.key, str(self._tracker), waited_s))

        while True:
            try:
                return await self.request(say_so)
            except TrackerLost as error:
                if str(error) != self._problem:
                    self.host.log(Disconnected(str(error)))
                self._problem = str(error)
                say_so()
            await trio.sleep(self.patience.reply_s / 20)

    async def enter(self, grant: Grant) -> Session | None:
        """Open the session that was granted, or log why not."""
        try:
            session = await self._open_session(grant)
        except RpcError as error:
            self._problem = str(error)
            self.host.log(GrantFailed(self._problem))
            await trio.sleep(self.patience.reply_s / 20)
            return None
        self._problem = _NO_OFFER
        return session

    async def request(self, on_wait: Callable[[], None] = lambda: None) -> Grant:
        """Queue once, for as long as the tracker lasts."""
        return await self._ask(
            lambda tracker: tracker.request(self.key, priority=self._priority, on_wait=on_wait)
        )

    async def summary(self) -> Summary:
        return await self._ask(TrackerClient.summary)

    async def _open_session(self, grant: Grant) -> Session:
        return await Session.open(self.host, grant, self.limit_s, self.patience)

    async def _ask(self, question: Callable[[TrackerClient], Awaitable[T]]) -> T:
        if self._idle:
            tracker = self._idle.pop()
        else:
            tracker = await TrackerClient.connect(self.host, self._tracker, self.patience.reply_s)
        try:
            answer = await question(tracker)
        except BaseException:
            tracker.close()
            raise
        self._idle.append(tracker)
        return answer
