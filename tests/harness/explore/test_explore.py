import json
import signal
import subprocess
import sys

import psutil
import pytest

from harness.controls import FINISH_WITHOUT_KILL
from harness.errors import WrongUse
from harness.explore.fleets import make_fleet
from harness.explore.plan import FORMAT, Plan, PlannedFault
from harness.faults.device import Freeze, Reboot
from harness.kernels.library import good, hang
from harness.results import Run
from harness.tvm.simulation.target import Simulation
from tests.daemons import command, is_alive, until


def test_fleets_are_seeded_and_varied():
    assert make_fleet(1, 8) == make_fleet(1, 8) != make_fleet(2, 8)
    keys = {profile.key for seed in range(20) for profile in make_fleet(seed, 8)}
    assert any(":" in key for key in keys)
    assert not all(key.isascii() for key in keys)


def test_finish_without_its_kill_is_found_shrunk_and_replayed(tmp_path):
    ran = command("rpcharness", "explore", "--policy", FINISH_WITHOUT_KILL, cwd=tmp_path)
    (path,) = (tmp_path / "reports").glob("replay-*.json")
    plan, (found,) = (
        Plan.read(path, Simulation.faults),
        Run.read(tmp_path / "reports/results.json").results,
    )

    assert ran.returncode == 1
    assert (len(plan.fleet), plan.workload, plan.strikes) == (1, [hang], [])
    assert "2. Tune: sleeps and counts." in ran.stdout
    assert "job is dead" in [finding.check for finding in found.violations]

    for target in "sim", "rpcstack":
        ran = command(
            "rpcharness", "replay", path, "--target", target, "--report", target, cwd=tmp_path
        )
        (replayed,) = Run.read(tmp_path / target / "results.json").results
        assert ran.returncode == 1
        assert "job is dead: violated" in ran.stdout
        assert (replayed.timeline == found.timeline) == (target == "sim")


def test_one_job_and_two_find_the_same_failure(tmp_path):
    """A policy of the user's, with constants that Hypothesis would draw on once it is loaded."""
    (tmp_path / "mine.py").write_text(
        "from harness.controls import FinishWithoutKill\n"
        f"NUMBERS = {list(range(101, 999, 7))}\n"
        "class Mine(FinishWithoutKill): pass\n"
    )

    def found(jobs):
        flags = "--policy=kill-worker", "--policy=mine:Mine", "--seed=3", f"--jobs={jobs}"
        ran = command("rpcharness", "explore", *flags, f"--report={jobs}", cwd=tmp_path)
        assert ran.returncode == 1, ran.stderr
        (replay,) = (tmp_path / str(jobs)).glob("replay-*.json")
        return ran.stdout.partition("To run it again")[0], replay.read_text()

    said, _ = one = found(1)
    assert one == found(2)
    assert "Explored 1 schedules" not in said


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_job_outlives_an_exploration(tmp_path, number):
    arguments = [sys.executable, "-m", "harness", "explore", "--jobs=2", "--schedules=100000"]
    with subprocess.Popen(arguments, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        top = psutil.Process(process.pid)
        until(lambda: sum(one.cpu_times().user > 1.5 for one in top.children()) == 2)
        jobs = top.children()
        for one in [top, *jobs] if number == signal.SIGINT else [top]:
            one.send_signal(number)
        until(lambda: not any(map(is_alive, jobs)))
        assert "Traceback" not in process.stderr.read()


def test_wrong_use_in_a_job_gets_one_line(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from harness.api import Fault\n"
        "class Careless(Fault, frozen=True):\n"
        "    async def strike(self, scene):\n"
        "        scene.hold()\n"
    )
    ran = command("rpcharness", "explore", "--fault=mine:Careless", "--jobs=2", cwd=tmp_path)
    assert ran.returncode == 2
    assert "mine.py:4: coroutine" in ran.stderr.splitlines()[-1]


@pytest.fixture
def path(tmp_path):
    strikes = [
        PlannedFault(0, "at the deadline", 0, Freeze(), 5),
        PlannedFault(1, "at once", 1, Reboot(), 3),
    ]
    Plan(FORMAT, 1, "finish", make_fleet(0, 2), [good, hang], strikes).write(tmp_path / "plan.json")
    return tmp_path / "plan.json"


def test_a_schedule_on_real_processes(path, tmp_path):
    ran = command("rpcharness", "replay", path, "--target=rpcstack", cwd=tmp_path)
    (result,) = Run.read(tmp_path / "reports/results.json").results
    assert ran.returncode == 0, ran.stdout
    assert "reboot" in [span.label for span in result.timeline.spans]


DAMAGE = {
    "truncated": lambda text: text[:-40],
    "has format 2": lambda text: text.replace('"format": 1', '"format": 2'),
    "under the key format": lambda text: "[]",
    "Invalid value 'Meteor'": lambda text: text.replace("Freeze", "Meteor"),
    "strikes.0..for_s": lambda text: text.replace('"for_s": 5', '"for_s": -5'),
    "beyond the fleet": lambda text: json.dumps(json.loads(text) | {"fleet": [{}]}),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_file_names_the_cause(path, cause):
    path.write_text(DAMAGE[cause](path.read_text()))
    with pytest.raises(WrongUse, match=f"replay file .*plan.json: .*{cause}"):
        Plan.read(path, Simulation.faults)
