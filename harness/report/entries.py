"""The results of any number of runs, by scenario and target. The order of the runs is no matter."""

import hashlib
from collections import defaultdict
from typing import NamedTuple

import msgspec

from harness.results import Run
from harness.results.result import Outcome, Result

WORST_FIRST: tuple[Outcome, ...] = "violated", "inconclusive", "held", "skipped"


class Entry(NamedTuple):
    """A result, with the number of the run that it came from."""

    run: int
    result: Result
    anchor: str

    @property
    def name(self) -> str:
        return self.result.title or self.result.scenario


class Trouble(NamedTuple):
    """A check that is violated or in doubt, with one guarantee that it counts against."""

    id: str
    verdict: str
    guarantee: str
    check: str  # Its name, in the system's words.
    decides: bool


class Scenario(NamedTuple):
    """One scenario on one target. It is as bad as its worst run."""

    entries: list[Entry]  # Worst first.

    @property
    def worst(self) -> Entry:
        return self.entries[0]

    @property
    def outcome(self) -> Outcome:
        return self.worst.result.outcome

    @property
    def troubles(self) -> list[Trouble]:
        """Of all its runs."""
        return [
            Trouble(one.id, one.verdict, guarantee, one.check, result.decides([guarantee]))
            for _, result, _ in self.entries
            for one in (*result.violations, *result.doubts)
            for guarantee in one.guarantees
        ]


def in_order(runs: list[Run]) -> list[Run]:
    if len(runs) == 1:
        return runs
    return sorted(
        runs, key=lambda run: (run.began, hashlib.sha256(msgspec.json.encode(run)).digest())
    )


def scenarios_of(runs: list[Run]) -> list[Scenario]:
    """Runs are numbered as they are given."""
    found = defaultdict(list)
    for number, run in enumerate(runs, 1):
        for result in run.results:
            found[result.scenario, result.target, result.simulated].append((number, result))
    scenarios = []
    for identity, results in sorted(found.items()):
        results.sort(key=lambda pair: WORST_FIRST.index(pair[1].outcome))
        # The same in every report, so that a link can be passed on. It leads to the worst run.
        anchor = "r-" + hashlib.sha256(msgspec.json.encode(identity)).hexdigest()[:10]
        anchors = anchor, *(f"{anchor}-{place}" for place in range(2, len(results) + 1))
        entries = [Entry(*pair, own) for pair, own in zip(results, anchors, strict=True)]
        scenarios.append(Scenario(entries))
    return scenarios
