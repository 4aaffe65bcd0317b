"""Running drawn plans, and shrinking the first one that breaks a check."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec import structs

from harness.checks.check import Finding
from harness.explore.drawing import Choices, Drawing, plans
from harness.explore.judging import Verdict, judge, judging
from harness.explore.menu import Menu, make_menu
from harness.explore.plan import Plan, in_words_of
from harness.explore.plan_run import run_plan
from harness.farm.target import Target
from harness.faults import Fault
from harness.history.description import Description
from harness.results import Result

_MOST_REAL_SHRINKS = 12  # Each takes as long as a scenario.


def _nothing_hit(menu: Menu, choices: Choices) -> Counter[str]:
    names = [type(fault).__name__ for half in menu.halves for fault in half]
    names += [*choices.moments, *(kernel.name for kernel in choices.kernels)]
    return Counter(dict.fromkeys(names, 0))


@dataclass
class Exploration:
    """What a search has tried and found."""

    hits: Counter[str]
    schedules: int
    failure: Plan[Fault] | None  # Shrunk.
    result: Result  # Of the failure, or else of the last plan.
    repeats: bool = True  # On real processes, the failure came a second time.

    def summary(self, command: str, target: Description) -> Result:
        shown = "the smallest failure" if self.failure else "the last of them"
        if not self.repeats:
            shown = "a failure that came in one run of two"
        return structs.replace(
            self.result,
            scenario="exploration",
            title=f"{self.schedules} drawn schedules of faults",
            command=command,
            figures={
                f"hits: {in_words_of(target, name)}": count for name, count in self.hits.items()
            },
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
    name: str | None = None,  # By which a replay finds the target, if not by its own.
    jobs: int = 1,
    on_progress: Callable[[float], None] = lambda _: None,
) -> Exploration:
    """Run plans side by side until one fails. Then shrink that one."""
    # Both import the user's modules. Hypothesis draws on the constants of those that are loaded,
    # so what it draws would else depend on which process runs the plans.
    menu = make_menu(target, own_faults)
    for policy in policies:
        target.choose_kind(policy, None)
    choices = Choices.of(target)
    drawing = Drawing(
        plans(policies, choices, menu, name or target.description.name), schedules, seed
    )
    hits, held, count = _nothing_hit(menu, choices), set[bytes](), 0
    last: Plan[Fault]

    def note(plan: Plan[Fault], verdict: Verdict) -> None:
        nonlocal count, last
        count, last = count + 1, plan
        hits.update(verdict.hits)
        on_progress(count / schedules)
        if verdict.failure:
            raise _FailureFound(verdict.failure)
        held.add(plan.digest())

    def fails(plan: Plan[Fault]) -> bool:
        return plan.digest() not in held and bool(judge(target, plan).failure)

    try:
        with judging(target, jobs, note) as submit:
            drawing.for_each(submit)
    except _FailureFound as found:
        if target.description.is_simulated:  # The same plans are drawn again, up to this one.
            smallest = drawing.smallest(fails) or last
            return Exploration(hits, count, smallest, run_plan(smallest, target)[0])
        if not (again := judge(target, last).failure):
            return Exploration(hits, count, last, found.args[0], repeats=False)
        return Exploration(hits, count, *_shrink_briefly(target, last, again))
    result = run_plan(last, target)[0]
    result = structs.replace(result, findings=[*result.findings, *_never_fired(menu, hits)])
    if result.is_as_expected or not result.violations:
        return Exploration(hits, count, None, result)
    return Exploration(hits, count, last, result, repeats=False)  # It had held the first time.


def _shrink_briefly(
    target: Target, plan: Plan[Fault], result: Result
) -> tuple[Plan[Fault], Result]:
    """Hypothesis would want hundreds of runs, and the same outcome for each repeat."""
    tried: set[bytes] = set()
    for _ in range(_MOST_REAL_SHRINKS):
        if not (less := next((one for one in plan.with_less() if one.digest() not in tried), None)):
            break
        tried.add(less.digest())
        if failure := judge(target, less).failure:
            plan, result = less, failure
    return plan, result


def _never_fired(menu: Menu, hits: Counter[str]) -> list[Finding]:
    """A search says nothing of a user's fault that never had an effect."""
    names = dict.fromkeys(type(fault).__name__ for fault in menu.own)
    if not (idle := [name for name in names if not hits[name]]):
        return []
    text = (
        f"{', '.join(idle)} never fired; see that strike calls scene.fired, or try more schedules"
    )
    return [Finding("own faults fired", "inconclusive", text)]
