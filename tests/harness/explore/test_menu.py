"""A fault is declared once, in its class."""

import json
import os
import shutil

import pytest

from harness.api import faults
from harness.errors import WrongUse
from harness.explore.menu import make_menu
from harness.explore.plan import FORMAT, Plan, PlannedFault
from harness.targets.machines import Profile
from harness.tvm.simulation.target import Simulation
from tests.daemons import command

MINE = """
from harness.faults.fault import Fault

class Unplug(Fault):
    disturbs_sessions = True
    plugs_back: bool = PLUGS_BACK

    async def strike(self, scene):
        scene.fired(await scene.device.machine.halt(), "it was unplugged")
        await scene.hold()
        if self.plugs_back:
            await scene.device.machine.boot()
"""


def hits(ran, name):
    (line,) = (line for line in ran.stdout.splitlines() if line.endswith(f"  {name}"))
    return int(line.split()[0])


def test_a_new_file_among_the_faults_is_all_that_it_takes(pytestconfig, tmp_path):
    shutil.copytree(pytestconfig.rootpath / "harness", tmp_path / "harness")
    (tmp_path / "harness/faults/unplug.py").write_text(MINE.replace("PLUGS_BACK", "True"))
    (tmp_path / "look.py").write_text(
        """
from pathlib import Path
from harness.api import Profile
from harness.faults.unplug import Unplug
from harness.explore.menu import make_menu
from harness.explore.plan import Plan, PlannedFault
from harness.tvm.simulation.target import Simulation

assert Unplug() in make_menu(Simulation()).built_in
plan = Plan(1, 0, "exit", [Profile()], [], [PlannedFault(0, "at once", 0, Unplug(), 1)])
plan.write(Path("plan.json"))
assert Plan.read(Path("plan.json"), Simulation.faults) == plan
"""
    )
    ran = command("look", cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert ran.returncode == 0, ran.stderr


def test_every_example_can_be_replayed(tmp_path):
    examples = [one for fault in Simulation.faults for one in fault.examples()]
    assert all(getattr(faults, one.__name__) is one for one in Simulation.faults)
    examples += faults.Crowd("key"), faults.ResetsOnExit(0.5), faults.OutOfMemory()
    planned = [PlannedFault(0, "at once", 0, example, 1) for example in examples]
    (plan := Plan(FORMAT, 0, "exit", [Profile()], [], planned)).write(tmp_path / "plan.json")

    assert Plan.read(tmp_path / "plan.json", Simulation.faults) == plan
    assert "own_faults" not in (tmp_path / "plan.json").read_text()


def test_a_users_fault_is_explored_shrunk_and_replayed(tmp_path):
    (tmp_path / "mine.py").write_text(MINE.replace("PLUGS_BACK", "False"))
    ran = command("rpcharness", "explore", "--fault", "mine:Unplug", cwd=tmp_path)
    (path,) = (tmp_path / "reports").glob("replay-*.json")
    saved = json.loads(path.read_text())

    assert ran.returncode == 1
    assert [one["fault"] for one in saved["strikes"]] == [{"fault": "Unplug", "plugs_back": False}]
    replayed = command("rpcharness", "replay", path, cwd=tmp_path)
    assert (replayed.returncode, "registers again: violated" in replayed.stdout) == (1, True)
    elsewhere = command("rpcharness", "replay", path, cwd=path.parent)
    assert (elsewhere.returncode, "No module named 'mine'" in elsewhere.stderr) == (2, True)


def test_a_sound_fault_of_a_users_is_hit_and_soaked(tmp_path):
    (tmp_path / "mine.py").write_text(MINE.replace("PLUGS_BACK", "True"))
    ran = command("rpcharness", "explore", "--fault=mine:Unplug", "--schedules=15", cwd=tmp_path)
    assert (ran.returncode, hits(ran, "Unplug") > 0) == (0, True), ran.stdout

    flags = ["--fault=mine:Unplug", "--hours=0.2", "--history=history"]
    assert command("rpcharness", "soak", *flags, cwd=tmp_path).returncode == 0
    assert "it was unplugged" in (tmp_path / "history").read_text()


def test_a_users_fault_that_never_fires_is_no_pass(tmp_path):
    silent = MINE.replace("PLUGS_BACK", "True").replace("scene.fired(", "print(")
    (tmp_path / "mine.py").write_text(silent)
    ran = command("rpcharness", "explore", "--fault=mine:Unplug", "--schedules=15", cwd=tmp_path)

    assert (ran.returncode, "Unplug never fired" in ran.stdout) == (1, True), ran.stdout


class Vague(faults.Fault):
    how: str

    async def strike(self, scene):
        pass


class Unsaveable(Vague):
    how: object = print


class Reboot(Vague):
    pass


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Freeze", "as module:Class"),
        ("json:loads", "must subclass Fault"),
        ("harness.api:Fault", "and define strike"),
        (f"{__name__}:Vague", "has nothing to draw"),
        (f"{__name__}:Unsaveable", "cannot be kept in a replay file"),
        (f"{__name__}:Reboot", "already a fault called Reboot"),
    ],
)
def test_a_fault_that_cannot_be_drawn_says_why(name, cause):
    with pytest.raises(WrongUse, match=cause):
        make_menu(Simulation(), [name])
