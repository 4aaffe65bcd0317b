"""Violations by cause, worst first. A scenario's cause is the most harmful check it violates."""

import math
from collections import defaultdict
from typing import NamedTuple

from harness.checks.check import Finding
from harness.report.entries import Entry, Scenario
from harness.results import Result


class Case(NamedTuple):
    """One scenario's violation."""

    entry: Entry
    finding: Finding

    @property
    def others(self) -> list[str]:
        return [one.check for one in by_harm(self.entry.result) if one is not self.finding]


class Cause(NamedTuple):
    """The scenarios that violate one check, and get the same advice."""

    cases: list[Case]

    @property
    def finding(self) -> Finding:
        return self.cases[0].finding

    @property
    def headline(self) -> str:
        harm = self.finding.harm
        return harm.headline if harm else f"“{self.finding.check}” is violated"

    @property
    def is_known(self) -> bool:
        return all(case.finding.expected for case in self.cases)


def by_harm(result: Result) -> list[Finding]:
    return sorted(result.violations, key=_rank)


def find_causes(scenarios: list[Scenario], *, effects_too: bool = False) -> list[Cause]:
    groups = defaultdict(list)
    for scenario in scenarios:
        seen = set()
        for entry in scenario.entries:
            for finding in by_harm(entry.result)[: None if effects_too else 1]:
                if finding.id not in seen:  # In another run.
                    seen.add(finding.id)
                    groups[finding.id, finding.advice].append(Case(entry, finding))
    # What is new comes before what is known.
    causes = [
        Cause(sorted(own, key=lambda case: bool(case.finding.expected))) for own in groups.values()
    ]
    return sorted(causes, key=lambda one: (_rank(one.finding), -len(one.cases), one.finding.check))


def _rank(finding: Finding) -> float:
    return finding.harm.rank if finding.harm else math.inf
