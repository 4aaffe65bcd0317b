"""The table of systems: targets across, faults down, and a plain answer in each cell."""

import math
import re
from collections import defaultdict
from typing import NamedTuple

from harness.kernels.library import CARELESS, FAULTY
from harness.report.entries import WORST_FIRST, Entry
from harness.results.answers import Answer

_FIRST_ROWS = [f"a job {kernel.name}" for kernel in (*FAULTY, *CARELESS)]
_ALIKE_S = 1.5  # A system that looks once a second differs by that much from run to run.
_BAD_NEWS = re.compile("lives on|^only|never runs|told no|service stops")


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
    def gist(self) -> tuple[tuple[str, ...], ...]:
        """All but the times, which no two runs share."""
        return tuple(sorted({_words(answer, None) for answer in self.answers}))

    @property
    def latest_s(self) -> float:
        return max((answer.late_s or 0 for answer in self.answers), default=0)

    def is_like(self, other: "Cell") -> bool:
        return self.gist == other.gist and abs(self.latest_s - other.latest_s) < _ALIKE_S

    @property
    def alternatives(self) -> list[list[Phrase]]:
        """Several if runs differ. Each has the latest of its times."""
        times: dict[tuple[str, ...], list[float]] = defaultdict(list)
        examples = {}
        for answer in self.answers:
            examples[key := _words(answer, None)] = answer
            times[key] += [] if answer.late_s is None else [answer.late_s]
        return [
            [
                Phrase(text, bool(_BAD_NEWS.search(text)))
                for text in _words(examples[key], max(times[key], default=None))
            ]
            for key in self.gist
        ]


class Comparison(NamedTuple):
    """The whole table."""

    targets: list[str]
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
        return Comparison(self.targets, rows)


def compare(entries: list[Entry]) -> Comparison:
    found: dict[str, dict[str, list[Entry]]] = defaultdict(lambda: defaultdict(list))
    for entry in entries:
        if answer := entry.result.answer:
            found[answer.fault][entry.result.target].append(entry)
    targets = sorted({target for row in found.values() for target in row})
    faults = dict.fromkeys([*(fault for fault in _FIRST_ROWS if fault in found), *sorted(found)])
    return Comparison(
        targets, {fault: [Cell(found[fault][target]) for target in targets] for fault in faults}
    )


def _words(answer: Answer, late_s: float | None) -> tuple[str, ...]:
    job, told = answer.job, answer.told
    if late_s is not None:
        job += f" {math.ceil(late_s * 10) / 10:g} s late" if late_s > 0 else " before its limit"
    if answer.by_chance:
        told = f"{' or '.join(answer.by_chance)}, by chance"
    service = "serves on" if answer.serves_on else "service stops"
    return (job, f"told {told}", service) if told else (job, service)
