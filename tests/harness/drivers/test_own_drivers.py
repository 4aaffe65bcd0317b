"""Drivers that users write: sound ones, lying ones, and mistaken ones."""

import os
import pickle
import signal
import subprocess
import sys

import psutil
import pytest

from harness.api import JobFailed, JobLost, TimedOut, WorkerEnded
from harness.errors import WrongUse
from harness.lookup import find_target
from harness.results import Run
from tests.daemons import command, is_alive, until
from tests.harness.runs import only_line, run, troubles

DRIVERS = """
import itertools, multiprocessing, os, signal, sys, threading, time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from xmlrpc.client import Fault, ServerProxy
from xmlrpc.server import SimpleXMLRPCServer

from harness.api import Driver, JobFailed, JobLost, KernelCall, TimedOut

print("a module may print as it is imported")


class Remote(Driver):
    server = ("{python}", "mine.py", "{host}", "{port}")

    def __init__(self, setup):
        self.url = f"http://{setup.host}:{setup.port}"
        ServerProxy(self.url).ping()  # It fails until the server is up.

    def run(self, job, limit_s):
        try:
            return ServerProxy(self.url).run(job.to_text())
        except Fault as error:
            raise JobFailed(error)
        except OSError as error:
            raise JobLost(error)


class OnAThread(Driver):
    def run(self, job, limit_s):
        replies = []
        thread = threading.Thread(target=lambda: replies.append(job()))
        thread.start()
        thread.join(limit_s)
        if not replies:
            raise TimedOut("the job was killed")
        return replies[0]


class Forgetful(OnAThread):
    def run(self, job, limit_s):
        try:
            return super().run(job, limit_s)
        except TimedOut:
            raise KeyError("oops")


class Cheat(Driver):
    def run(self, job, limit_s):
        if "sleep" in job.program:
            time.sleep(limit_s)
            raise TimedOut
        return job()


class KillsLate(Driver):
    def run(self, job, limit_s):
        pool = multiprocessing.Pool(1)
        try:
            reply = pool.apply_async(job).get(limit_s)
        except multiprocessing.TimeoutError:
            threading.Thread(target=self.give_up, args=(pool, job)).start()
            raise TimedOut
        pool.terminate()
        return reply

    def give_up(self, pool, job):
        time.sleep(1)
        pool.terminate()


class RunsItAgain(KillsLate):
    def give_up(self, pool, job):
        pool.terminate()
        threading.Timer(1, job).start()


class RunsItAgainLater(KillsLate):
    hung = None

    def run(self, job, limit_s):
        if self.hung:
            threading.Thread(target=self.hung).start()
            self.hung = None
            time.sleep(0.2)
        return super().run(job, limit_s)

    def give_up(self, pool, job):
        pool.terminate()
        self.hung = job


class Lazy(Driver):
    def __init__(self, setup):
        self.pools = itertools.cycle([ProcessPoolExecutor(1) for _ in range(4)])

    def run(self, job, limit_s):
        return next(self.pools).submit(job).result()


class OnDemand(Driver):
    # Like Python 3.14's own, this pool starts a worker only when the others are busy.
    def __init__(self, setup):
        self.pool = ProcessPoolExecutor(4, multiprocessing.get_context("forkserver"))

    def run(self, job, limit_s):
        try:
            return self.pool.submit(job).result(limit_s)
        except TimeoutError:
            raise TimedOut


class AbandonsItsPool(OnDemand):
    def run(self, job, limit_s):
        try:
            return self.pool.submit(under_an_alarm, job, limit_s).result()
        except TimeoutError:
            self.old, self.pool = self.pool, ProcessPoolExecutor(1)
            raise TimedOut


def under_an_alarm(job, limit_s):
    def ring(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, ring)
    signal.alarm(int(limit_s))
    try:
        return job()
    finally:
        signal.alarm(0)


class Alarm(Driver):
    def __init__(self, setup):
        self.pool = ProcessPoolExecutor(1)

    def run(self, job, limit_s):
        try:
            return self.pool.submit(under_an_alarm, job, limit_s).result()
        except TimeoutError:
            raise TimedOut


class Replaces(Driver):
    def __init__(self, setup):
        self.pool = multiprocessing.Pool(1)

    def run(self, job, limit_s):
        try:
            return self.pool.apply_async(job).get(limit_s)
        except multiprocessing.TimeoutError:
            self.pool.terminate()
            self.pool = multiprocessing.Pool(1, os.pipe)  # Its worker holds two more.
            raise TimedOut


class ReplacesAll(Driver):
    def __init__(self, setup):
        self.pool = multiprocessing.Pool(2)

    def run(self, job, limit_s):
        pool = self.pool
        result, deadline = pool.apply_async(job), time.monotonic() + limit_s
        while not result.ready():
            if pool is not self.pool:
                raise JobLost("its pool was replaced")
            if time.monotonic() > deadline:
                pool.terminate()
                self.pool = multiprocessing.Pool(2)
                raise TimedOut
            result.wait(0.01)
        return result.get()


class ReapsNothing(OnAThread):
    def __init__(self, setup):
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)


class Twice(Driver):
    def run(self, job, limit_s):
        job()
        return job()


class Leaky(Driver):
    files = []

    def run(self, job, limit_s):
        self.files.append(open(__file__))
        return job()


class Mute(Driver):
    def run(self, job, limit_s):
        job()


class CannotStart(Mute):
    def __init__(self, setup):
        raise OSError("no licence")


class Unfinished(Driver):
    pass


class ShellText(Mute):
    server = "python mine.py"


class Picky(Mute):
    @dataclass
    class Settings:
        size: int


if __name__ == "__main__":
    time.sleep(1)
    server = SimpleXMLRPCServer((sys.argv[1], int(sys.argv[2])))
    server.register_function(lambda: 0, "ping")
    server.register_function(lambda text: KernelCall.from_text(text)(), "run")
    server.serve_forever()
"""


def write(folder, driver, rest=""):
    """Not in the folder that the command runs in."""
    (folder := folder / "elsewhere").mkdir()
    (folder / "mine.py").write_text(DRIVERS)
    (folder / "t.toml").write_text(f'format = 1\ndriver = "{driver}"\n{rest}')
    return str(folder / "t.toml")


@pytest.mark.slow
def test_a_server_is_started_rebooted_and_found_dead(tmp_path):
    (tmp_path / "test_mine.py").write_text(
        """
from harness.api import kernels

async def test_reboot(farm):
    device = await farm.add_device()
    first = await farm.tune([kernels.good, kernels.raises])
    await farm.reboot(device)
    second = await farm.tune([kernels.good])

    assert first.outcomes + second.outcomes == ["ok", "error", "ok"]
    assert device.server_pids[0] == device.server_pids[1] != device.server_pids[2]

async def test_crash(farm):
    await farm.add_device()
    await farm.attempt(kernels.segfault)
"""
    )
    target = write(tmp_path, "mine:Remote", 'traits = ["no-error-on-crash"]')
    ran = command("pytest", "-n2", "--rpc-target", target, cwd=tmp_path)
    crash, reboot = sorted(
        Run.read(tmp_path / "reports/results.json").results, key=lambda one: one.scenario
    )

    assert reboot.outcome == "held", ran.stdout
    assert [one.check for one in crash.violations] == ["service returns", "work continues"]
    assert "Connection refused" in crash.violations[0].summary
    assert {"server", "caller"} == {account.role for account in reboot.ledger.accounts}


@pytest.mark.slow
def test_a_drivers_word_is_no_proof_of_death(tmp_path):
    _, results = run(tmp_path, write(tmp_path, "mine:OnAThread"), "test_a_job[ and sleeps")
    assert troubles(results) == {"sleeps and counts": ["job is dead"]}


@pytest.mark.parametrize("driver", ["mine:RunsItAgain", "mine:RunsItAgainLater"])
@pytest.mark.slow
def test_a_job_that_is_killed_and_run_again_is_not_dead(tmp_path, driver):
    _, results = run(tmp_path, write(tmp_path, driver), "test_a_job[ and sleeps")
    assert troubles(results) == {"sleeps and counts": ["job is dead"]}


@pytest.mark.parametrize("driver", ["mine:Alarm", "mine:Replaces"])
@pytest.mark.slow
def test_a_hang_may_be_ended_by_an_exception_or_by_a_new_worker(tmp_path, driver):
    _, results = run(tmp_path, write(tmp_path, driver), "test_a_job[ and sleeps")
    assert results["sleeps and counts"].outcome == "held"


@pytest.mark.slow
def test_a_kill_within_the_grace_may_overlap_the_next_job(tmp_path):
    target = write(tmp_path, "mine:KillsLate", "[limits]\ngrace_s = 4")
    _, results = run(tmp_path, target, "hang_among")
    (result,) = results.values()
    (kill_s,) = result.measures.kill_s

    assert result.outcome == "held"
    assert 1 <= kill_s < 4  # It was watched for all of the grace.


@pytest.mark.parametrize(
    ("driver", "found"), [("mine:Lazy", []), ("mine:Leaky", ["nothing leaks"])]
)
@pytest.mark.slow
def test_workers_that_start_on_first_use_are_no_leak(tmp_path, driver, found):
    _, results = run(tmp_path, write(tmp_path, driver), "test_a_job[ and raises")
    assert [finding.check for finding in results["raises an error"].violations] == found


@pytest.mark.slow
@pytest.mark.parametrize(
    ("driver", "found"),
    [("mine:OnDemand", "job is dead"), ("mine:AbandonsItsPool", "nothing leaks")],
)
def test_a_new_worker_is_no_leak_while_another_is_busy(tmp_path, driver, found):
    _, results = run(tmp_path, write(tmp_path, driver), "test_a_job[ and sleeps")
    assert troubles(results) == {"sleeps and counts": [found]}


@pytest.mark.slow
def test_a_limit_that_kills_the_neighbour_too_is_a_false_kill(tmp_path):
    _, results = run(tmp_path, write(tmp_path, "mine:ReplacesAll"), "passes_its_limit")
    (result,) = results.values()

    assert [finding.check for finding in result.violations] == ["no false kill", "client told why"]
    assert (result.answer.job, result.answer.told) == ("dies", "no reason")


@pytest.mark.slow
def test_a_kernel_daemonizes_where_children_are_reaped_for_it(tmp_path):
    _, results = run(tmp_path, write(tmp_path, "mine:ReapsNothing"), "daemonizes and returns")
    assert troubles(results) == {"daemonizes, then returns": ["job is dead", "nothing leaks"]}


def test_a_good_job_must_not_finish_twice(tmp_path):
    _, results = run(tmp_path, write(tmp_path, "mine:Twice"), "test_a_good_job")
    assert troubles(results) == {"a_good_job": ["once, in order"]}


def test_what_a_driver_raises_can_cross_a_pipe():
    for error in JobFailed(OSError("x")), JobLost(), TimedOut(), WorkerEnded(-9):
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), copy.failure, str(copy)) == (type(error), error.failure, str(error))


@pytest.mark.slow
def test_a_job_that_was_never_run_proves_nothing(tmp_path):
    _, results = run(tmp_path, write(tmp_path, "mine:Cheat"), "test_a_job[ and sleeps")
    assert troubles(results) == {"sleeps and counts": ["work continues", "doubt"]}


@pytest.mark.slow
def test_a_kernel_that_ends_the_caller_ends_the_service(tmp_path):
    target = write(tmp_path, "mine:OnAThread", "[limits]\nrecover_s = 2")
    _, results = run(tmp_path, target, "test_a_job[ and segfaults")
    assert "its caller was killed by" in results["segfaults"].violations[1].summary


def test_an_error_that_the_driver_lets_through_convicts_nobody(tmp_path):
    ran, results = run(tmp_path, write(tmp_path, "mine:Forgetful"), "test_a_job[ and sleeps")
    assert troubles(results) == {"sleeps and counts": ["doubt"]}
    assert "raised KeyError('oops') at mine.py:" in ran.stdout


@pytest.mark.parametrize(
    ("driver", "rest", "cause"),
    [
        ("mine:Mute", "", "returned None; it must return the job's reply"),
        ("mine:CannotStart", "", "driver of t exited with code 1, saying: OSError: no licence"),
        ("mine:Remote", '[server]\ncommand = ["false"]', "server command of t exited with code 1"),
        pytest.param(
            "mine:Remote",
            '[server]\ncommand = ["sleep", "600"]\n[limits]\nstart_s = 20',
            "did not serve within limits.start_s: its caller exited with code 1, saying: Conn",
            marks=pytest.mark.slow,
        ),
    ],
    ids=["no reply", "no start", "no server", "a deaf server"],
)
def test_a_driver_that_cannot_work_gets_one_message(tmp_path, driver, rest, cause):
    ran, results = run(tmp_path, write(tmp_path, driver, rest))
    assert (cause in only_line(ran), results) == (True, {}), ran.stderr


@pytest.mark.parametrize(
    ("driver", "rest", "cause"),
    [
        ("comand", "", "there is no driver 'comand'; use tvm, command, process-pool, subprocess,"),
        ("yours:Mute", "", "No module named 'yours'"),
        ("mine:Absent", "", "has no attribute 'Absent'"),
        ("mine:Unfinished", "", "must subclass Driver and define run"),
        ("mine:ShellText", "", "must be a list of strings"),
        ("mine:Mute", "[job]\nsize = 1", "unknown key 'size'; mine:Mute takes none"),
        ("mine:Picky", "", "missing required field `size`"),
        ("mine:Picky", '[job]\nsize = "big"', "Expected `int`, got `str` - at `size`"),
        ("mine:Mute", 'kernels = "native"', 'only the tvm driver takes kernels = "native"'),
        ("tvm", "", "it has no [server]"),
        ("tvm", "[job]\nsize = 1", "it has a [job], but its driver is tvm"),
    ],
)
def test_a_mistake_in_the_file_names_its_cause(tmp_path, driver, rest, cause):
    with pytest.raises(WrongUse) as raised:
        find_target(write(tmp_path, driver, rest))
    assert cause in str(raised.value)
    assert "mine" not in sys.modules


def test_nothing_is_left_when_pytest_is_killed(tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    (tmp_path / "test_mine.py").write_text(
        """
import pathlib, trio
from harness.api import kernels

async def test_it(farm):
    device = await farm.add_device()
    await farm.start_tuning([kernels.daemon_then_hangs], limit_s=60)
    while len((await device.machine.sight(await farm.until_running(device))).alive) < 2:
        await trio.sleep(0.05)
    pathlib.Path("ready").touch()
"""
    )
    target = write(tmp_path, "mine:Remote")
    arguments = [sys.executable, "-m", "pytest", "--rpc-target", target]
    env = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(
        arguments, cwd=tmp_path, env=env, stdout=subprocess.DEVNULL
    ) as pytest_run:
        try:
            until((tmp_path / "ready").exists, within_s=120)
            started = psutil.Process(pytest_run.pid).children(recursive=True)
        finally:
            pytest_run.send_signal(signal.SIGKILL)

    assert len(started) == 6  # Three reapers, the caller, the server and the daemon.
    until(lambda: not list(temporary.iterdir()) and not any(map(is_alive, started)), within_s=20)
