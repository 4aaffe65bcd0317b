"""Violations by cause, worst first. A scenario's cause is the most harmful check it violates."""

from collections import defaultdict
from typing import NamedTuple

from harness.checks.check import Finding
from harness.report.entries import Entry, Scenario
from harness.results import Result

# Wrong results first, then lost devices, and then the rest. A cause stands before its effects.
HARM = {
    "job is dead": "A job lives on after it should have ended",
    "timings are true": "A false timing is recorded",
    "blame is right": "A good candidate is blamed, or a bad one is not",
    "once, in order": "A result is repeated, or out of order",
    "no false kill": "A good job is killed",
    "intruders are refused": "A stranger gets in",
    "one at a time": "Two clients share a device",
    "registers again": "Service does not come back",
    "deadline kept": "A limit is not kept",
    "tuning continues": "Work stalls",
    "nothing leaks": "Processes, files or descriptors are left behind",
    "queue is true": "The tracker's figures are wrong",
    "client told why": "The caller is not told what happened",
}
_RANKS = {check: rank for rank, check in enumerate(HARM)}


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
        return HARM.get(self.finding.check, f"“{self.finding.check}” is violated")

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
                if finding.check not in seen:  # In another run.
                    seen.add(finding.check)
                    groups[finding.check, finding.advice].append(Case(entry, finding))
    # What is new comes before what is known.
    causes = [
        Cause(sorted(own, key=lambda case: bool(case.finding.expected))) for own in groups.values()
    ]
    return sorted(causes, key=lambda one: (_rank(one.finding), -len(one.cases), one.finding.check))


def _rank(finding: Finding) -> int:
    return _RANKS.get(finding.check, len(_RANKS))
