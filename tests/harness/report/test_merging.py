"""Several runs in one report, a baseline, and figures that are compared."""

import math
import operator
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from harness.checks.check import Finding
from harness.report.changes import find_changes
from harness.report.figures import side_by_side
from harness.report.render import render_page
from harness.report.terminal import tally
from harness.report.verdicts import judge_targets
from harness.results import Result, Run
from harness.results.measures import Measures
from tests.daemons import command


def result(name, verdict="held", target="a", **fields):
    return Result(name, target, False, findings=[Finding("job is dead", verdict, "")], **fields)


def run_of(*results, seed=0):
    return structs.replace(Run.begin(seed), results=list(results), finished=True)


def test_a_scenario_counts_once_as_its_worst_run_and_the_order_of_runs_is_no_matter():
    one = run_of(result("x"), result("y"))
    other = run_of(result("x"), result("y", "violated"), seed=1)

    def links(*runs):
        return set(
            re.findall(r'<a class="chip \w+" href="(#r-\w+)"', render_page(list(runs), None))
        )

    assert tally([one, other]) == "a: 1 held, 1 violated, in 2 runs"
    assert render_page([one, other], None) == render_page([other, one], None)
    assert len(links(one)) == 2
    assert links(one) == links(other, one)


def test_a_baseline_shows_regressions_fixes_and_what_was_dropped():
    broken = [result(name, "violated") for name in ("fixed", "hidden", "known", "gone")]
    before = run_of(result("worse"), *broken, result("x", target="b"))
    hidden = Result("hidden", "a", False, skipped="no")
    after = run_of(
        result("worse", "violated"), result("fixed"), result("known", "violated"), hidden
    )

    assert [list(map(str, found)) for found in find_changes([after], [before])] == [
        ["hidden on a: it is skipped", "worse on a: 'job is dead' is violated"],
        ["fixed on a: 'job is dead' no longer fails"],
        [
            "all 1 scenarios on b: it did not run this time",
            "gone on a: it was violated, and did not run this time",
        ],
    ]


times = st.lists(st.integers(1, 500).map(float), max_size=3)
measures = st.builds(Measures, times, times, st.floats(100, 900), st.floats(0, 100))


@given(st.lists(st.tuples(measures, st.none() | measures), min_size=1, max_size=6))
def test_a_failure_never_improves_a_figure(scenarios):
    """The broken target is the sound one, but for whatever it measured where it failed."""
    results = []
    for number, (sound, broken) in enumerate(scenarios):
        verdict = "violated" if broken else "held"
        results.append(result(str(number), target="sound", measures=sound))
        results.append(result(str(number), verdict, target="broken", measures=broken or sound))
    columns = side_by_side(judge_targets([run_of(*results)])).columns

    def costs(figures):
        """A point that is left out lies among the failures."""
        found = [-float(figures["availability under faults"][:-1])]
        for text in figures["time to kill"], figures["time to recover"]:
            for point in "median", "95th", "worst":
                seconds = re.search(rf"{point} ([\d.]+) s", text)
                found.append(
                    float(seconds[1]) if seconds else 0 if text == "no sample" else math.inf
                )
        return found

    assert all(map(operator.ge, costs(columns["broken"]), costs(columns["sound"])))


def test_the_command_runs_that_one_scenario_again_from_any_folder(tmp_path, pytestconfig):
    (tmp_path / "here").mkdir()
    (tmp_path / "elsewhere").mkdir()
    target = pytestconfig.rootpath / "harness/tvm/targets/rpcstack.toml"
    (tmp_path / "here/my target.toml").write_text(target.read_text())
    chosen = "--target=my target.toml", "-k", "test_kernel[ and raises and finish"
    without_venv = os.environ | {"PATH": os.defpath}
    command("rpcharness", "run", *chosen, cwd=tmp_path / "here", env=without_venv)
    (first,) = Run.read(tmp_path / "here/reports/results.json").results

    subprocess.run(
        first.command, shell=True, cwd=tmp_path / "elsewhere", env=without_venv, check=True
    )
    (again,) = Run.read(tmp_path / "elsewhere/reports-again/results.json").results
    assert (again.scenario, again.target, again.outcome) == (first.scenario, "my target", "held")
    assert Path(shlex.split(first.command)[0]) == Path(sys.executable)
