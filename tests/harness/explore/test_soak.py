import signal
import subprocess
import sys

import psutil
import pytest

from harness.explore.soak import descriptors_stay_level
from harness.history import History
from harness.history.events import ProcessSampled, Usage
from harness.results import Run
from harness.tvm.simulation.target import Simulation
from tests.daemons import command, until


@pytest.mark.parametrize("hours", ["0.001", "1e-9", "1e-320"])
def test_a_soak_that_no_fault_struck_shows_nothing(tmp_path, hours):
    ran = command("rpcharness", "soak", "--hours", hours, "--devices=1", cwd=tmp_path)
    assert ran.returncode == 1
    assert "no fault struck" in ran.stdout


def test_ctrl_c_ends_a_real_soak_with_its_report_and_history(tmp_path):
    flags = ["--hours=5", "--devices=1", "--target=rpcstack", "--history=history"]
    with subprocess.Popen([sys.executable, "-m", "harness", "soak", *flags], cwd=tmp_path) as soak:
        try:
            until(lambda: len(psutil.Process(soak.pid).children(recursive=True)) >= 8)
        finally:
            soak.send_signal(signal.SIGINT)

    run = Run.read(tmp_path / "reports/results.json")
    assert (soak.returncode, run.finished, run.results[0].violations) == (130, False, [])
    assert "TrialRecorded" in (tmp_path / "history").read_text()


@pytest.mark.parametrize(
    ("count", "verdict"),
    [(lambda t: 9 + t // 20 + t % 3, "violated"), (lambda t: 9 + 5 * (t > 30) + t % 3, "held")],
    ids=["grows", "opened once"],
)
def test_descriptors_that_only_faults_leak(count, verdict):
    samples = [ProcessSampled(t, "board", 7, Usage(descriptors=count(t))) for t in range(100)]
    assert descriptors_stay_level(History(Simulation().description, samples)).verdict == verdict
