"""Hypothesis draws plans, and shrinks the first one that breaks a check."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import get_args

import hypothesis
from hypothesis import strategies as st
from msgspec import structs

from harness.explore.fleets import make_fleet
from harness.explore.menu import Menu, make_menu
from harness.explore.plan import FORMAT, Moment, Plan, PlannedFault
from harness.explore.plan_run import CHECKS, PlanRun
from harness.farm.farm import Farm
from harness.faults import Fault
from harness.kernels import library as kernels
from harness.results import Result
from harness.runner import run_scenario
from harness.simulation.target import Simulation, SimulationName
from harness.targets.interface import Target

_TIMED = kernels.timed(0.1)  # Short enough to be replayed on any target.
KERNELS = (kernels.good, _TIMED, *kernels.FAULTY, kernels.reboots, kernels.large_upload)
# Round the heartbeat, the lease, the session's limit and the client's patience.
_DURATIONS_S = (1, 0, 0.1, 3, 5.9, 6.5, 8, 9.5, 10, 10.5, 12, 14, 20, 45, 100)


@st.composite
def plans(
    draw: st.DrawFn, policies: Sequence[str], menu: Menu, target: SimulationName = "sim"
) -> Plan[Fault]:
    policy = draw(st.sampled_from(policies))
    fleet = make_fleet(draw(st.integers(0, 999)), draw(st.integers(1, 4)))
    usual = st.sampled_from((kernels.good, kernels.hang, kernels.large_upload, _TIMED))
    kernel = usual | st.sampled_from(KERNELS)
    workload = draw(st.lists(kernel, min_size=1, max_size=10))
    planned = st.builds(
        PlannedFault,
        after_s=st.sampled_from((0, 0.5, 1, 2, 4, 8, 11, 15, 25)),
        moment=st.sampled_from(get_args(Moment)),
        device=st.integers(0, len(fleet) - 1),
        fault=st.one_of([st.sampled_from(half) for half in menu.halves]),
        for_s=st.sampled_from(_DURATIONS_S),
    )
    seed, schedule = draw(st.integers(0, 999)), draw(st.lists(planned, max_size=8).filter(_is_fair))
    return Plan(FORMAT, seed, policy, fleet, workload, schedule, menu.own_names, target)


def _is_fair(schedule: list[PlannedFault[Fault]]) -> bool:
    limited = [type(one.fault) for one in schedule if one.fault.once_per_plan]
    return len(limited) == len(set(limited))


def run_plan(plan: Plan[Fault], target: Target, command: str = "") -> tuple[Result, Counter[str]]:
    farm = Farm(target, plan.seed)
    plan_run = PlanRun(farm, plan)
    judged = run_scenario(farm, plan_run.run, CHECKS)
    farm.notes += plan.story()
    return judged.result(farm, "replay", "A drawn plan.", command), plan_run.hits(judged.history)


def _nothing_hit(menu: Menu) -> Counter[str]:
    names = [type(fault).__name__ for half in menu.halves for fault in half]
    names += [*get_args(Moment), *(kernel.name for kernel in KERNELS)]
    return Counter(dict.fromkeys(names, 0))


@dataclass
class Exploration:
    """What a search has tried and found."""

    hits: Counter[str]
    schedules: int = 0
    failure: Plan[Fault] | None = None  # Shrunk.
    result: Result | None = None  # Of the failure, or else of the last plan.

    def summary(self, command: str) -> Result:
        assert self.result
        shown = "the smallest failure" if self.failure else "the last of them"
        return structs.replace(
            self.result,
            scenario="exploration",
            title=f"{self.schedules} drawn schedules of faults.",
            command=command,
            figures={f"hits: {name}": count for name, count in self.hits.items()},
            notes=[f"The checks and the timeline are those of {shown}:", *self.result.notes],
        )


class _FailureFound(Exception):
    """Tells Hypothesis to shrink the present plan."""


def explore(
    schedules: int,
    seed: int,
    policies: Sequence[str],
    own_faults: Sequence[str] = (),
    on_plan: Callable[[], None] = lambda: None,
    target: SimulationName = "sim",
) -> Exploration:
    menu = make_menu(Simulation(target).description, own_faults)
    found = Exploration(_nothing_hit(menu))

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=schedules,
        deadline=None,
        database=None,
        derandomize=False,
        report_multiple_bugs=False,
        verbosity=hypothesis.Verbosity.quiet,
        phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(plans(policies, menu, target))
    def attempt(plan: Plan[Fault]) -> None:
        result, hits = run_plan(plan, Simulation(target))
        if not found.failure:
            found.schedules += 1
            found.hits.update(hits)
            found.result = result
            on_plan()
        if result.outcome != "held":
            # Hypothesis runs the smallest failure last.
            found.failure, found.result = plan, result
            raise _FailureFound

    with suppress(_FailureFound):
        attempt()
    return found
