"""The plans that Hypothesis draws."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, get_args

import hypothesis
from hypothesis import strategies as st

from harness.explore.fleets import make_fleet
from harness.explore.menu import Menu
from harness.explore.plan import FORMAT, Moment, Plan, PlannedFault
from harness.faults import Fault
from harness.kernels import library as kernels

_TIMED = kernels.timed(0.1)  # Short enough to be replayed on any target.
KERNELS = (kernels.good, _TIMED, *kernels.FAULTY, kernels.reboots, kernels.large_upload)
# Round the heartbeat, the lease, the session's limit and the client's patience.
_DURATIONS_S = (1, 0, 0.1, 3, 5.9, 6.5, 8, 9.5, 10, 10.5, 12, 14, 20, 45, 100)


@st.composite
def plans(draw: st.DrawFn, policies: Sequence[str], menu: Menu, target: str) -> Plan[Fault]:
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


class _Escape(BaseException):
    """Carries an error past Hypothesis, which would shrink the present plan for it."""


class _Failed(Exception):
    """Tells Hypothesis to shrink the present plan."""


class Drawing(NamedTuple):
    """So many plans. One seed gives the same ones each time."""

    plans: st.SearchStrategy[Plan[Fault]]
    size: int
    seed: int

    def for_each(self, take: Callable[[Plan[Fault]], None]) -> None:
        def attempt(plan: Plan[Fault]) -> None:
            try:
                take(plan)
            except Exception as error:
                raise _Escape(error) from None

        try:
            self._run(attempt)
        except _Escape as escape:
            raise escape.args[0] from None

    def smallest(self, fails: Callable[[Plan[Fault]], bool]) -> Plan[Fault] | None:
        """Shrink the first plan that fails."""
        failure = None

        def attempt(plan: Plan[Fault]) -> None:
            nonlocal failure
            if fails(plan):
                failure = plan  # Hypothesis runs the smallest last.
                raise _Failed

        with suppress(_Failed):
            self._run(attempt)
        return failure

    def _run(self, attempt: Callable[[Plan[Fault]], None]) -> None:
        settings = hypothesis.settings(
            max_examples=self.size,
            deadline=None,
            database=None,
            derandomize=False,
            report_multiple_bugs=False,
            verbosity=hypothesis.Verbosity.quiet,
            phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        hypothesis.seed(self.seed)(settings(hypothesis.given(self.plans)(attempt)))()
