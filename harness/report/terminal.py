"""Results as plain text."""

from harness.report.causes import by_harm
from harness.report.statistics import duration
from harness.report.verdicts import judge_targets
from harness.results import Result, Run
from harness.results.night import Night

_EVIDENCE_SHOWN = 3


def printable(text: object) -> str:
    """Spell out control characters, which could drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def explain(result: Result) -> str:
    """Why one scenario did not hold."""
    lines = []
    for finding in (*by_harm(result), *result.doubts):
        known = " (known)" if finding.expected else ""
        lines.append(f"{finding.check}: {finding.verdict}{known}")
        for evidence in finding.evidence[:_EVIDENCE_SHOWN]:
            first, *rest = evidence.text.splitlines() or [""]
            lines.append(f"  at {evidence.t:.2f} s, {evidence.subject}: {first}")
            lines += [f"    {line}" for line in rest]
        if not finding.evidence:
            lines.append(f"  {finding.summary}")
        if more := len(finding.evidence[_EVIDENCE_SHOWN:]):
            lines.append(f"  and {more} more")
        remarks = []
        if finding.documented:
            remarks.append(f"  The system's manual says so: {finding.documented} {finding.link}")
        if finding.advice:
            remarks.append(f"  What to do: {finding.advice}")
        lines += [one for one in map(str.rstrip, remarks) if one not in lines]
    lines = lines or ["inconclusive: nothing happened that a check could judge"]
    return "\n".join(map(printable, [*lines, f"To run it again: {result.command}"]))


def answers(runs: list[Run]) -> list[str]:
    """Each target's answer, and what it rests on. A soak, say, tries nothing that gives one."""
    lines = []
    for target in judge_targets(runs):
        if any(one.catalogue_size or one.device for one in target.results):
            lines.append(f"{target.question} {target.answer}. ({target.name})")
            lines += [f"  {line}" for line in (*target.coverage.sentences(), f"{target.extent}.")]
    return list(map(printable, lines))


def tally(runs: list[Run]) -> str:
    """One line for each target. A scenario counts once, however often it ran."""
    lines = []
    for target in sorted(judge_targets(runs), key=lambda target: target.name):
        counts = ", ".join(f"{count} {name}" for name, count in sorted(target.counts.items()))
        violations = [finding for result in target.results for finding in result.violations]
        if violations and all(finding.expected for finding in violations):
            counts += " (all known)"
        lines.append(f"{target.name}: {counts}" + f", in {target.runs} runs" * (target.runs > 1))
    return "\n".join(map(printable, lines))


def headline(night: Night) -> str:
    """A real night, in a sentence or three."""
    sessions, devices = _count(night.sessions, "session"), _count(len(night.devices), "device")
    sentences = [f"{sessions} on {devices} in {duration(night.duration_s)}."]
    if night.troubled:
        worst = night.troubled[0]
        sentences.append(
            f"{_count(len(night.troubled), 'device')} had trouble, and the worst was {worst.name}, "
            f"which lost {duration(worst.lost_s)}."
        )
    if night.tracker_restarts:
        times = _count(night.tracker_restarts, "time")
        sentences.append(
            f"The tracker was down {times}, for up to {duration(night.tracker_down_s)}."
        )
    return " ".join(sentences if sentences[1:] else [*sentences, "The tracker saw no trouble."])


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
