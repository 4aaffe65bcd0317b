"""Every question to a device has a deadline: ssh and adb may wait for ever."""

import math
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import trio

from rpcstack.host.board import Board, BoardAccess, Unreachable
from rpcstack.server.settings import ServerSettings


@contextmanager
def answer_within(seconds: float) -> Iterator[None]:
    with trio.move_on_after(seconds) as scope:
        yield
    if scope.cancelled_caught:
        raise Unreachable(f"the device did not answer in {seconds:g} s")


@asynccontextmanager
async def connect(access: BoardAccess, settings: ServerSettings) -> AsyncIterator[Board]:
    """Only making the connection has a deadline."""
    seconds = settings.reach_s
    with trio.move_on_after(seconds) as scope:
        async with access.connect() as board:
            scope.relative_deadline = math.inf
            yield board
    if scope.cancelled_caught:
        raise Unreachable(f"no connection to the device in {seconds:g} s")
