"""Descriptors are a leak only if they grow with use. Real servers, given each kind of habit."""

import pytest

from tests.harness.runs import run, troubles

pytestmark = pytest.mark.slow

SERVER = """
import os
from rpcstack.cli import main
from rpcstack.server import serving

watch, sessions = serving.Watchdog.watch, []

async def watch_with_a_habit(*arguments):
    ending = await watch(*arguments)
    sessions.append(ending)
    if WHEN:
        WHAT
    return ending

serving.Watchdog.watch = watch_with_a_habit
main()
"""
TARGET = """format = 1
kernels = "python"
[limits]
session_s = 1
grace_s = 3
[server]
command = ["{python}", "server.py", "server", "--runtime=python", "--tracker={tracker}",
           "--key={key}", "--port={port}", "--port-end={port_end}"]
"""
OPEN = "os.open(os.devnull, os.O_RDONLY)"
ANY, HANGS = "a_good_job", "kernels_that_fail"


@pytest.mark.parametrize(
    ("when", "what", "leaks_in"),
    [
        ("len(sessions) in (1, 4)", OPEN, []),
        ("len(sessions) % 4 == 1", OPEN, [ANY, HANGS]),
        ("'ran out' in str(ending)", OPEN, [HANGS]),
        ("len(sessions) == 1", "os.mkdir(os.environ['TMPDIR'] + '/left')", [ANY, HANGS]),
    ],
    ids=["on first use", "now and then", "at each timeout", "one folder"],
)
def test_what_counts_as_a_leak(tmp_path, when, what, leaks_in):
    (tmp_path / "server.py").write_text(SERVER.replace("WHEN", when).replace("WHAT", what))
    (tmp_path / "t.toml").write_text(TARGET)
    _, results = run(tmp_path, "t.toml", f"test_{ANY} or {HANGS}", "--jobs=2")

    assert len(results) == 2
    assert troubles(results) == {name: ["nothing leaks"] for name in leaks_in}
