import signal
from importlib.util import find_spec

import pytest
from hypothesis import settings

from tests.daemons import Daemons

pytest_plugins = ["pytester"]

# A shell starts background jobs with SIGINT ignored, and our children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The same examples in every run, and no clock in the verdict.
settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")

# These import TVM as they are collected. Without it, the other tests of their tier fail.
collect_ignore = [
    f"rpcstack/{name}.py"
    for name in ("runtimes/test_tvm", "tuner/test_runner")
    if not find_spec("tvm")
]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker("browser")


@pytest.fixture
def daemons(tmp_path):
    with Daemons(tmp_path) as started:
        yield started
