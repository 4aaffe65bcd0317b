"""The table of systems: targets across, faults down, and a plain answer in each cell."""

import math
from collections import defaultdict
from typing import NamedTuple

from harness.guarantees import MEANINGS
from harness.report.entries import WORST_FIRST, Entry
from harness.results.answers import Answer, JobFate, Told

_ALIKE_S = 1.5  # A system that looks once a second differs by that much from run to run.
_FATES: dict[JobFate, str] = {
    "child lives on": "its child lives on",
    "daemon lives on": "its daemon lives on",
    "all finish": "each good job finishes once",
    "some finish": "only {count} good jobs finish once",
}
_REASONS: dict[Told, str] = {
    "ok": "its result",
    "error": "the error",
    "exit": "exit code {status}",
    "crash": "signal {status}",
}


class Phrase(NamedTuple):
    """One part of an answer."""

    text: str
    is_bad: bool


class Cell(NamedTuple):
    """One target's results for one fault, in any number of runs."""

    entries: list[Entry]

    @property
    def answers(self) -> list[Answer]:
        return [entry.result.answer for entry in self.entries if entry.result.answer]

    @property
    def worst(self) -> Entry:
        return min(self.entries, key=lambda entry: WORST_FIRST.index(entry.result.outcome))

    @property
    def gist(self) -> tuple[tuple[Phrase, ...], ...]:
        """All but the times, which no two runs share."""
        return tuple(sorted({_words(answer, None) for answer in self.answers}))

    @property
    def latest_s(self) -> float:
        return max((answer.late_s or 0 for answer in self.answers), default=0)

    def is_like(self, other: "Cell") -> bool:
        return self.gist == other.gist and abs(self.latest_s - other.latest_s) < _ALIKE_S

    @property
    def alternatives(self) -> list[tuple[Phrase, ...]]:
        """Several if runs differ. Each has the latest of its times."""
        times: dict[tuple[Phrase, ...], list[float]] = defaultdict(list)
        examples = {}
        for answer in self.answers:
            examples[key := _words(answer, None)] = answer
            times[key] += [] if answer.late_s is None else [answer.late_s]
        return [_words(examples[key], max(times[key], default=None)) for key in self.gist]


class Comparison(NamedTuple):
    """The whole table."""

    columns: list[str]
    rows: dict[str, list[Cell]]  # By fault.

    def folded(self) -> "Comparison":
        """With one row for the faults that every target answers alike."""
        groups: list[list[str]] = []
        for fault, cells in self.rows.items():
            alike = (one for one in groups if all(map(Cell.is_like, cells, self.rows[one[0]])))
            if group := next(alike, None):
                group.append(fault)
            else:
                groups.append([fault])
        rows = {}
        for first, *others in groups:
            name = "; ".join([first, *(fault.removeprefix("a job ") for fault in others)])
            columns = zip(*(self.rows[fault] for fault in (first, *others)), strict=True)
            rows[name] = [Cell([e for cell in column for e in cell.entries]) for column in columns]
        return Comparison(self.columns, rows)


def compare(entries: list[Entry], *, other_policies: bool = False) -> Comparison:
    """Each target under its first policy, or else under each of its others."""
    order = {name: rank for rank, name in enumerate(MEANINGS)}
    found: dict[str, dict[str, list[Entry]]] = defaultdict(lambda: defaultdict(list))
    for entry in sorted(entries, key=lambda one: [order.get(x, 0) for x in one.result.guarantees]):
        if (answer := entry.result.answer) and bool(answer.policy) == other_policies:
            column = ", ".join(filter(None, (entry.result.target, answer.policy)))
            found[answer.fault][column].append(entry)
    columns = sorted({column for row in found.values() for column in row})
    rows = {fault: [Cell(row[column]) for column in columns] for fault, row in found.items()}
    return Comparison(columns, rows).folded()


def _words(answer: Answer, late_s: float | None) -> tuple[Phrase, ...]:
    job = _FATES.get(answer.job, answer.job).format(count=answer.count)
    if answer.count and answer.job != "some finish":
        job += f" after {answer.count} runs"
    if late_s is not None:
        job += f" {math.ceil(late_s * 10) / 10:g} s late" if late_s > 0 else " before its limit"
    is_bad = answer.job.endswith("lives on") or answer.job in ("never runs", "some finish")
    service = Phrase("serves on" if answer.serves_on else "service stops", not answer.serves_on)
    return Phrase(job, is_bad), *_told(answer), service


def _told(answer: Answer) -> list[Phrase]:
    if answer.by_chance:
        return [Phrase(f"told {' or '.join(answer.by_chance)}, by chance", False)]
    if not answer.told:
        return []
    reason = _REASONS.get(answer.told, answer.told).format(status=answer.status)
    code = f" ({answer.code})" * bool(answer.code)
    return [Phrase(f"told {reason}{code}", answer.told in ("no reason", "nothing"))]
