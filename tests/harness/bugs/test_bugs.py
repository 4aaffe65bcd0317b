"""Each kind of timeout bug is caught under its own guarantee, with advice for its own cause."""

import shutil
from pathlib import Path

import pytest

from tests.daemons import command, need_namespaces
from tests.harness.bugs.runners import BOX
from tests.harness.runs import FARM_WORDS, run, troubles

pytestmark = pytest.mark.slow

BRIEF = "[limits]\nsession_s = 1.5\ngrace_s = 1.5\nrecover_s = 3\nlong_run_s = 7"
FROM_START = 'limit_counts_from = "start"'
HANG, ERROR, CRASH = "sleeps", "raises", "test_a_job[ and segfaults"
# The runner, the scenario that shows its bug, the guarantee that this breaks with any that may
# follow from it, and a few words of the advice.
BUGS = [
    ("LeavesChildren", "child then hangs", "children-stop", "process group"),
    ("LosesAWorkerAtATimeout", "more_hung", "service-recovers good-work-unharmed", "every path"),
    (
        "LosesAWorkerAtAnError",
        "failures errors",
        "service-recovers good-work-unharmed",
        "every path",
    ),
    ("LosesAWorkerAtACrash", "failures crashes", "crash-contained", "every path"),
    ("LeaksAThread", ERROR, "service-recovers", "every path"),
    ("LeaksADescriptor", CRASH, "crash-contained", "every path"),
    ("LeaksAFile", HANG, "service-recovers", "every path"),
    ("LeaksAZombie", "ignores", "service-recovers", "every path"),
    ("LimitsEachRead", "printing", "caller-answered work-stops", "one deadline"),
    (
        "StartsExpiredJobs",
        "more_hung",
        "work-stops service-recovers good-work-unharmed",
        "off the queue",
    ),
    ("CountsFromStart", "more_hung", "caller-answered work-stops", FROM_START),
    ("OnlyRaises", "swallows", "stubborn-work-stops", "SIGKILL after"),
    ("BelievesTheStatus", "quietly", "reason-given", "passed its limit"),
    ("WaitsBeforeReading", "megabyte", "good-work-unharmed reason-given", "while you wait"),
    ("LeavesATimerArmed", "straight error", "good-work-unharmed reason-given", "Cancel the timer"),
    ("CutsToWholeSeconds", "half_a_second", "caller-answered work-stops", "round it up"),
    ("DeliversAgain", "long_watch", "work-stops", "delivers it again"),
    ("DeliversAgainAtOnce", HANG, "work-stops", "delivers it again"),
    ("ForgetsToDequeue", "in_the_queue", "work-stops", "off the queue"),
    ("ServerLeaksAtALeaver", "all_workers", "service-recovers", "every path"),
    ("TrustsItsServer", "server_is_frozen", "caller-answered", "deadline of its own"),
    ("LimitsEachReceive", "drips all]", "caller-answered", "one deadline"),
    ("LimitsOnlyTheHeader", "drips end]", "caller-answered", "one deadline"),
    ("ConnectsForEver", "connecting", "caller-answered", "deadline of its own"),
    ("Retries", "reply_is_lost", "good-work-unharmed", "safe to repeat"),
    (
        "ReusesAConnectionThatIsOwedAReply",
        "silence_during",
        "good-work-unharmed reason-given",
        "still owed",
    ),
    ("KeepsASocketAtATimeout", HANG, "service-recovers", "every path"),
]


def write(folder, runner, rest="", limits=BRIEF):
    need_namespaces(*BOX, "true")
    shutil.copy(Path(__file__).with_name("runners.py"), folder)
    (folder / "t.toml").write_text(f'format = 1\ndriver = "runners:{runner}"\n{rest}\n{limits}')
    return "t.toml"


def broken(result):
    return {name for one in result.violations for name in one.guarantees}


@pytest.mark.parametrize(
    ("runner", "scenario", "breaks", "advice"), BUGS, ids=[one[0] for one in BUGS]
)
def test_a_bug(tmp_path, runner, scenario, breaks, advice):
    ran, results = run(tmp_path, write(tmp_path, runner), scenario)
    (result,) = results.values()

    assert (ran.returncode, breaks.split()[0] in broken(result)) == (1, True), ran.stdout
    assert broken(result) <= set(breaks.split()), ran.stdout
    assert any(advice in one.advice for one in result.violations), ran.stdout


def test_a_sound_client_and_server_keep_every_guarantee(tmp_path):
    every = 'require = ["caller-answered", "abandoned-work-stops"]'  # Which takes every scenario.
    ran, results = run(tmp_path, write(tmp_path, "Client", every, limits=""), "", "--jobs=8")

    assert troubles(results) == {}, ran.stdout
    assert ran.stdout.count(" kept") == 10
    assert "Jobs that timed out were watched for up to" in ran.stdout


def test_a_wait_for_a_worker_is_judged_as_the_target_says(tmp_path):
    _, sound = run(
        tmp_path,
        write(tmp_path, "CountsFromStart", FROM_START),
        "more_hung or more_good",
        "--jobs=2",
    )
    _, unsound = run(tmp_path, write(tmp_path, "Runner", FROM_START), "more_good")

    assert (len(sound), troubles(sound)) == (2, {})
    assert "good-work-unharmed" in broken(*unsound.values())


def test_a_full_system_may_refuse_while_its_jobs_are_within_their_grace(tmp_path):
    _, results = run(tmp_path, write(tmp_path, "RefusesWhenFull"), "more_hung")
    assert [one.outcome for one in results.values()] == ["held"]


def test_work_that_goes_on_for_a_caller_that_has_left(tmp_path):
    target = write(tmp_path, "ServerIgnoresALeaver")
    _, results = run(tmp_path, target, "", "--require=abandoned-work-stops")
    assert broken(*results.values()) == {"abandoned-work-stops"}


def test_a_system_of_whole_seconds_gets_no_fraction_and_any_other_does(tmp_path):
    limits = "[limits]\nsession_s = 0.7"
    target = write(tmp_path, "CutsToWholeSeconds", 'traits = ["whole-number-timeouts"]', limits)
    _, whole = run(tmp_path, target, "sleeps or half_a_second")
    _, cut = run(tmp_path, write(tmp_path, "CutsToWholeSeconds", "", limits), HANG)

    assert [one.outcome for one in whole.values()] == ["held"]
    assert "caller-answered" in broken(*cut.values())


def test_time_to_recover_is_the_systems_and_not_the_graces(tmp_path):
    _, results = run(tmp_path, write(tmp_path, "Runner", limits="[limits]\ngrace_s = 6"), HANG)
    (result,) = results.values()
    (recover_s,) = result.measures.recover_s

    assert recover_s == pytest.approx(result.measures.down_s, abs=0.01)
    assert recover_s < 2  # The next call's own limit, which it kept.


@pytest.mark.long
def test_explore_finds_a_bug_on_real_processes_and_its_replay_finds_the_target(tmp_path):
    target = write(tmp_path, "LeaksAFile")
    flags = f"--target={target}", "--require=service-recovers", "--seed=1", "--jobs=2"
    ran = command("rpcharness", "explore", *flags, cwd=tmp_path)
    (path,) = (tmp_path / "reports").glob("replay-*.json")
    again = command("rpcharness", "replay", path, cwd=path.parent)

    assert (ran.returncode, again.returncode) == (1, 1), ran.stdout + ran.stderr
    assert "The smallest failure found:\n1. Send these jobs" in ran.stdout
    assert "nothing leaks: violated" in again.stdout
    assert not FARM_WORDS.search(ran.stdout.replace(str(tmp_path), ""))


@pytest.mark.long
def test_explore_says_when_a_failure_does_not_repeat(tmp_path):
    flags = f"--target={write(tmp_path, 'LeaksAFileOnce')}", "--require=service-recovers"
    ran = command("rpcharness", "explore", *flags, "--seed=1", cwd=tmp_path)

    assert ran.returncode == 1, ran.stdout + ran.stderr
    assert "This schedule failed in one run of two" in ran.stdout
    assert "nothing leaks: violated" in ran.stdout
