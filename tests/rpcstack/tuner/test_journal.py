import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from random import Random

import numpy as np
import pytest

from rpcstack.tuner import Journal, JournalError, Trial

TRIALS = 600
TUNER = f"""
import sys, trio
from rpcstack.client import Devices
from rpcstack.host.linux import LinuxHost
from rpcstack.protocol.address import Address
from rpcstack.tuner import Journal, Shape, tune

async def build(number):
    return number

async def measure(session, number):
    print(number, flush=True)
    await session.upload("k.py", f"def f(): return {{number}} ** 2".encode())
    await trio.sleep(0.01)
    return await session.call(await session.load_function("k.py", "f"))

async def main():
    with Devices(LinuxHost(), Address.parse(sys.argv[1]), "board") as devices:
        options = dict(shape=Shape(measurers=2), journal=Journal(sys.argv[2], int))
        trials = await tune(devices, range({TRIALS}), build, measure, **options)
    assert [trial.value for trial in trials] == [number**2 for number in range({TRIALS})]

trio.run(main)
"""


def finished(path):
    with Journal(path, int).open("board", range(TRIALS)) as trials:
        return trials


@pytest.mark.slow
def test_a_tuner_killed_at_50_random_moments(daemons, tmp_path):
    tracker = daemons.tracker()
    for _ in range(2):
        daemons.server(tracker, "--heartbeat=0.2")
    path, random, done = tmp_path / "journal", Random(0), {}
    arguments = [sys.executable, "-c", TUNER, str(tracker.address), path]
    for _ in range(50):
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as tuner:
            first = tuner.stdout.readline()
            time.sleep(random.uniform(0, 0.05))
            tuner.kill()
            measured = {int(line) for line in (first, *tuner.stdout)}
        assert not measured & done.keys(), "a finished trial was repeated"
        before, done = done, finished(path)
        assert before.items() <= done.items(), "a finished trial was lost"
    assert 0 < len(done) < TRIALS

    subprocess.run(arguments, check=True, capture_output=True)
    with closing(sqlite3.connect(path)) as database:
        assert [n for (n,) in database.execute("SELECT number FROM trials")] == list(range(TRIALS))


@pytest.fixture
def path(tmp_path):
    journal = Journal(tmp_path / "journal", int)
    with journal.open("board", range(TRIALS)):
        journal.add(Trial(0, "ok", 0, tries=1))
    return tmp_path / "journal"


def assert_refused(path, cause, key="board", candidates=range(TRIALS)):
    before = path.read_bytes()
    with pytest.raises(JournalError, match=cause), Journal(path, int).open(key, candidates):
        pass
    assert path.read_bytes() == before


def test_another_workload(path):
    assert_refused(path, "other candidates", candidates=range(5))
    assert_refused(path, "another device key", key="phone")


def test_in_use_by_another_run(path):
    with Journal(path, int).open("board", range(TRIALS)):
        arguments = [sys.executable, "-c", TUNER, "127.0.0.1:1", path]
        other = subprocess.run(arguments, capture_output=True, text=True, timeout=60)
        assert "is in use by another run" in other.stderr
        assert_refused(path, "in use by another run")
    assert list(finished(path)) == [0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("PRAGMA user_version = 2", "has format 2"),
        ("PRAGMA application_id = 0", "not a tuning journal"),
    ],
)
def test_another_kind_of_database(path, change, cause):
    with closing(sqlite3.connect(path)) as database:
        database.execute(change)
    assert_refused(path, cause)


def test_not_a_database(path):
    path.write_text("my notes, which are long enough to be taken for a header " * 9)
    assert_refused(path, "not a database")


def test_a_value_that_could_not_be_read_back_is_refused_at_once(path):
    journal = Journal(path, int)
    with journal.open("board", range(TRIALS)), pytest.raises(JournalError, match="got `float`"):
        journal.add(Trial(1, "ok", 0.5))
    assert list(finished(path)) == [0]


def test_trials_that_were_set_aside_can_be_tried_again(path):
    journal = Journal(path, int, retry_set_aside=True)
    for trial in Trial(1, "set-aside"), Trial(1, "ok", 1):
        with journal.open("board", range(TRIALS)) as trials:
            assert list(trials) == [0]
            journal.add(trial)
        assert finished(path)[1] == trial


def test_numpy_numbers_are_stored_as_plain_ones(tmp_path):
    journal = Journal(tmp_path / "journal", float)
    with journal.open("board", np.arange(2)):
        journal.add(Trial(0, "ok", np.float64(0.5)))
        journal.add(Trial(1, "ok", np.float32(0.25)))
        with pytest.raises(JournalError, match="cannot store a complex"):
            journal.add(Trial(1, "ok", 1j))
    with journal.open("board", range(2)) as trials:
        assert [trial.value for trial in trials.values()] == [0.5, 0.25]


def test_a_full_disk_that_the_first_release_stored_is_tried_again(path):
    journal = Journal(path, int)
    with journal.open("board", range(TRIALS)):
        journal.add(Trial(1, "build-failed", error="OSError: [Errno 28] No space left on device"))
        journal.add(Trial(2, "build-failed", error="ValueError: no such tile"))
    assert list(finished(path)) == [0, 2]
