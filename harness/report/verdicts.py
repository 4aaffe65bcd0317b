"""From results to answers: is each target safe?"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property

from harness.history.description import ANY_SYSTEMS_QUESTION
from harness.report.causes import Cause, find_causes
from harness.report.coverage import Coverage, measure_coverage
from harness.report.entries import WORST_FIRST, Entry, Scenario, scenarios_of
from harness.results import Outcome, Result, Run


@dataclass(frozen=True)
class TargetVerdict:
    """One target's results, and the answer that they add up to."""

    name: str
    scenarios: list[Scenario]
    is_cut_short: bool

    @cached_property
    def entries(self) -> list[Entry]:
        return [entry for scenario in self.scenarios for entry in scenario.entries]

    @cached_property
    def results(self) -> list[Result]:
        return [entry.result for entry in self.entries]

    @property
    def simulated(self) -> bool:
        return self.results[0].simulated

    @property
    def question(self) -> str:
        return self.results[0].question

    @property
    def runs(self) -> int:
        return len({entry.run for entry in self.entries})

    @cached_property
    def counts(self) -> Counter[Outcome]:
        """Of scenarios, however often each ran."""
        return Counter(scenario.outcome for scenario in self.scenarios)

    @cached_property
    def coverage(self) -> Coverage:
        return measure_coverage(self.results)

    @property
    def not_run(self) -> int:
        """Of the catalogue's scenarios."""
        sizes = [one.worst.result.catalogue_size for one in self.scenarios]
        return max(0, max(sizes) - sum(map(bool, sizes)))

    @property
    def extent(self) -> str:
        """How much of the catalogue the answer rests on."""
        size = max(result.catalogue_size for result in self.results)
        ran = [one.worst.result for one in self.scenarios if one.outcome != "skipped"]
        shipped = sum(bool(result.catalogue_size) for result in ran)
        if not size:
            return f"{len(ran)} scenario{'s' * (len(ran) != 1)} ran"
        others = f", and {len(ran) - shipped} more" * (len(ran) > shipped)
        return f"{shipped} of the catalogue's {size} scenarios ran{others}"

    @property
    def outcome(self) -> Outcome:
        if self.counts["violated"]:
            return "violated"
        is_shown = self.counts["held"] and not self.counts["inconclusive"] and not self.is_cut_short
        return "held" if is_shown and not self.coverage.untried else "inconclusive"

    @property
    def answer(self) -> str:
        if self.outcome != "held":
            return "No" if self.outcome == "violated" else "Not shown"
        if self.simulated:
            return "Yes, in simulation"
        return "Yes, as far as tested" if self.counts["skipped"] or self.not_run else "Yes"

    @cached_property
    def causes(self) -> list[Cause]:
        return find_causes(self.scenarios)

    @property
    def violations(self) -> list[Cause]:
        return find_causes(self.scenarios, effects_too=True)

    @cached_property
    def doubts(self) -> list[tuple[Entry, str]]:
        """One for each scenario."""
        doubts = {
            result.scenario: (
                entry,
                result.doubts[0].summary if result.doubts else "nothing was judged",
            )
            for entry in reversed(self.entries)
            if (result := entry.result).doubts or result.outcome == "inconclusive"
        }
        return list(doubts.values())[::-1]

    @property
    def skips(self) -> Counter[str]:
        reasons = (scenario.worst.result.skipped for scenario in self.scenarios)
        return Counter(reason for reason in reasons if reason is not None)


def judge_targets(runs: list[Run]) -> list[TargetVerdict]:
    """The worst first, and real before simulated."""
    by_target = defaultdict(list)
    for scenario in scenarios_of(runs):
        by_target[scenario.worst.result.target, scenario.worst.result.simulated].append(scenario)
    verdicts = []
    for (name, _), scenarios in by_target.items():
        is_whole = all(runs[entry.run - 1].finished for one in scenarios for entry in one.entries)
        verdicts.append(TargetVerdict(name, scenarios, not is_whole))
    return sorted(
        verdicts, key=lambda one: (WORST_FIRST.index(one.outcome), one.simulated, one.name)
    )


def shared_question(targets: list[TargetVerdict]) -> str:
    questions = {target.question for target in targets}
    return questions.pop() if len(questions) == 1 else ANY_SYSTEMS_QUESTION
