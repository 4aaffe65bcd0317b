"""Targets' figures side by side, made so that no failure can improve one."""

import statistics
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from harness.report.entries import Entry, Scenario
from harness.report.statistics import is_a_control, spread
from harness.report.verdicts import TargetVerdict
from harness.results.measures import Measures

_Samples = Callable[[Measures], list[float | None]]


class SideBySide(NamedTuple):
    """Several targets' figures, over the same scenarios."""

    scenarios: int
    columns: dict[str, dict[str, str]]  # Target, then figure.


def side_by_side(targets: list[TargetVerdict]) -> SideBySide:
    """Each scenario that all of them ran counts once, however long it took or often it ran."""
    ran = {
        target.name: {
            one.worst.result.scenario: one
            for one in target.scenarios
            if one.outcome != "skipped" and not is_a_control(one.worst.result)
        }
        for target in targets
    }
    shared = sorted(set.intersection(*map(set, ran.values())))
    rows = [{target: own[name] for target, own in ran.items()} for name in shared]
    columns = {
        target: {
            "scenarios that failed": f"{sum(row[target].outcome != 'held' for row in rows)}",
            "time to kill": _times(rows, target, lambda measures: measures.kill_s),
            "time to recover": _times(rows, target, lambda measures: measures.recover_s),
            "availability under faults": _availability([row[target] for row in rows]),
        }
        for target in ran
    }
    return SideBySide(len(shared), columns)


def _times(rows: list[dict[str, Scenario]], target: str, samples: _Samples) -> str:
    """Each scenario's longest. A server that leaves its jobs alive is quick to recover."""

    def samples_of(scenario: Scenario) -> list[float | None]:
        return [one for entry in scenario.entries for one in samples(entry.result.measures)]

    longest: list[float | None] = []
    for row in rows:
        own = samples_of(row[target])
        if row[target].outcome != "held":
            # With no sample, it may have failed before it came to one.
            longest += [None] * any(map(samples_of, row.values()))
        elif own:
            longest.append(None if None in own else max(filter(None, own), default=0))
    return spread(longest, missing="in failed scenarios")


def _availability(scenarios: list[Scenario]) -> str:
    shares = []
    for scenario in scenarios:
        measures = [entry.result.measures for entry in scenario.entries]
        if scenario.outcome != "held":
            shares.append(0.0)
        elif device_s := sum(one.device_s for one in measures):
            shares.append(1 - sum(one.down_s for one in measures) / device_s)
    return f"{statistics.mean(shares):.1%}" if shares else "no sample"


def own_figures(entries: list[Entry]) -> list[list[Entry]]:
    """The scenarios of one target that report the same figures, such as for several policies."""
    groups = defaultdict(list)
    for entry in entries:
        if entry.result.figures:
            groups[entry.result.target, *entry.result.figures].append(entry)
    return [group for group in groups.values() if len(group) > 1]
