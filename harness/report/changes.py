"""What has got worse, got better or gone missing since a baseline."""

from collections import Counter
from typing import NamedTuple

from harness.report.entries import Scenario, scenarios_of
from harness.results import Run


class Change(NamedTuple):
    """What is different in one scenario on one target."""

    name: str
    target: str
    text: str
    anchor: str | None = None  # If the report has a page for it.

    def __str__(self) -> str:
        return f"{self.name} on {self.target}: {self.text}"


class Changes(NamedTuple):
    """All that is different."""

    regressed: list[Change]
    fixed: list[Change]
    dropped: list[Change]


def find_changes(runs: list[Run], baseline: list[Run]) -> Changes:
    before, now = _by_identity(baseline), _by_identity(runs)
    changes = Changes([], [], [])
    for identity, scenario in now.items():
        old = before.get(identity)
        known = old.troubles if old else {}
        news = [
            f"'{name}' is {how}"
            for (check, how), name in scenario.troubles.items()
            if (check, how) not in known and scenario.decides(check)
        ]
        if old and _is_ever_skipped(scenario) and not _is_ever_skipped(old):
            news.append("it is skipped")
        if news:
            text = ", ".join(news) + " (not in the baseline)" * (not old)
            changes.regressed.append(_change(scenario, text))
        # In a scenario that still fails, a check may merely have had nothing to judge.
        held = {
            one.id for e in scenario.entries for one in e.result.findings if one.verdict == "held"
        }
        held -= {check for check, _ in scenario.troubles}
        is_held = scenario.outcome == "held"
        if mended := [name for (check, _), name in known.items() if check in held or is_held]:
            text = ", ".join(f"'{check}' no longer fails" for check in dict.fromkeys(mended))
            changes.fixed.append(_change(scenario, text))
    gone = [
        old for identity, old in before.items() if identity not in now and old.outcome != "skipped"
    ]
    targets = {target for _, target in now}
    for target, count in Counter(old.worst.result.target for old in gone).items():
        if target not in targets:
            changes.dropped.append(
                Change(f"all {count} scenarios", target, "it did not run this time")
            )
    for old in gone:
        if old.worst.result.target in targets:
            was = "it held" if old.outcome == "held" else f"it was {old.outcome}"
            changes.dropped.append(
                Change(old.worst.name, old.worst.result.target, f"{was}, and did not run this time")
            )
    return changes


def _change(scenario: Scenario, text: str) -> Change:
    entry = scenario.worst
    anchor = None if scenario.outcome == "skipped" else entry.anchor
    return Change(entry.name, entry.result.target, text, anchor)


def _by_identity(runs: list[Run]) -> dict[tuple[str, str], Scenario]:
    return {(one.worst.result.scenario, one.worst.result.target): one for one in scenarios_of(runs)}


def _is_ever_skipped(scenario: Scenario) -> bool:
    return any(entry.result.skipped is not None for entry in scenario.entries)
