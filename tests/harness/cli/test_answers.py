"""What a run may claim, its exit status, and the files that it may replace."""

import json
import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from harness.checks.check import Finding
from harness.report import publish
from harness.results import Result, Run
from harness.results.expectations import Expectations, update_expectations
from tests.daemons import command, until
from tests.harness.runs import only_line


@pytest.fixture
def run(tmp_path):
    def run(keywords, *flags):
        arguments = "run", "--target=sim", "--jobs=1", "-k", keywords, *flags
        return command("rpcharness", *arguments, cwd=tmp_path)

    return run


@pytest.mark.parametrize(
    ("keywords", "answer", "words"),
    [
        ("", "Yes, for what is required, in simulation", "All 11 scenarios ran"),
        ("not (hangs and exit)", "Not shown", "of 11 scenarios ran"),
    ],
    ids=["all", "some"],
)
def test_a_yes_needs_every_scenario(run, tmp_path, keywords, answer, words):
    ran = run(keywords, "--require=daemons-stop")
    summary = (tmp_path / "reports/summary.md").read_text()
    merged = command("rpcharness", "report", "reports", "--report=merged", cwd=tmp_path)

    assert (ran.returncode, merged.returncode) == (0, 0), ran.stdout
    for text in ran.stdout, summary, (tmp_path / "reports/index.html").read_text():
        assert answer in text
        assert words in text
    assert ("Yes" in summary) == ("Yes" in answer)


def test_names_can_be_pasted_as_they_are_printed(run, tmp_path):
    listed = run("test_a_job (daemonizes, then hangs) not sleeps", "--list").stdout.splitlines()
    (name,) = (line for line in listed if "::" in line)

    assert name == "any_system/test_single_jobs.py::test_a_job[sim-daemonizes, then hangs]"
    for pasted in name, name.partition("::")[2], name.partition("/")[2].replace("sim-", ""):
        assert "sim: 1 held" in run("", pasted).stdout


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["mine.toml"], "write --target mine.toml"),
        (["process-pool"], "write --target process-pool"),
        (["--target=mine"], "for the file, write mine.toml"),
    ],
)
def test_a_target_that_is_named_wrongly(tmp_path, arguments, advice):
    (tmp_path / "mine.toml").touch()
    assert advice in only_line(command("rpcharness", "run", *arguments, cwd=tmp_path))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("reports/index.html", ["run"]),
        ("reports/summary.md", ["soak"]),
        ("reports/results.json", ["explore"]),
        ("mine", ["run", "--junitxml=mine"]),
        ("mine", ["run", "--write-expected=mine"]),
        ("mine", ["soak", "--history=mine"]),
    ],
)
def test_a_foreign_file_is_refused_before_the_run(tmp_path, name, arguments):
    (tmp_path / "reports").mkdir()
    (tmp_path / name).write_text("<!doctype html><title>Mine</title>")
    ran = command("rpcharness", *arguments, cwd=tmp_path)

    assert name in only_line(ran)
    assert (tmp_path / name).read_text() == "<!doctype html><title>Mine</title>"


def test_another_tools_junit_file_behind_a_tilde(tmp_path):
    theirs = '<?xml version="1.0"?><testsuites name="jest"><testsuite name="app"/></testsuites>'
    (tmp_path / "junit.xml").write_text(theirs)
    env = os.environ | {"HOME": str(tmp_path)}
    ran = command("rpcharness", "run", "--junitxml=~/junit.xml", cwd=tmp_path, env=env)

    assert "would be replaced" in only_line(ran)
    assert (tmp_path / "junit.xml").read_text() == theirs


def test_files_of_earlier_runs_and_releases_are_replaced(run, tmp_path, pytestconfig):
    shutil.copytree(pytestconfig.rootpath / "tests/formats/1/report", tmp_path / "reports")
    shutil.copy(pytestconfig.rootpath / "tests/formats/1/results.json", tmp_path / "reports")
    statuses = [
        run("test_kernel[ and segfaults", "--junitxml=new/junit.xml").returncode for _ in range(2)
    ]

    assert statuses == [0, 0]
    assert len(ElementTree.parse(tmp_path / "new/junit.xml").findall(".//testcase")) == 3


def test_only_a_regression_fails_when_asked(run, tmp_path):
    run("test_kernel[ and segfaults", "--report=sound")
    results = json.loads((tmp_path / "sound/results.json").read_text())
    results["results"][0]["findings"][1]["verdict"] = "violated"
    (tmp_path / "broken.json").write_text(json.dumps(results))

    def status(*arguments):
        return command("rpcharness", "report", *arguments, cwd=tmp_path).returncode

    assert status("broken.json", "--baseline=broken.json") == 1
    assert status("broken.json", "--baseline=broken.json", "--fail-on-regression") == 0
    assert status("broken.json", "--baseline=sound", "--fail-on-regression") == 1
    assert status("broken.json", "--fail-on-regression") == 2

    results["results"] = [one | {"skipped": "no wings"} for one in results["results"]]
    (tmp_path / "skipped.json").write_text(json.dumps(results))
    assert status("skipped.json", "--baseline=skipped.json", "--fail-on-regression") == 1


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "--target=rpcstack", "--jobs=1"],
        ["explore", "--jobs=1", "--schedules=100000"],
        ["soak", "--hours=1000"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_a_killed_run_passes_no_gate_nor_does_the_one_before_it(tmp_path, arguments):
    sound = Run.begin(seed=0)
    sound.results, sound.finished = [result("a")], True
    for name in "before", "reports":
        publish(sound, tmp_path / name)
    gate = "rpcharness", "report", "reports", "--baseline=before", "--fail-on-regression"
    assert command(*gate, cwd=tmp_path).returncode == 0

    with subprocess.Popen([sys.executable, "-m", "harness", *arguments], cwd=tmp_path) as process:
        try:
            until(lambda: not (tmp_path / "reports/index.html").exists())
        finally:
            process.kill()
    ran = command(*gate, cwd=tmp_path)

    assert (ran.returncode, "did not finish" in ran.stdout) == (1, True)
    assert "Nothing regressed" not in ran.stdout


@pytest.mark.parametrize(
    "arguments",
    [["run", "--list"], ["run", "absent"], ["explore", "--fault=a:B"], ["soak", "--policy=a:B"]],
    ids=" ".join,
)
def test_a_run_that_never_begins_loses_no_report(tmp_path, arguments):
    publish(Run.begin(seed=77), tmp_path / "reports")
    command("rpcharness", *arguments, cwd=tmp_path)
    assert Run.read(tmp_path / "reports/results.json").seed == 77
    assert (tmp_path / "reports/index.html").exists()


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_misspelt_scenario_beside_a_sound_one_is_refused(tmp_path, jobs):
    names = "test_a_good_job[sim]", "test_a_god_kernel[sim]"
    ran = command("rpcharness", "run", "--target=sim", f"--jobs={jobs}", *names, cwd=tmp_path)
    assert "no scenario matches 'test_a_god_kernel[sim]'" in only_line(ran)


COMMENTED = """# Ours, for the lab.
format = 2  # Do not touch.

[violations.t]
# Reported upstream.
"a.py::stays[#1]" = ["job is dead"]  # See the tracker.
fixed = [
  "job is dead",  # A patch is under way.
]
changes = ["job is dead"]  # Since the spring.
skipped = ["nothing leaks"]
"""


def result(scenario, *violated, target="t", **fields):
    findings = [Finding(check, "violated", "") for check in violated]
    return Result(scenario, target, False, findings=[*findings, Finding("x", "held", "")], **fields)


@pytest.mark.parametrize("saved_as", [{}, {"encoding": "utf-8-sig", "newline": "\r\n"}])
def test_writing_expectations_keeps_every_comment(tmp_path, saved_as):
    (path := tmp_path / "known.toml").write_text(COMMENTED, **saved_as)
    results = [
        result("a.py::stays[#1]", "job is dead"),
        result("fixed"),
        result("changes", "deadline kept"),
        result("skipped", skipped="it has no wings"),
        result("new é", "job is dead", target="another.target"),
    ]
    update_expectations(path, results)
    once = path.read_text()
    update_expectations(path, results)

    assert path.read_text() == once
    assert once.startswith(COMMENTED.partition("fixed")[0])
    assert ("# A patch is under way." in once, "# Since the spring." in once) == (True, True)
    assert Expectations.read(path).violations == {
        "t": {
            "a.py::stays[#1]": ["job is dead"],
            "changes": ["deadline kept"],
            "skipped": ["nothing leaks"],
        },
        "another.target": {"new é": ["job is dead"]},
    }


@pytest.mark.parametrize(
    "text", ["violations = {}", 'violations.t.old = ["x"]', 'violations = {t = {old = ["x"]}}']
)
def test_expectations_in_any_style_of_table(tmp_path, text):
    (path := tmp_path / "known.toml").write_text(f"format = 1\n{text}")
    update_expectations(path, [result("old"), result("new", "x"), result("b", "y", target="u")])
    assert Expectations.read(path).violations == {"t": {"new": ["x"]}, "u": {"b": ["y"]}}


def test_expectations_that_cannot_be_written_are_refused_before_the_run(run):
    assert "is not a writable folder" in only_line(run("", "--write-expected=/dev/null/known.toml"))
