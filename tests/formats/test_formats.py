"""Files of each format version must open in every later release. Never regenerate the samples."""

import shutil
from pathlib import Path

import pytest
import trio

from harness.explore.plan import Plan
from harness.lookup import find_target
from harness.report import write_reports
from harness.report.changes import find_changes
from harness.report.verdicts import judge_targets
from harness.results import Run
from harness.results.expectations import Expectations, update_expectations
from harness.tvm.night import read_night
from harness.tvm.night.account import QueueAccount
from harness.tvm.simulation.target import Simulation
from rpcstack.gateway.devices import read_devices
from rpcstack.host.linux.boards.reboot_file import RebootFile
from rpcstack.tuner import Journal, Trial

ONE = Path(__file__).with_name("1")
POOL, TWO = ONE / "process-pool", ONE.with_name("2")


def test_results_and_expectations(tmp_path):
    run = Run.read(ONE / "results.json")
    (result,) = run.results
    assert "sim: 1 violated" in write_reports([run], tmp_path)
    assert not result.is_as_expected
    assert Expectations.read(ONE / "expected.toml").apply(result).is_as_expected


def test_a_baseline_from_before_the_scenarios_were_renamed(tmp_path):
    old, new = Run.read(POOL / "results.json"), Run.read(TWO / "results.json")

    def judged(run):
        return {
            one.scenario: ([(own.id, own.guarantees) for own in one.violations], one.answer)
            for one in run.results
            if one.skipped is None
        }

    assert (len(old.results), len(judged(old))) == (10, 4)
    assert judged(old) == judged(new)
    assert find_changes([new], [old]) == ([], [], [])
    assert "work-stops            broken (in 1 scenario)" in write_reports([old], tmp_path)


def test_part_of_an_old_run_adds_no_scenarios_to_todays_catalogue():
    old, new = Run.read(POOL / "results.json"), Run.read(TWO / "results.json")
    (alone,), (merged,) = judge_targets([new]), judge_targets([old, new])

    assert merged.extent == alone.extent
    assert [one.promise for one in merged.scores.values()] == [
        one.promise for one in alone.scores.values()
    ]


@pytest.mark.parametrize("folder", [POOL, TWO], ids=["format 1", "format 2"])
def test_expectations_accept_todays_results(folder):
    known = Expectations.read(folder / "known.toml")
    assert all(known.apply(one).is_as_expected for one in Run.read(TWO / "results.json").results)


def test_writing_old_expectations_again_renames_even_the_scenarios_that_did_not_run(tmp_path):
    text = (POOL / "known.toml").read_text().replace('dead"]', "dead\"]  # It's known.")
    (path := tmp_path / "known.toml").write_text(text)
    results = Run.read(TWO / "results.json").results
    update_expectations(path, [one for one in results if "sleeps" not in one.scenario])

    assert Expectations.read(path) == Expectations.read(TWO / "known.toml")
    assert '::test_a_job[sleeps and counts]" = ["job is dead"]  # It\'s known.' in path.read_text()


def test_a_replay_file():
    plan = Plan.read(ONE / "replay.json", Simulation.faults)
    assert (plan.policy, len(plan.workload), len(plan.strikes)) == ("finish", 17, 24)


def test_a_target_file():
    description = find_target(str(ONE / "target.toml")).description
    assert (description.limits.slack_s, len(description.policies)) == (0.75, 3)


def test_a_journal(tmp_path):
    with Journal(shutil.copy(ONE / "journal", tmp_path), float).open("board", "ab") as trials:
        assert trials == {
            0: Trial(0, "ok", 1.5, tries=1),
            1: Trial(1, "timeout", None, "too slow", 2),
        }


def test_a_device_file():
    found = [(one.name, one.key, one.reboot) for one in read_devices(ONE / "devices.toml")]
    assert found == [("pi-1", "rasp4b", ("sudo", "reboot")), ("phone-1", "android", ())]


def test_a_gateways_count_of_reboots(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    (tmp_path / "rpcstack").mkdir()
    shutil.copy(ONE / "reboots.json", tmp_path / "rpcstack")

    async def read():
        return RebootFile("reboots").read()

    first, second = trio.run(read)
    assert (first.has_helped, second.has_helped) == (False, True)
    assert second.at - first.at == pytest.approx(600, abs=1)


def test_a_trackers_record():
    night = read_night(ONE / "record.jsonl")
    assert [(one.name, one.sessions, one.failures) for one in night.devices] == [
        ("pi-1", 2, {"disconnect": 1, "timeout": 1, "restart": 1, "reboot": 1})
    ]
    assert night.queues == [QueueAccount("rasp4b", 2, 0.5, 3.0, 1, 1)]
    assert night.gaps == ["The tracker could not write 2 entries."]
