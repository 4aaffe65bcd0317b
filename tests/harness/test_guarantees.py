"""Which guarantee a violation breaks, when one is kept, and what a requirement decides."""

import pytest
from msgspec import structs

from harness.api import Kernel, Step, Violation, check, controls, kernels
from harness.checks.answers import client_told_why
from harness.checks.check import Evidence, Finding
from harness.errors import WrongUse
from harness.guarantees import USUALLY_REQUIRED
from harness.history import History
from harness.history.description import Description, Limits
from harness.report.changes import find_changes
from harness.report.verdicts import judge_targets
from harness.results import Result, Run
from harness.results.result import Catalogue
from tests.daemons import command
from tests.harness.runs import only_line, run
from tests.simulated import simulate


def broken(judged):
    return {one.check: one.guarantees for one in judged.findings if one.verdict == "violated"}


@pytest.mark.parametrize(
    ("kernel", "guarantee"),
    [
        (kernels.hang, "work-stops"),
        (kernels.ignores_sigterm, "stubborn-work-stops"),
        (kernels.daemon_then_hangs, "daemons-stop"),
    ],
)
def test_a_survivor_breaks_the_guarantee_of_its_kind_and_a_wait_the_callers(kernel, guarantee):
    async def scenario(farm):
        await farm.add_device(on_timeout=controls.NO_WATCHDOG)
        await farm.attempt(kernel)

    found = broken(simulate(scenario)[1])
    is_ordinary = guarantee == "work-stops"

    assert found["job is dead"] == found.get("nothing leaks", [guarantee]) == [guarantee]
    assert found["deadline kept"] == found["client told why"] == ["caller-answered"]
    assert found["tuning continues"] == ["service-recovers" if is_ordinary else guarantee]


def test_a_users_own_check_decides_whatever_is_required():
    async def scenario(farm):
        farm.add_check(check("mine")(lambda history: [Violation(0, "here", "wrong")]))
        await farm.add_device()
        await farm.attempt(kernels.segfault)

    farm, judged = simulate(scenario)
    result = structs.replace(judged.result(farm, "s", "", ""), required=("work-stops",))
    assert not result.is_as_expected


def test_a_users_own_check_keeps_the_guarantee_that_it_names_and_a_misspelt_one_is_refused():
    def judged_by(guarantee):
        async def scenario(farm):
            farm.add_check(check("mine", guarantee=guarantee)(lambda _: [Violation(0, "", "no")]))
            await farm.add_device()
            await farm.attempt(kernels.segfault)

        return broken(simulate(scenario)[1])

    assert judged_by("service-recovers") == {"mine": ["service-recovers"]}
    with pytest.raises(WrongUse, match="there is no guarantee 'service-recover'"):
        judged_by("service-recover")


@pytest.mark.parametrize(
    "change", [{"outcome": "error"}, {"answer": 1}, {"silent": True, "outcome": "lost", "t": 99}]
)
def test_a_good_job_whose_caller_gets_no_result_is_harmed(change):
    async def scenario(farm):
        await farm.add_device()
        await farm.attempt(kernels.good)

    history = simulate(scenario)[1].history
    ended = history.jobs[0].ended
    events = [structs.replace(one, **change) if one is ended else one for one in history.events]
    assert "good-work-unharmed" in client_told_why(History(history.target, events)).guarantees


def test_a_job_that_starts_a_daemon_and_crashes_tries_both():
    assert kernels.daemon_then_exits.guarantees == ("daemons-stop", "crash-contained")
    assert Kernel("mine", (Step("compute"),)).guarantees == ()


WRITTEN_FOR = {"a": "work-stops", "b": "work-stops", "c": "crash-contained"}


def result(name, verdict="held", against="", required=USUALLY_REQUIRED, **fields):
    target = Description("t", Limits(), required=required)
    catalogue = Catalogue.of(target, [[one] for one in WRITTEN_FOR.values()])
    findings = [Finding("y", "held", ""), Finding("x", verdict, "", [Evidence(0, "", "", against)])]
    facts = {"guarantees": (WRITTEN_FOR[name],), "required": required, "catalogue": catalogue}
    return Result(name, "t", False, findings=findings, **facts, **fields)


def run_of(*results):
    return structs.replace(Run.begin(0), results=list(results), finished=True)


def judge(*runs):
    (target,) = judge_targets([run_of(*results) for results in runs])
    return target.answer, {name: one.standing for name, one in target.scores.items()}


@pytest.mark.parametrize(
    ("second", "answer", "standing"),
    [
        ([result("b")], "Yes", "kept"),
        ([], "Not shown", "not shown"),
        ([result("a")], "Not shown", "not shown"),
        ([result("b", "violated", "work-stops")], "No", "broken"),
        ([result("b", "violated", "reason-given")], "No", "kept"),
        ([result("b", "violated", "reason-given", is_stuck=True)], "No", "not shown"),
        ([result("b", "inconclusive")], "Not shown", "not shown"),
        ([result("b", skipped="give it wings")], "Yes, as far as tested", "kept"),
        ([structs.replace(result("b"), catalogue=None)], "Not shown", "not shown"),
    ],
    ids=["all", "half", "twice", "broken", "another", "stuck", "doubt", "skip", "a user's own"],
)
def test_kept_needs_all_of_its_scenarios(second, answer, standing):
    found, standings = judge([result("a"), result("c")], second)
    assert (found, standings["work-stops"]) == (answer, standing)
    assert standings["children-stop"] == "does not apply"


def test_nothing_is_kept_by_skips_alone():
    skipped = [result(name, skipped="no") for name in "ab"]
    assert judge([*skipped, result("c")])[1]["work-stops"] == "not shown"


def test_only_what_is_required_decides():
    only = ("work-stops",)
    other = result("b", "violated", "reason-given", only)
    answer, standings = judge([result("a", required=only), other])

    assert (answer, standings["reason-given"]) == ("Yes, for what is required", "broken")
    assert other.is_as_expected
    assert not find_changes([run_of(other)], [run_of(result("b"))]).regressed
    assert not result("b", "violated", "work-stops", only).is_as_expected
    assert not structs.replace(other, is_stuck=True).is_as_expected
    assert not result("b", "inconclusive", required=only).is_as_expected


def test_a_scenario_that_is_stuck_shows_nothing_of_the_good_jobs_that_it_never_sent():
    stuck = result("b", "violated", "service-recovers", ("good-work-unharmed",), is_stuck=True)
    assert judge([result("a", required=stuck.required), stuck])[0] == "Not shown"


def test_a_known_check_regresses_if_it_breaks_another_guarantee_or_its_scenario_is_stuck():
    def regressed(now, before):
        return [one.text for one in find_changes([run_of(now)], [run_of(before)]).regressed]

    only = ("work-stops",)
    before = result("a", "violated", "reason-given", only)
    assert regressed(before, before) == []
    assert regressed(result("a", "violated", "work-stops", only), before) == [
        "'x' now counts against work-stops"
    ]
    stuck = structs.replace(before, is_stuck=True)
    assert regressed(stuck, before) == ["it is stuck before it shows what is required"]
    assert regressed(stuck, stuck) == regressed(stuck, structs.replace(before, required=None)) == []


OWN = """
import pytest

@pytest.mark.rpc_guarantee("work-stops", "abandoned-work-stops")
async def test_fails(farm):
    assert False

@pytest.mark.rpc_guarantee("abandoned-work-stops")
async def test_not_required(farm):
    assert False

@pytest.mark.rpc_needs(policy="kil-worker")
async def test_misspelt(farm):
    assert False
"""


def test_a_users_own_scenario_never_passes_a_failed_assert_or_vanishes(tmp_path):
    (tmp_path / "test_own.py").write_text(OWN)
    ran = command("pytest", "-rs", "--rpc-target=sim", "--rpc-require=work-stops", cwd=tmp_path)

    assert "1 failed, 2 skipped" in ran.stdout
    assert "abandoned-work-stops is not required of sim" in ran.stdout
    assert "sim has no policy kil-worker" in ran.stdout


def test_a_requirement_that_nothing_tries_is_no_yes():
    assert judge([result("a", required=("children-stop",))])[0] == "Not shown"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("work-stop", "there is no guarantee 'work-stop'; there are: caller-answered"),
        ("abandoned-work-stops", "no scenario tries abandoned-work-stops on process-pool"),
        ("timings-true", "process-pool has no guarantee timings-true to require"),
    ],
)
def test_a_requirement_that_cannot_be_judged_is_refused(tmp_path, name, cause):
    flags = "--target=sim", "--target=process-pool", f"--require={name}", "--jobs=1"
    assert cause in only_line(command("rpcharness", "run", *flags, cwd=tmp_path))


@pytest.mark.slow
def test_a_file_requires_what_its_system_keeps_and_the_flag_overrules_it(tmp_path):
    """It kills a job's process group, and calls each timeout a crash."""
    (tmp_path / "mine.toml").write_text(
        'format = 1\ndriver = "command"\nrequire = ["work-stops"]\n[limits]\nsession_s = 1\n'
        '[job]\ncommand = ["timeout", "-s", "KILL", "{limit}", "{job}"]\ntimeout_statuses = []'
    )
    ran, results = run(tmp_path, "mine.toml", "", "--jobs=4")

    assert (ran.returncode, len(results)) == (0, 11), ran.stdout
    assert "? Yes, for what is required. (mine)" in ran.stdout
    assert "  reason-given          broken (in 10 scenarios, not required)" in ran.stdout
    ran, _ = run(tmp_path, "mine.toml", "then hangs", "--require=daemons-stop")
    assert (ran.returncode, "It breaks daemons-stop." in ran.stdout) == (1, True)
