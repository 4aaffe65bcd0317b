"""What a check is: a pure function of a history, which yields one case for each thing it judged."""

import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from harness.history import History
from harness.history.description import Capability, vet_capabilities
from harness.history.remarks import Link

Verdict = Literal["held", "violated", "inconclusive", "not applicable"]


class Evidence(Struct, frozen=True):
    """Something that was seen, with when and where."""

    t: float
    subject: str
    text: str


class Violation(Evidence, frozen=True):
    """The history shows that this case went wrong."""


class Doubt(Evidence, frozen=True):
    """The history cannot settle this case."""


class Held:
    """The history shows that this case went right. Not None, which a slip could yield."""


HELD = Held()
Case = Violation | Doubt | Held
Judge = Callable[[History], Iterable[Case]]


class Finding(Struct, frozen=True):
    """What one check made of one history."""

    check: str
    verdict: Verdict
    summary: str
    evidence: list[Evidence] = []
    advice: str = ""
    # A violation that was announced: by a negative control, or by an expectations file.
    expected: Literal["control", "known"] | None = None
    documented: str = ""  # What the system's own manual says, if it admits to this violation.
    link: Link = ""  # To that page.


@dataclass(frozen=True)
class Check:
    """A named judge of histories. Calling it gives its Finding."""

    name: str
    judge: Judge
    advice: str = ""
    needs: Capability | None = None

    def __post_init__(self) -> None:
        if self.needs is not None:
            vet_capabilities(self.needs)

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
            return Finding(self.name, "violated", violations[0].text, violations, self.advice)
        if doubts:
            return Finding(self.name, "inconclusive", doubts[0].text, doubts)
        if not cases:
            return Finding(self.name, "not applicable", "nothing of the kind happened")
        return Finding(self.name, "held", f"in {len(cases)} case{'s' * (len(cases) > 1)}")


def check(
    name: str, *, advice: str = "", needs: Capability | None = None
) -> Callable[[Judge], Check]:
    """Make a Check of a generator of HELD, Violation and Doubt. `advice` says what to do."""
    return lambda judge: Check(name, judge, advice, needs)
