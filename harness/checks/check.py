"""What a check is: a pure function of a history, which yields one case for each thing it judged."""

import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from harness.guarantees import broken_by
from harness.history import History
from harness.history.description import Capability, vet_capabilities
from harness.history.remarks import Link

Verdict = Literal["held", "violated", "inconclusive", "not applicable"]
# Users may give either name to a check, whatever their system.
_SYNONYMS = {"registers again": "service returns", "tuning continues": "work continues"}


def check_id(name: str) -> str:
    """What a check is known by, in whichever words its system names it."""
    return _SYNONYMS.get(name, name).replace(" ", "-")


class Evidence(Struct, frozen=True):
    """Something that was seen, with when and where."""

    t: float
    subject: str
    text: str
    guarantee: str = ""  # That it counts against. A check may leave it to its own.


class Violation(Evidence, frozen=True):
    """The history shows that this case went wrong."""


class Doubt(Evidence, frozen=True):
    """The history cannot settle this case."""


class Held:
    """The history shows that this case went right. Not None, which a slip could yield."""


HELD = Held()
Case = Violation | Doubt | Held
Judge = Callable[[History], Iterable[Case]]


class Harm(NamedTuple):
    """What a violation means to a user."""

    rank: int  # Wrong results are below 10, lost service below 20. A cause precedes its effects.
    headline: str


class Finding(Struct, frozen=True):
    """What one check made of one history."""

    check: str  # Its name, in the system's words.
    verdict: Verdict
    summary: str
    evidence: list[Evidence] = []
    advice: str = ""
    # A violation that was announced: by a negative control, or by an expectations file.
    expected: Literal["control", "known"] | None = None
    documented: str = ""  # What the system's own manual says, if it admits to this violation.
    link: Link = ""  # To that page.
    id: str = ""
    harm: Harm | None = None

    def __post_init__(self) -> None:
        structs.force_setattr(self, "id", self.id or check_id(self.check))

    @property
    def guarantees(self) -> list[str]:
        """That it counts against. An empty name is for what counts whichever are required."""
        return list(dict.fromkeys(one.guarantee for one in self.evidence)) or [""]


@dataclass(frozen=True)
class Check:
    """A named judge of histories. Calling it gives its Finding."""

    name: str
    judge: Judge
    advice: str = ""
    needs: Capability | None = None
    guarantee: str = ""
    harm: Harm | None = None

    def __post_init__(self) -> None:
        if self.needs is not None:
            vet_capabilities(self.needs)

    @property
    def id(self) -> str:
        return check_id(self.name)

    def also(self, more: Judge) -> "Check":
        """The same check, with more cases that only one system has."""
        return replace(self, judge=lambda history: chain(self.judge(history), more(history)))

    def __call__(self, history: History) -> Finding:
        if self.needs and self.needs not in history.target.capabilities:
            return Finding(self.name, "not applicable", f"the target lacks '{self.needs}'")
        try:
            cases = list(self.judge(history))
        except Exception:
            crash = Evidence(history.end, "harness", traceback.format_exc())
            return Finding(self.name, "inconclusive", "the check crashed", [crash])
        if strays := [case for case in cases if not isinstance(case, Case)]:
            text = (
                f"the check yielded {strays[0]!r:.80}; it must yield HELD, a Violation or a Doubt"
            )
            return Finding(self.name, "inconclusive", text)
        violations: list[Evidence] = [case for case in cases if isinstance(case, Violation)]
        doubts: list[Evidence] = [case for case in cases if isinstance(case, Doubt)]
        if violations:
            summary = violations[0].text
            return Finding(self.name, "violated", summary, violations, self.advice, harm=self.harm)
        if doubts:
            return Finding(self.name, "inconclusive", doubts[0].text, doubts)
        if not cases:
            return Finding(self.name, "not applicable", "nothing of the kind happened")
        return Finding(self.name, "held", f"in {len(cases)} case{'s' * (len(cases) > 1)}")


def check(
    name: str,
    *,
    advice: str = "",
    needs: Capability | None = None,
    guarantee: str = "",
    harm: Harm | None = None,
) -> Callable[[Judge], Check]:
    """Make a Check of a generator of HELD, Violation and Doubt. `advice` says what to do."""
    return lambda judge: Check(name, judge, advice, needs, guarantee, harm)


def attribute(finding: Finding, of_check: str, hazard: str) -> Finding:
    """Give each piece of its evidence the one guarantee that it counts against."""
    evidence = [
        structs.replace(one, guarantee=broken_by(of_check, one.guarantee, hazard))
        for one in finding.evidence
    ]
    return structs.replace(finding, evidence=evidence) if evidence else finding
