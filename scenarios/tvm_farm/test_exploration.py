"""Schedules of overlapping faults that Hypothesis draws, and the ones that once found a defect."""

from pathlib import Path

import pytest

from harness.explore.plan import Plan
from harness.explore.plan_run import run_plan
from harness.explore.search import explore
from harness.tvm.simulation.target import Simulation

REGRESSIONS = sorted(Path(__file__).with_name("regressions").glob("*.json"))


def test_a_small_exploration(simulations):
    """Drawn fleets and workloads meet drawn schedules of faults, under each sound policy."""
    target = Simulation()
    found = explore(target, 60, simulations.seed, ["kill-worker", "exit", "finish"])
    simulations.report(found.summary("", target.description))


def test_a_small_exploration_behind_gateways(simulations):
    """Stock servers behind gateways meet drawn schedules of faults."""
    target = Simulation("sim-gateway")
    found = explore(target, 40, simulations.seed, ["kill-worker"])
    simulations.report(found.summary("", target.description))


@pytest.mark.parametrize("path", REGRESSIONS, ids=lambda path: path.stem)
def test_a_schedule_that_once_broke_the_stack(simulations, path):
    """A schedule that once broke the stack runs again: {case}."""
    plan = Plan.read(path, Simulation.faults)
    result, hits = run_plan(plan, Simulation(plan.target))
    simulations.report(result)

    assert all(hits[type(one.fault).__name__] for one in plan.strikes), "a fault no longer fires"
