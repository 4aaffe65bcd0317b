"""Hypothesis draws plans, and shrinks the first one that breaks a check."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import get_args

import hypothesis
from hypothesis import strategies as st
from msgspec import structs

from harness import faults
from harness.explore.fleets import make_fleet
from harness.explore.performance import CHECKS, Performance
from harness.explore.plan import FORMAT, MENU, Moment, Plan, Strike
from harness.farm.farm import Farm
from harness.faults import kernels
from harness.results import Result
from harness.runner import run_scenario
from harness.simulation.target import Simulation
from harness.targets.interface import Target

_TIMED = kernels.timed(0.1)  # Short enough to be replayed on any target.
KERNELS = (kernels.good, _TIMED, *kernels.FAULTY, kernels.reboots, kernels.large_upload)
# Round the heartbeat, the lease, the session's limit and the client's patience.
_DURATIONS_S = (1, 0, 0.1, 3, 5.9, 6.5, 8, 9.5, 10, 10.5, 12, 14, 20, 45, 100)


@st.composite
def plans(draw: st.DrawFn, policies: Sequence[str]) -> Plan:
    policy = draw(st.sampled_from(policies))
    fleet = make_fleet(draw(st.integers(0, 999)), draw(st.integers(1, 4)))
    usual = st.sampled_from((kernels.good, kernels.hang, kernels.large_upload, _TIMED))
    kernel = usual | st.sampled_from(KERNELS)
    workload = draw(st.lists(kernel, min_size=1, max_size=10))
    strike = st.builds(
        Strike,
        after_s=st.sampled_from((0, 0.5, 1, 2, 4, 8, 11, 15, 25)),
        moment=st.sampled_from(get_args(Moment)),
        device=st.integers(0, len(fleet) - 1),
        fault=st.sampled_from(MENU),
        for_s=st.sampled_from(_DURATIONS_S),
    )
    # A kill from outside is over before any reference, so two look like a kernel that crashes.
    strikes = st.lists(strike, max_size=8).filter(
        lambda drawn: sum(isinstance(one.fault, faults.KillJob) for one in drawn) < 2
    )
    return Plan(FORMAT, draw(st.integers(0, 999)), policy, fleet, workload, draw(strikes))


def perform(plan: Plan, target: Target, command: str = "") -> tuple[Result, Counter[str]]:
    farm = Farm(target, plan.seed)
    performance = Performance(farm, plan)
    judged = run_scenario(farm, performance.run, CHECKS)
    farm.notes += plan.story()
    return judged.result(farm, "replay", "A drawn plan.", command), performance.hits(judged.history)


def _nothing_hit() -> Counter[str]:
    names = [type(fault).__name__ for fault in MENU]
    names += [*get_args(Moment), *(kernel.name for kernel in KERNELS)]
    return Counter(dict.fromkeys(names, 0))


@dataclass
class Exploration:
    schedules: int = 0
    hits: Counter[str] = field(default_factory=_nothing_hit)
    failure: Plan | None = None  # Shrunk.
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


class _Found(Exception):
    pass


def explore(
    schedules: int, seed: int, policies: Sequence[str], on_plan: Callable[[], None] = lambda: None
) -> Exploration:
    found = Exploration()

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
    @hypothesis.given(plans(policies))
    def attempt(plan: Plan) -> None:
        result, hits = perform(plan, Simulation())
        if not found.failure:
            found.schedules += 1
            found.hits.update(hits)
            found.result = result
            on_plan()
        if result.outcome != "held":
            # Hypothesis runs the smallest failure last.
            found.failure, found.result = plan, result
            raise _Found

    with suppress(_Found):
        attempt()
    return found
