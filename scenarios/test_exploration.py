"""Schedules of overlapping faults that Hypothesis draws, and the ones that once found a defect."""

from pathlib import Path

import pytest

from harness.explore.plan import Plan
from harness.explore.search import explore, run_plan
from harness.simulation.target import Simulation

REGRESSIONS = sorted(Path(__file__).with_name("regressions").glob("*.json"))


def test_a_small_exploration(simulations):
    """Drawn fleets, workloads and schedules of faults, under each sound policy."""
    found = explore(60, simulations.seed, ["kill-worker", "exit", "finish"])
    simulations.report(found.summary(command=""))


@pytest.mark.parametrize("path", REGRESSIONS, ids=lambda path: path.stem)
def test_a_schedule_that_once_broke_the_stack(simulations, path):
    result, _ = run_plan(Plan.read(path), Simulation())
    simulations.report(result)
