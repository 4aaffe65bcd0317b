"""Nurseries whose failures can be caught by type."""

import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

import trio


@contextmanager
def ungrouped() -> Iterator[None]:
    """Raise failures of one kind as the first of them, bare, with the others in its notes.

    Failures of different kinds stay a group, so that catching one cannot hide another.
    """
    try:
        yield
    except BaseExceptionGroup as group:
        failures = [one for one in leaves(group) if not isinstance(one, trio.Cancelled)]
        if len(set(map(_kind, failures))) != 1:
            raise
    else:
        return
    first, *others = failures
    for other in others:
        first.add_note("At the same time:\n" + "".join(traceback.format_exception(other)).rstrip())
    raise first  # Outside the handler, so that it keeps its own context.


def leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for inner in error.exceptions for leaf in leaves(inner)]
    return [error]


def _kind(error: BaseException) -> type:
    """The root of its family, such as OSError or RpcError."""
    family = [base for base in type(error).__mro__ if not issubclass(Exception, base)]
    return family[-1] if family else type(error)


@asynccontextmanager
async def together() -> AsyncIterator[trio.Nursery]:
    """Run tasks until all have ended, or one fails."""
    with ungrouped():
        async with trio.open_nursery() as nursery:
            yield nursery


@asynccontextmanager
async def background(*tasks: Callable[[], Awaitable[object]]) -> AsyncIterator[trio.Nursery]:
    """Run tasks for as long as the block lasts."""
    with ungrouped():
        async with trio.open_nursery() as nursery:
            for task in tasks:
                nursery.start_soon(task)
            yield nursery
            nursery.cancel_scope.cancel()
