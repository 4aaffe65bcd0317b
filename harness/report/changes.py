"""What has got worse, got better or gone missing since a baseline."""

from typing import NamedTuple

from harness.report.entries import Entry, Scenario, scenarios_of
from harness.results import Run


class Change(NamedTuple):
    """What is different in one scenario on one target."""

    entry: Entry
    text: str

    def __str__(self) -> str:
        return f"{self.entry.name} on {self.entry.result.target}: {self.text}"


class Changes(NamedTuple):
    """All that is different."""

    regressed: list[Change]
    fixed: list[Change]
    dropped: list[Change]  # Their entries are the baseline's.


def find_changes(runs: list[Run], baseline: list[Run]) -> Changes:
    before, now = _by_identity(baseline), _by_identity(runs)
    changes = Changes([], [], [])
    for identity, scenario in now.items():
        old = before.get(identity)
        known = old.troubles if old else []
        news = [
            f"'{check}' is {how}" for check, how in scenario.troubles if (check, how) not in known
        ]
        if old and _is_ever_skipped(scenario) and not _is_ever_skipped(old):
            news.append("it is skipped")
        if news:
            text = ", ".join(news) + " (not in the baseline)" * (not old)
            changes.regressed.append(Change(scenario.worst, text))
        # A check that merely had nothing to judge this time is not fixed.
        held = {
            one.check
            for e in scenario.entries
            for one in e.result.findings
            if one.verdict == "held"
        }
        held -= {check for check, _ in scenario.troubles}
        if gone := [c for c, _ in known if c in held or scenario.outcome == "held"]:
            text = ", ".join(f"'{check}' no longer fails" for check in dict.fromkeys(gone))
            changes.fixed.append(Change(scenario.worst, text))
    for identity, old in before.items():
        if identity not in now and old.outcome != "skipped":
            was = "it held" if old.outcome == "held" else f"it was {old.outcome}"
            changes.dropped.append(Change(old.worst, f"{was}, and did not run this time"))
    return changes


def _by_identity(runs: list[Run]) -> dict[tuple[str, str], Scenario]:
    return {(one.worst.result.scenario, one.worst.result.target): one for one in scenarios_of(runs)}


def _is_ever_skipped(scenario: Scenario) -> bool:
    return any(entry.result.skipped is not None for entry in scenario.entries)
