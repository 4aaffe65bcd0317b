"""What one scenario showed of one target."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from harness.checks.check import Finding
from harness.guarantees import shown_by_finishing, tried_by
from harness.history.description import QUESTION, Description, Words
from harness.history.ledger import Ledger
from harness.results.answers import Answer
from harness.results.devices import DeviceAccount
from harness.results.measures import Measures
from harness.results.timeline import Timeline

Outcome = Literal["held", "violated", "inconclusive", "skipped"]


class Promise(Struct, frozen=True, array_like=True):
    """One guarantee of a target, and how many scenarios try it."""

    guarantee: str
    meaning: str
    scenarios: int


class Catalogue(Struct, frozen=True):
    """The shipped scenarios that apply to a target, whether or not they all ran."""

    size: int  # Of those that try a required guarantee.
    promises: tuple[Promise, ...]

    @classmethod
    def of(cls, target: Description, scenarios: Iterable[Sequence[str]]) -> "Catalogue":
        """From the guarantees that each scenario declares."""
        tried = list(map(tried_by, scenarios))
        counts = Counter(name for names in tried for name in names)
        promises = (Promise(name, text, counts[name]) for name, text in target.guarantees.items())
        return cls(sum(not names.isdisjoint(target.required) for names in tried), tuple(promises))


class Result(Struct, frozen=True):
    """One scenario on one target."""

    scenario: str  # Its name, by which commands and files know it.
    target: str
    simulated: bool
    title: str = ""
    command: str = ""  # That reproduces it.
    findings: list[Finding] = []
    skipped: str | None = None  # The reason.
    duration_s: float = 0  # On the target's clock.
    timeline: Timeline = Timeline()
    measures: Measures = Measures()
    ledger: Ledger = Ledger()
    figures: dict[str, float] = {}
    notes: list[str] = []
    device: str | None = None  # The one that `rpcharness check` tried.
    question: str = QUESTION
    words: Words = Words()
    answer: Answer | None = None  # Its cell in the table of systems.
    devices: list[DeviceAccount] = []  # Worst first.
    about: str = ""  # More than its title says.
    guarantees: tuple[str, ...] = ()  # That it was written for.
    # None: whatever it finds decides, as in a soak or in format 1, which named no guarantees.
    required: tuple[str, ...] | None = None
    catalogue: Catalogue | None = None  # If it is part of one.
    is_stuck: bool = False  # A violation kept it from its end.

    @property
    def violations(self) -> list[Finding]:
        """Of the target. What a negative control provokes is not among them."""
        violated = (finding for finding in self.findings if finding.verdict == "violated")
        return [finding for finding in violated if finding.expected != "control"]

    @property
    def doubts(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.verdict == "inconclusive"]

    @property
    def outcome(self) -> Outcome:
        if self.skipped is not None:
            return "skipped"
        if self.violations:
            return "violated"
        held = any(finding.verdict == "held" for finding in self.findings)
        return "held" if held and not self.doubts else "inconclusive"

    @property
    def unshown(self) -> set[str]:
        """The guarantees that it tried, and can say nothing for."""
        names = {name for doubt in self.doubts for name in doubt.guarantees}
        if "" in names or (self.outcome == "inconclusive" and not names):
            return names | tried_by(self.guarantees) | {""}
        if self.is_stuck:
            names |= shown_by_finishing(self.guarantees) if self.guarantees else {""}
        return names

    def decides(self, guarantees: Iterable[str]) -> bool:
        """Whether trouble with any of these counts towards the answer and the exit status."""
        return any(
            self.required is None or not name or name in self.required for name in guarantees
        )

    @property
    def is_as_expected(self) -> bool:
        """Whether CI may stay green: whatever did not hold was known not to, or is not required."""
        troubles = *self.violations, *self.doubts
        if any(not one.expected and self.decides(one.guarantees) for one in troubles):
            return False
        return any(one.expected for one in self.findings) or not self.decides(self.unshown)
