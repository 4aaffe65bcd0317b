"""Running drawn plans, and shrinking the first one that breaks a check."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import get_args

from msgspec import structs

from harness.checks.check import Finding
from harness.explore.drawing import KERNELS, Drawing, plans
from harness.explore.judging import Verdict, judge, judging
from harness.explore.menu import Menu, make_menu
from harness.explore.plan import Moment, Plan
from harness.explore.plan_run import run_plan
from harness.farm.target import Target
from harness.faults import Fault
from harness.results import Result


def _nothing_hit(menu: Menu) -> Counter[str]:
    names = [type(fault).__name__ for half in menu.halves for fault in half]
    names += [*get_args(Moment), *(kernel.name for kernel in KERNELS)]
    return Counter(dict.fromkeys(names, 0))


@dataclass
class Exploration:
    """What a search has tried and found."""

    hits: Counter[str]
    schedules: int
    failure: Plan[Fault] | None  # Shrunk.
    result: Result  # Of the failure, or else of the last plan.

    def summary(self, command: str) -> Result:
        shown = "the smallest failure" if self.failure else "the last of them"
        return structs.replace(
            self.result,
            scenario="exploration",
            title=f"{self.schedules} drawn schedules of faults",
            command=command,
            figures={f"hits: {name}": count for name, count in self.hits.items()},
            notes=[f"The checks and the timeline are those of {shown}:", *self.result.notes],
        )


class _FailureFound(Exception):
    """Ends the drawing."""


def explore(
    target: Target,
    schedules: int,
    seed: int,
    policies: Sequence[str],
    own_faults: Sequence[str] = (),
    *,
    jobs: int = 1,
    on_progress: Callable[[float], None] = lambda _: None,
) -> Exploration:
    """Run plans side by side until one fails. Then draw the same ones again, to shrink it."""
    # Both import the user's modules. Hypothesis draws on the constants of those that are loaded,
    # so what it draws would else depend on which process runs the plans.
    menu = make_menu(target, own_faults)
    for policy in policies:
        target.choose_kind(policy, None)
    drawing = Drawing(plans(policies, menu, target.description.name), schedules, seed)
    hits, held, count = _nothing_hit(menu), set[bytes](), 0
    last: Plan[Fault]

    def note(plan: Plan[Fault], verdict: Verdict) -> None:
        nonlocal count, last
        count, last = count + 1, plan
        hits.update(verdict.hits)
        on_progress(count / schedules)
        if not verdict.has_held:
            raise _FailureFound
        held.add(plan.digest())

    def fails(plan: Plan[Fault]) -> bool:
        return plan.digest() not in held and not judge(target, plan).has_held

    failure = None
    try:
        with judging(target, jobs, note) as submit:
            drawing.for_each(submit)
    except _FailureFound:
        failure = drawing.smallest(fails) or last
    result = run_plan(failure or last, target)[0]
    if not failure:
        result = structs.replace(result, findings=[*result.findings, *_never_fired(menu, hits)])
    return Exploration(hits, count, failure, result)


def _never_fired(menu: Menu, hits: Counter[str]) -> list[Finding]:
    """A search says nothing of a user's fault that never had an effect."""
    names = dict.fromkeys(type(fault).__name__ for fault in menu.own)
    if not (idle := [name for name in names if not hits[name]]):
        return []
    text = (
        f"{', '.join(idle)} never fired; see that strike calls scene.fired, or try more schedules"
    )
    return [Finding("own faults fired", "inconclusive", text)]
