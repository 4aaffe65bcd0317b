"""The table of systems, and advice that links to a manual."""

import pytest
from msgspec import structs

from harness.checks.check import Finding
from harness.errors import WrongUse
from harness.report import publish, vet_folder
from harness.report.render import render_markdown, render_page
from harness.results import Result, Run
from harness.results.answers import Answer
from harness.results.expectations import Expectations, update_expectations
from harness.results.result import Catalogue, Promise

DIES = Answer("a job spins", "dies", 0.31, "timeout", True, code="LATE")
LIVES = Answer("a job spins", "lives on", None, "nothing", False)
VIOLATED = Finding("job is dead", "violated", "alive", advice="Kill it.")


def run_of(*cells, finding=VIOLATED):
    results = [
        Result(
            answer.fault,
            target,
            False,
            findings=[finding],
            answer=answer,
            question="Safe?",
            catalogue=Catalogue(1, (Promise("work-stops", "It stops.", 1),)),
        )
        for target, answer in cells
    ]
    return structs.replace(Run.begin(0), results=results, finished=True)


def rows(*runs):
    table = render_markdown(list(runs), None).partition("### What each fault does\n\n")[2]
    return [line.strip("| ").split(" | ") for line in table.partition("\n\n")[0].splitlines()]


def test_systems_go_across_and_like_faults_share_a_row():
    later = structs.replace(DIES, fault="a job stops itself", late_s=1.01)
    early = structs.replace(DIES, fault="its caller <b>leaves", late_s=-1.0)
    run = run_of(
        *(("a", one) for one in (DIES, later, early)),
        *(("b", structs.replace(LIVES, fault=one.fault)) for one in (DIES, later)),
    )

    assert rows(run) == [
        ["fault", "a", "b"],
        ["---"] * 3,
        [
            "a job spins; stops itself",
            "dies 1.1 s late; told timeout (LATE); serves on",
            "**lives on**; **told nothing**; **service stops**",
        ],
        [
            "its caller &#60;b&#62;leaves",
            "dies before its limit; told timeout (LATE); serves on",
            "not tried",
        ],
    ]


def test_a_much_later_death_keeps_its_own_row():
    much_later = structs.replace(DIES, fault="a job stops itself", late_s=5.0)
    table = rows(run_of(("a", DIES), ("a", much_later)))
    assert [row[1].partition(";")[0] for row in table[2:]] == ["dies 0.4 s late", "dies 5 s late"]


def test_it_says_where_a_system_is_inconsistent():
    by_chance = structs.replace(DIES, late_s=None, by_chance=("LOST", "LATE"))

    assert rows(run_of(("a", by_chance)))[2][1] == "dies; told LOST or LATE, by chance; serves on"
    assert (
        "; or, in another run: **lives on**"
        in rows(*(run_of(("a", x)) for x in (DIES, LIVES)))[2][1]
    )


def test_a_documented_violation_links_to_the_manual(tmp_path):
    link = "https://example.org/a_b#c"
    finding = structs.replace(VIOLATED, documented="It does not.", link=link)
    run = run_of(("a", LIVES), finding=finding)

    assert f"The system's manual says so: It does not. <{link}> Kill it." in render_markdown(
        [run], None
    )
    assert f'<a href="{link}"' in render_page([run], None)
    assert "Safe? No. (a)" in publish(run, tmp_path)
    vet_folder(tmp_path)  # Whatever its question, a later run may replace it.


def test_a_link_in_a_results_file_can_only_lead_to_a_page(tmp_path):
    run_of(("a", LIVES), finding=structs.replace(VIOLATED, link="javascript:x()")).save(tmp_path)
    with pytest.raises(WrongUse, match=r"matching regex .* at `results\[0\]\.findings\[0\]\.link`"):
        Run.read(tmp_path / "results.json")


def test_what_is_left_to_chance_may_hold_or_not_and_is_never_written_as_certain(tmp_path):
    text = 'format = 2\n[sometimes.a]\n"a job spins" = ["job is dead"]\n'
    (path := tmp_path / "known.toml").write_text(text)
    findings = VIOLATED, Finding("job is dead", "held", ""), Finding("other", "violated", "")
    results = [run_of(("a", DIES), finding=finding).results[0] for finding in findings]
    update_expectations(path, results[:1])

    assert path.read_text() == text
    assert [Expectations.read(path).apply(one).is_as_expected for one in results] == [
        True,
        True,
        False,
    ]


def test_two_expectations_files_cannot_speak_for_one_target(tmp_path):
    for name, target in ("x", "a"), ("y", "b"), ("z", "a"):
        (tmp_path / name).write_text(f'format = 1\n[violations.{target}]\ns = ["c"]')

    assert Expectations.read_all([tmp_path / "x", tmp_path / "y"]).targets == {"a", "b"}
    with pytest.raises(WrongUse, match="both have a"):
        Expectations.read_all([tmp_path / "x", tmp_path / "z"])
