"""The MetaSchedule runner, given batches by hand, on real TVM servers."""

import gc
import logging
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest
import tvm
from tvm import te
from tvm.s_tir.meta_schedule import runner as stock
from tvm.s_tir.meta_schedule.arg_info import TensorInfo

from rpcstack.client import NoDevice, OldServer, Patience
from rpcstack.tuner.metaschedule import RPCRunner
from tests.daemons import Daemons, until

pytestmark = pytest.mark.tvm


@pytest.fixture(scope="module")
def tracker(tmp_path_factory):
    with Daemons(tmp_path_factory.mktemp("farm")) as daemons:
        tracker = daemons.tracker()
        for key in "pair", "pair", "one":
            daemons.server(tracker, runtime="tvm", key=key)
        yield tracker


@pytest.fixture
def batch(tmp_path):
    a = te.placeholder((64,), name="a")
    b = te.compute(a.shape, lambda i: a[i] + 1, name="b")
    tvm.compile(te.create_prim_func([a, b]), target="llvm").mod.export_library(tmp_path / "k.so")

    def make(*names):
        arguments = [TensorInfo("float32", (64,))] * 2
        paths = [shutil.copy(tmp_path / "k.so", tmp_path / f"{name}.so") for name in names]
        return [stock.RunnerInput(str(path), "cpu", arguments) for path in paths]

    return make


def start(tracker, key, folder, before=lambda name: None, limit_s=60, **options):
    """Each run of a candidate calls `before`, and leaves a line in the file that is returned."""
    diary = folder / "diary"
    diary.touch()

    def upload(session, local_path, name):
        with diary.open("a") as file:
            file.write(f"{Path(name).stem} {time.monotonic()}\n")
        before(Path(name).stem)
        session.upload(local_path, name)
        return session.load_module(name)

    config = stock.RPCConfig(*tracker.address, key, session_timeout_sec=limit_s)
    # A constant time, so that a busy machine cannot bring repeats about.
    options = {"f_upload_module": upload, "f_run_evaluator": lambda *_: [0.5]} | options
    return RPCRunner(config, **options), diary


def names(diary):
    return [line.split()[0] for line in diary.read_text().splitlines()]


def errors(futures):
    return [future.result().error_msg for future in futures]


def test_a_batch_of_64_costs_few_references(tracker, batch, tmp_path, caplog):
    caplog.set_level(logging.INFO, "rpcstack")
    runner, _ = start(tracker, "pair", tmp_path, max_workers=2)
    before = Counter()
    for _ in range(3):
        inputs = batch(*range(64))
        assert errors(runner.run(inputs)) == [None] * 64
        for one in inputs:  # As MetaSchedule does. One of them is the reference.
            os.remove(one.artifact_path)
        tallies = caplog.records[-1].event.devices
        references = Counter({tally.device: tally.references for tally in tallies})
        assert len(references - before) == 2
        assert (references - before).total() <= (2 if before else 6)
        assert not any(tally.failures for tally in tallies)
        before = references


# TVM's timer reads this clock of C++'s.
SLOW_CLOCK = """
#include <time.h>
long _ZNSt6chrono3_V212system_clock3nowEv(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (now.tv_sec * 1000000000L + now.tv_nsec) / 10;
}
"""


def test_a_server_whose_timer_runs_at_a_tenth_sets_no_record(daemons, batch, tmp_path, caplog):
    compiler = "cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "clock.so"
    subprocess.run(compiler, input=SLOW_CLOCK, text=True, check=True)
    tracker = daemons.tracker()
    false = daemons.server(tracker, runtime="tvm", env={"LD_PRELOAD": str(tmp_path / "clock.so")})
    for _ in range(2):
        daemons.server(tracker, runtime="tvm")
    evaluator = stock.EvaluatorConfig(number=200, repeat=5, min_repeat_ms=0)
    real = {"evaluator_config": evaluator, "f_run_evaluator": None}
    runner, _ = start(tracker, "board", tmp_path, max_workers=3, **real)

    assert errors(runner.run(batch(*range(16)))) == [None] * 16
    assert f"resting {false.address}, which takes 0." in caplog.text
    assert f"{false.address}: 0 trials" in caplog.text


def test_batches_overlap(tracker, batch, tmp_path):
    def meet(name):
        (tmp_path / f"{name} began").touch()
        while not (tmp_path / "first began").exists() or not (tmp_path / "second began").exists():
            time.sleep(0.01)

    runner, _ = start(tracker, "pair", tmp_path, meet, max_workers=2)
    futures = [*runner.run(batch("first")), *runner.run(batch("second"))]
    until(lambda: all(future.done() for future in futures))
    assert errors(futures) == [None, None]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "hangs"])
def test_a_local_process_is_replaced(tracker, batch, tmp_path, caplog, number):
    def once(name):
        if name == "victim" and not (tmp_path / "hit").exists():
            (tmp_path / "hit").write_text(str(os.getpid()))
            os.kill(os.getpid(), number)

    runner, _ = start(tracker, "one", tmp_path, once, limit_s=5, patience=Patience(grace_s=3))

    assert errors(runner.run(batch("first", "victim", "last"))) == [None] * 3
    assert "the local measuring process" in caplog.text
    until(lambda: not Path("/proc", (tmp_path / "hit").read_text()).exists())


def test_a_misspelt_hook_fails_as_the_runner_is_made(tracker, tmp_path):
    with pytest.raises(ValueError, match="no_such_hook"):
        start(tracker, "one", tmp_path, f_cleanup="no_such_hook")


def test_without_hooks_only_a_batch_waits_for_a_local_process(
    tracker, batch, tmp_path, monkeypatch
):
    inputs = batch("a")
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    runner, _ = start(tracker, "one", tmp_path, f_upload_module=None, f_run_evaluator=None)

    with pytest.raises(RuntimeError, match="the local measuring process died"):
        runner.run(inputs)


def test_a_bad_candidate_names_its_device(tracker, batch, tmp_path):
    runner, _diary = start(tracker, "pair", tmp_path, f_upload_module=None, f_run_evaluator=None)
    inputs = batch("good", "bad")
    Path(inputs[1].artifact_path).write_text("not a library")
    good, bad = errors(runner.run(inputs))

    assert good is None
    assert bad.startswith("RPCRunner: error on 127.0.0.1:")


def test_futures_outlive_their_runner(tracker, batch, tmp_path):
    futures = start(tracker, "one", tmp_path)[0].run(batch("a", "b"))
    gc.collect()
    until(lambda: all(future.done() for future in futures))
    assert errors(futures) == [None, None]


def test_give_up_s_reaches_the_script_as_no_device(tracker, batch, tmp_path):
    runner, _ = start(tracker, "absent", tmp_path, give_up_s=0.2)
    for _ in range(2):
        with pytest.raises(NoDevice, match="no absent device"):
            errors(runner.run(batch("a", "b")))


def test_the_device_cools_down_and_the_stock_attributes_exist(tracker, batch, tmp_path):
    config = stock.EvaluatorConfig(number=7)
    runner, diary = start(tracker, "one", tmp_path, cooldown_sec=0.7, evaluator_config=config)
    errors(runner.run(batch("a", "b", "c")))
    starts = [float(line.split()[1]) for line in diary.read_text().splitlines()]

    assert names(diary) == ["a", "a", "a", "b", "c", "a"]  # With its references.
    assert all(later - earlier >= 0.7 for earlier, later in pairwise(starts))
    assert (runner.evaluator_config.number, runner.alloc_repeat) == (7, 1)


def test_old_servers_are_passed_over_and_alone_they_stop_the_run(daemons, tracker, batch, tmp_path):
    daemons.server(tracker, key="old", old=True)
    runner, _ = start(tracker, "old", tmp_path)
    with pytest.raises(OldServer, match=r"is TVM 0\.20 or older"):
        errors(runner.run(batch("a")))

    daemons.server(tracker, key="old", runtime="tvm")
    assert errors(runner.run(batch("b", "c"))) == [None, None]
