"""From results to answers: is each target safe?"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property

from harness.guarantees import USUALLY_REQUIRED
from harness.history.description import QUESTION
from harness.report.causes import Cause, find_causes
from harness.report.entries import WORST_FIRST, Entry, Scenario, scenarios_of
from harness.report.scorecard import Score, catalogues_of, score
from harness.results import Run
from harness.results.result import Outcome, Result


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
    def scores(self) -> dict[str, Score]:
        return {one.promise.guarantee: one for one in score(self.scenarios)}

    @cached_property
    def _size(self) -> int:
        return max((one.size for one in catalogues_of(self.results)), default=0)

    @property
    def not_run(self) -> int:
        """Of the catalogue's scenarios."""
        return max(0, self._size - sum(bool(one.worst.result.catalogue) for one in self.scenarios))

    @property
    def extent(self) -> str:
        """How much of the catalogue the answer rests on."""
        ran = [one.worst.result for one in self.scenarios if one.outcome != "skipped"]
        shipped = sum(bool(result.catalogue) for result in ran)
        if not self._size:
            return f"{len(ran)} scenario{'s' * (len(ran) != 1)} ran"
        share = f"All {shipped}" if shipped >= self._size else f"{shipped} of {self._size}"
        devices = dict.fromkeys(result.device for result in self.results if result.device)
        where = f" on {', '.join(devices)}" * bool(devices)
        others = f", and {len(ran) - shipped} more" * (len(ran) > shipped)
        return f"{share} scenarios ran{where}{others}"

    @property
    def watch(self) -> str:
        """What a job that came back any later would have escaped."""
        watched_s = max(result.measures.watched_s for result in self.results)
        return f"Jobs that timed out were watched for up to {watched_s:.0f} s." if watched_s else ""

    @property
    def is_broken(self) -> bool:
        """In something that is required."""
        return any(one.decides(own.guarantees) for one in self.results for own in one.violations)

    @property
    def outcome(self) -> Outcome:
        if self.is_broken:
            return "violated"
        standings = {one.standing for one in self.scores.values() if one.is_required}
        is_in_doubt = self.is_cut_short or any(one.decides(one.unshown) for one in self.results)
        is_shown = standings - {"does not apply"} == {"kept"} and not is_in_doubt
        return "held" if is_shown else "inconclusive"

    @property
    def answer(self) -> str:
        if self.outcome != "held":
            return "No" if self.outcome == "violated" else "Not shown"
        waived = {name for name, one in self.scores.items() if not one.is_required}
        limits = {
            "for what is required": not waived.isdisjoint(USUALLY_REQUIRED),
            "in simulation": self.simulated,
            "as far as tested": any(one.skipped for one in self.scores.values() if one.is_required),
        }
        return ", ".join(["Yes", *(limit for limit, applies in limits.items() if applies)])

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
    return questions.pop() if len(questions) == 1 else QUESTION


def guarantees_of(targets: list[TargetVerdict]) -> dict[str, str]:
    """That any of them has, with their meanings."""
    return {name: one.promise.meaning for target in targets for name, one in target.scores.items()}


def by_guarantee(targets: list[TargetVerdict]) -> dict[str, dict[str, list[Scenario]]]:
    """Each scenario's results on every target, under the guarantee that it was written for."""
    groups: dict[str, dict[str, list[Scenario]]] = {name: {} for name in guarantees_of(targets)}
    scenarios = (scenario for target in targets for scenario in target.scenarios)
    for scenario in sorted(scenarios, key=lambda one: one.worst.name):
        result = scenario.worst.result
        group = groups.setdefault(next(iter(result.guarantees), ""), {})
        group.setdefault(result.scenario, []).append(scenario)
    return {name: group for name, group in groups.items() if group}
