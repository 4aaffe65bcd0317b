"""The plugin, as seen from someone else's test run."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from harness.results import Run
from tests.daemons import is_alive, until

SCENARIOS = """
import pytest
from harness.api import controls, kernels
from harness.errors import Unsupported

async def test_sound(farm):
    await farm.add_device()

async def test_unsound(farm):
    await farm.add_device(on_timeout=POLICY)
    await farm.tune([kernels.hang])

async def test_unsupported(farm):
    raise Unsupported("it has no wings")
"""


@pytest.fixture
def suite(pytester):
    def run(policy="controls.FINISH_WITHOUT_KILL", *flags):
        pytester.makepyfile(test_mine=SCENARIOS.replace("POLICY", policy))
        quiet = "-p", "no:cacheprovider", "-p", "no:asyncio"  # That one warns of its own settings.
        return pytester.runpytest_subprocess("--rpc-target=sim", *quiet, *flags)

    return run


def outcomes(pytester):
    run = Run.read(pytester.path / "reports/results.json")
    return {one.scenario.removeprefix("test_mine.py::test_"): one.outcome for one in run.results}


@pytest.mark.parametrize("spread", ["", "-n2", "-d {0} --rsyncdir={0} --tx 2*popen//chdir={1}"])
def test_one_complete_report_however_the_work_is_spread(pytester, suite, tmp_path, spread):
    ran = suite("controls.FINISH_WITHOUT_KILL", *spread.format(pytester.path, tmp_path).split())

    ran.assert_outcomes(passed=1, failed=1, skipped=1)
    ran.stdout.fnmatch_lines(["job is dead: violated", "*sim: 1 held, 1 skipped, 1 violated"])
    assert outcomes(pytester) == {"sound": "held", "unsound": "violated", "unsupported": "skipped"}
    assert (pytester.path / "reports/index.html").exists()
    assert not list(tmp_path.rglob("reports"))


def test_stale_results_never_mix_in(pytester, suite):
    suite()
    suite("None", "-k", "test_sound")
    assert outcomes(pytester) == {"sound": "held"}


def test_expectations_are_strict_both_ways(pytester, suite):
    broken, known = "controls.FINISH_WITHOUT_KILL", "--rpc-expected=known.toml"
    assert suite(broken, "--rpc-write-expected=known.toml").ret == 1
    suite(broken, "--rpc-write-expected=known.toml", "-k", "test_sound")  # The rest is kept.

    accepted = suite(broken, known)
    accepted.assert_outcomes(passed=1, xfailed=1, skipped=1)
    assert "1 violated (all known)" in accepted.stdout.str()
    suite("None", known).stdout.fnmatch_lines(
        ["*'job is dead' is listed as violated, but was not*"]
    )
    worse = suite("controls.NO_WATCHDOG", known)
    worse.assert_outcomes(passed=1, failed=1, skipped=1)
    assert "all known" not in worse.stdout.str()


def test_failures_of_the_scenario_itself_reach_the_report(pytester):
    pytester.makepyfile(
        test_mine="""
        import pytest

        @pytest.fixture
        async def device(farm):
            return await farm.add_device()

        @pytest.fixture
        def broken():
            raise OSError("no such thing")

        async def test_fixture(farm, device):
            assert device.key == "board"

        async def test_assertion(farm, device):
            assert device.key == "phone"

        async def test_error(farm):
            1 / 0

        async def test_setup(farm, broken):
            pass

        async def test_nothing(farm):
            pass

        @pytest.fixture
        def broken_later():
            yield
            raise OSError("no such thing")

        async def test_teardown(farm, device, broken_later):
            pass

        @pytest.mark.xfail(strict=True)
        async def test_strict(farm, device):
            pass
        """
    )
    pytester.runpytest_subprocess("--rpc-target=sim").assert_outcomes(passed=2, failed=4, errors=2)
    doubtful = dict.fromkeys(("error", "setup", "nothing", "teardown", "strict"), "inconclusive")
    assert outcomes(pytester) == {"fixture": "held", "assertion": "violated", **doubtful}


SLIPS = {
    "farm.reboot(device)": "'Farm.reboot' was never awaited",
    "farm.needs('rebot')": "there is no capability 'rebot'",
    "farm.needs('board', 'tracer')": "there is no capability 'tracer'",
    "farm.add_check(check('mine', needs='tunr')(print))": "there is no capability 'tunr'",
    "farm.add_check(lambda history: [HELD])": "decorated with @check",
    "farm.add_check(check('mine')(lambda _: [HELD, False]))": "the check yielded False; it must",
    "farm.add_check(check('mine')(lambda _: [None]))": "the check yielded None",
    "farm.add_check(check('mine')(lambda _: [Violation]))": "the check yielded <class",
    "await farm.inject(faults.Partition('client'), device)": "Invalid enum value 'client'",
    "await farm.inject(faults.Freeze, device)": "is not a fault",
    "await farm.inject(Misspelt(), device)": "did you mean `disturbs_sessions`?",
    "await farm.inject(faults.Freeze())": "this fault needs a device",
    "await farm.tune([Kernel('mine', (Step('slep', 1),))])": "no such step; there are: compute",
    "await farm.tune([Kernel('mine', (Step('sleep', '1'),))])": "must be a finite number",
    "await farm.tune([Kernel('mine', Step('sleep', 1))])": "needs a tuple of Step",
    "await farm.attempt(Kernel('mine', (Step('signal', 17),)))": "that signal ends no process",
    "await farm.tune([kernels.good], key='bord')": "no device under the key 'bord'",
    "await farm.tune([kernels.good, 'hang'])": "'str' object has no attribute",
    "await farm.start_tuning([kernels.hang]); await farm.until_running(device); farm.x": "'x'",
    "farm.expect_violations('job dead')": "there is no check 'job dead'",
    "Impairment(blocked='both')": "blocked must be a tuple",
    "await farm.inject(type('F', (Fault,), {'strike': print})(), device)": "F.strike must be",
    "raise ExceptionGroup('', [KeyError('inside'), OSError()])": "KeyError: 'inside'",
}


def test_a_slip_in_a_scenario_is_named_and_convicts_no_target(pytester):
    tests = [
        f"async def test_{n}(farm):\n    device = await farm.add_device()\n    {line}"
        for n, line in enumerate(SLIPS)
    ]
    tests += ["async def test_empty(farm): await farm.tune([])", "def test_sync(farm): pass"]
    misspelt = "class Misspelt(faults.Freeze): disturb_sessions = True"
    pytester.makepyfile(test_mine="\n".join(["from harness.api import *", misspelt, *tests]))
    ran = pytester.runpytest_subprocess("--rpc-target=sim")

    assert list(outcomes(pytester).values()) == ["inconclusive"] * len(tests)
    for cause in *SLIPS.values(), "has no device yet", "must be `async def`":
        assert cause in ran.stdout.str()
    assert "Traceback" not in ran.stdout.str()


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--rpc-target=tmv", "there is no target 'tmv'"),
        ("--rpc-scenario=test_mine.py::test_sond", "no scenario matches 'test_mine.py::test_sond'"),
        ("-pno:trio", "need the plugin pytest-trio"),
        ("--rpc-expected=absent.toml", "absent.toml: No such file"),
        ("--rpc-report=/dev/null/x", "is not a writable folder"),
    ],
)
def test_wrong_use_gets_one_line(suite, flag, cause):
    ran = suite("None", flag)
    (line,) = filter(None, ran.errlines)
    assert (ran.ret, cause in line) == (pytest.ExitCode.USAGE_ERROR, True), line


@pytest.mark.parametrize(
    ("other", "flag", "is_whole"),
    [
        ("def test_it(): pass", "-n2", True),
        ("import pytest\ndef test_it(): pytest.exit('enough', returncode=0)", "-q", False),
        ("def test_it(): 1 / 0\ndef test_more(): pass", "-x", False),
        ("import os\ndef test_it(): os._exit(0)", "-n2", False),
        ("import absent", "--continue-on-collection-errors", False),
        ("import absent", "-n2", False),
    ],
    ids=["sound", "exit", "maxfail", "dead worker", "broken file", "broken file in workers"],
)
def test_a_run_is_finished_only_if_every_test_ran(pytester, suite, other, flag, is_whole):
    pytester.makepyfile(test_other=other)
    suite("None", flag)
    assert Run.read(pytester.path / "reports/results.json").finished == is_whole


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_is_left_when_pytest_is_stopped(pytester, tmp_path, number):
    pytester.makepyfile(
        test_mine="""
        import pathlib, trio
        from harness.api import UNLIMITED, faults, kernels

        async def test_first(farm):
            await farm.add_device()

        async def test_second(farm):
            device = await farm.add_device()
            async with farm.session(limit_s=UNLIMITED) as s, s.running(kernels.daemon_then_hangs):
                await farm.inject(faults.Freeze(), device)
                pathlib.Path("ready").touch()
                await trio.sleep_forever()
        """
    )
    arguments = [sys.executable, "-m", "pytest", "--rpc-target=rpcstack"]
    env = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(arguments, env=env, stdout=subprocess.DEVNULL) as run:
        try:
            until((pytester.path / "ready").exists)
            started = psutil.Process(run.pid).children(recursive=True)
        finally:
            run.send_signal(number)

    assert len(started) >= 9
    until(lambda: not list(tmp_path.iterdir()) and not any(map(is_alive, started)), within_s=20)
    assert outcomes(pytester) == {"first": "held"}
    assert not Run.read(pytester.path / "reports/results.json").finished
    assert (pytester.path / "reports/index.html").exists() == (number == signal.SIGINT)
