"""Which of its guarantees a target keeps."""

from typing import Literal, NamedTuple

from harness.guarantees import tried_by
from harness.report.entries import Entry, Scenario
from harness.results.result import Catalogue, Promise, Result

Standing = Literal["kept", "broken", "not shown", "does not apply"]


class Score(NamedTuple):
    """One guarantee of one target, over any number of runs."""

    promise: Promise
    is_required: bool
    broken: list[Entry]  # One for each scenario that breaks it.
    shown: int  # Its scenarios that ran, and in every run could judge it.
    skipped: int

    @property
    def standing(self) -> Standing:
        if self.broken:
            return "broken"
        if not self.promise.scenarios:
            return "does not apply"
        is_whole = self.shown and self.shown + self.skipped >= self.promise.scenarios
        return "kept" if is_whole else "not shown"

    @property
    def detail(self) -> str:
        """What follows its standing."""
        total, count = self.promise.scenarios, len(self.broken) or self.shown
        details = []
        if self.standing == "broken":
            details.append(f"in {count} scenario{'s' * (count != 1)}")
        elif self.standing == "not shown":
            details.append(f"{count} of {total} scenarios")
        if self.skipped and self.standing == "kept":
            details.append(f"{self.skipped} of its {total} scenarios skipped")
        if not self.is_required and self.standing != "does not apply":
            details.append("not required")
        return ", ".join(details)


def catalogues_of(results: list[Result]) -> list[Catalogue]:
    """Part of a run of format 1 could not tell which scenarios apply, so it yields to any other."""
    exact = [one for one in results if one.catalogue and one.required is not None]
    return list(dict.fromkeys(one.catalogue for one in exact or results if one.catalogue))


def score(scenarios: list[Scenario]) -> list[Score]:
    """Empty for a soak, say, which tries no catalogue."""
    results = [entry.result for scenario in scenarios for entry in scenario.entries]
    listed = [result for result in results if result.catalogue]
    promises: dict[str, Promise] = {}
    for catalogue in catalogues_of(
        results
    ):  # Runs may differ, and the one that asks for most is right.
        for one in catalogue.promises:
            known = promises.setdefault(one.guarantee, one)
            promises[one.guarantee] = max(known, one, key=lambda own: own.scenarios)
    return [
        _score(promise, scenarios, any(result.decides([name]) for result in listed))
        for name, promise in promises.items()
    ]


def _score(promise: Promise, scenarios: list[Scenario], is_required: bool) -> Score:
    name, broken, shown, skipped = promise.guarantee, [], 0, 0
    for scenario in scenarios:
        entries = scenario.entries
        broken += [
            entry
            for entry in entries
            if any(name in finding.guarantees for finding in entry.result.violations)
        ][:1]
        if any(one.result.catalogue and name in tried_by(one.result.guarantees) for one in entries):
            if scenario.outcome == "skipped":
                skipped += 1
            else:
                shown += not any(name in entry.result.unshown for entry in entries)
    return Score(promise, is_required, broken, shown, skipped)
