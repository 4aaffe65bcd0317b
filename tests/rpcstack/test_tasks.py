import traceback

import pytest

from rpcstack.tasks import together


async def fail_together(*errors):
    async def fail(error):
        raise error

    async with together() as nursery:
        for error in errors:
            nursery.start_soon(fail, error)


async def test_failures_of_one_kind_can_be_caught_and_all_are_shown():
    with pytest.raises(OSError, match=r"first|second") as raised:
        await fail_together(BrokenPipeError("first"), TimeoutError("second"))

    shown = "".join(traceback.format_exception(raised.value))
    assert "BrokenPipeError: first" in shown
    assert "TimeoutError: second" in shown


async def test_an_expected_failure_cannot_hide_a_bug():
    with pytest.raises(ExceptionGroup) as raised:
        await fail_together(OSError(), KeyError())
    assert {type(error) for error in raised.value.exceptions} == {OSError, KeyError}
