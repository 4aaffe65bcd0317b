"""Having pytest-trio run a scenario, though pytest-asyncio or anyio claims every coroutine."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import pytest
import pytest_trio


def is_repeated_by_anyio(item: pytest.Function) -> bool:
    """It makes a copy for each of its backends, though the scenario runs on none of them."""
    name = "anyio_backend"
    definitions = item._fixtureinfo.name2fixturedefs.get(name)
    backends = list(definitions[-1].params or ()) if definitions else []
    return item.callspec.params.get(name) in backends[1:]


def claim_test(item: pytest.Function, run: Callable[..., None]) -> None:
    """`run` stands in for `trio.run`."""
    function, names = item.obj, item._fixtureinfo.argnames

    # pytest-trio sets up only the fixtures that it is given, so it gets the autouse ones too.
    @wraps(function)
    async def test(**fixtures: object) -> None:
        await function(**{name: fixtures[name] for name in names})

    item.obj = test
    item.add_marker(pytest.mark.trio(run=run), append=False)
    # By then pytest-trio has wrapped it. The usual way would lead through the other plugins.
    item.runtest = lambda: item.obj(**item.funcargs)  # type: ignore[method-assign]


@contextmanager
def claiming_fixture(fixture: pytest.FixtureDef[Any], item: pytest.Function) -> Iterator[None]:
    """An async fixture that uses the farm must run in its loop. The others may stay theirs."""
    function = fixture.func
    is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)

    def disguised(**arguments: object) -> object:
        return function(**arguments)

    with pytest.MonkeyPatch.context() as patch:
        if is_async and _uses_farm(fixture, item):
            pytest_trio.trio_fixture(disguised)  # This marks it in place.
            patch.setattr(fixture, "func", disguised)
        yield


def _uses_farm(fixture: pytest.FixtureDef[Any], item: pytest.Function) -> bool:
    definitions, names = item._fixtureinfo.name2fixturedefs, list(fixture.argnames)
    for name in names:  # It grows meanwhile.
        names += {one for used in definitions.get(name, ()) for one in used.argnames} - set(names)
    return "farm" in names
