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
        if news := _worse(scenario, old):
            text = ", ".join(news) + " (not in the baseline)" * (not old)
            changes.regressed.append(_change(scenario, text))
        if mended := old and _mended(scenario, old):
            text = ", ".join(f"'{check}' no longer fails" for check in mended)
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


def _worse(now: Scenario, old: Scenario | None) -> list[str]:
    known = old.troubles if old else []
    # Format 1 named no guarantees, so those that it is given on opening are only a guess.
    is_exact = not old or all(entry.result.required is not None for entry in old.entries)
    news = []
    for one in (one for one in now.troubles if one.decides):
        same = [own.guarantee for own in known if (own.id, own.verdict) == (one.id, one.verdict)]
        if not same:
            news.append(f"'{one.check}' is {one.verdict}")
        elif is_exact and one.guarantee not in same:
            news.append(f"'{one.check}' now counts against {one.guarantee or 'every guarantee'}")
    if old and _is_ever_skipped(now) and not _is_ever_skipped(old):
        news.append("it is skipped")
    if is_exact and _is_ever_stuck(now) and not (news or (old and _is_ever_stuck(old))):
        news.append("it is stuck before it shows what is required")
    return list(dict.fromkeys(news))


def _mended(now: Scenario, old: Scenario) -> list[str]:
    # In a scenario that still fails, a check may merely have had nothing to judge.
    findings = (one for entry in now.entries for one in entry.result.findings)
    held = {one.id for one in findings if one.verdict == "held"} - {one.id for one in now.troubles}
    return sorted({one.check for one in old.troubles if one.id in held or now.outcome == "held"})


def _change(scenario: Scenario, text: str) -> Change:
    entry = scenario.worst
    anchor = None if scenario.outcome == "skipped" else entry.anchor
    return Change(entry.name, entry.result.target, text, anchor)


def _by_identity(runs: list[Run]) -> dict[tuple[str, str], Scenario]:
    return {(one.worst.result.scenario, one.worst.result.target): one for one in scenarios_of(runs)}


def _is_ever_skipped(scenario: Scenario) -> bool:
    return any(entry.result.skipped is not None for entry in scenario.entries)


def _is_ever_stuck(scenario: Scenario) -> bool:
    return any(one.is_stuck and one.decides(one.unshown) for _, one, _ in scenario.entries)
