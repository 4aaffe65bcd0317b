"""The plans that Hypothesis draws."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, get_args

import hypothesis
from hypothesis import strategies as st

from harness.explore.fleets import make_fleet
from harness.explore.menu import Menu
from harness.explore.plan import ANY_SYSTEMS_MOMENTS, FORMAT, Moment, Plan, PlannedFault
from harness.farm.target import Target
from harness.faults import Fault
from harness.kernels import Kernel
from harness.kernels import library as kernels

_TIMED = kernels.timed(0.1)  # Short enough to be replayed on any target.
# Round the heartbeat, the lease, the session's limit and the client's patience.
_DURATIONS_S = (1, 0, 0.1, 3, 5.9, 6.5, 8, 9.5, 10, 10.5, 12, 14, 20, 45, 100)
_LONGEST_REAL_S = 20


class Choices(NamedTuple):
    """What the plans for one target are drawn from, beside its faults."""

    usual: list[Kernel]
    kernels: list[Kernel]  # All of them.
    moments: list[Moment]
    most_devices: int
    durations_s: list[float]

    @classmethod
    def of(cls, system: Target) -> "Choices":
        """It leaves out the kernels that try a guarantee which is not required."""
        target, limit_s = system.description, system.description.limits.session_s
        usual, rare = [kernels.good, kernels.hang], list(kernels.FAULTY)
        if target.has_sessions:
            usual += kernels.large_upload, _TIMED
            rare += [kernels.reboots] * ("reboot" in target.capabilities)
        else:
            rare += kernels.swallows, kernels.megabyte, kernels.after(1.1 * limit_s, kernels.good)
        if not target.is_simulated:  # A real good job is over before any fault could meet it.
            usual.append(kernels.after(target.limits.inside(limit_s) / 2, kernels.good))
        rare = [one for one in rare if set(one.guarantees) <= set(target.required)]
        return cls(
            usual,
            list(dict.fromkeys(usual + rare)),
            [one for one in get_args(Moment) if one in (*ANY_SYSTEMS_MOMENTS, *system.moments)],
            4 if target.is_simulated else min(target.most_devices or 2, 1 + target.has_sessions),
            [one for one in _DURATIONS_S if target.is_simulated or one <= _LONGEST_REAL_S],
        )


@st.composite
def plans(
    draw: st.DrawFn, policies: Sequence[str], choices: Choices, menu: Menu, target: str
) -> Plan[Fault]:
    policy = draw(st.sampled_from(policies))
    fleet = make_fleet(draw(st.integers(0, 999)), draw(st.integers(1, choices.most_devices)))
    kernel = st.sampled_from(choices.usual) | st.sampled_from(choices.kernels)
    workload = draw(st.lists(kernel, min_size=1, max_size=10))
    planned = st.builds(
        PlannedFault,
        after_s=st.sampled_from((0, 0.5, 1, 2, 4, 8, 11, 15, 25)),
        moment=st.sampled_from(choices.moments),
        device=st.integers(0, len(fleet) - 1),
        fault=st.one_of([st.sampled_from(half) for half in menu.halves]),
        for_s=st.sampled_from(choices.durations_s),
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
