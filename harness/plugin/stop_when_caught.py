"""A plugin for `rpcharness mutants` alone: it ends a run at the first violated check."""

from collections.abc import Generator

import msgspec
import pytest

from harness.explore.mutants import find_catch
from harness.plugin import RESULT_ATTRIBUTE
from harness.results import Result


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    result = getattr(report, RESULT_ATTRIBUTE, None)
    if result and find_catch(msgspec.json.decode(result, type=Result)):
        item.session.shouldfail = "caught"
    return report
