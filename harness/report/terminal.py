"""Results as plain text."""

from harness.report.causes import by_harm
from harness.report.verdicts import judge_targets
from harness.results import Result, Run

_EVIDENCE_SHOWN = 3


def printable(text: object) -> str:
    """Spell out control characters, which could drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def explain(result: Result) -> str:
    """Why one scenario did not hold."""
    lines = []
    for finding in (*by_harm(result), *result.doubts):
        note = "" if result.decides(finding.guarantees) else " (not required)"
        lines.append(
            f"{finding.check}: {finding.verdict}{' (known)' if finding.expected else note}"
        )
        for evidence in finding.evidence[:_EVIDENCE_SHOWN]:
            first, *rest = evidence.text.splitlines() or [""]
            lines.append(f"  at {evidence.t:.2f} s, {evidence.subject}: {first}")
            lines += [f"    {line}" for line in rest]
        if not finding.evidence:
            lines.append(f"  {finding.summary}")
        if more := len(finding.evidence[_EVIDENCE_SHOWN:]):
            lines.append(f"  and {more} more")
        if finding.verdict == "violated" and any(finding.guarantees):
            lines.append(f"  It breaks {' and '.join(filter(None, finding.guarantees))}.")
        remarks = []
        if finding.documented:
            remarks.append(f"  The system's manual says so: {finding.documented} {finding.link}")
        if finding.advice:
            remarks.append(f"  What to do: {finding.advice}")
        lines += [one for one in map(str.rstrip, remarks) if one not in lines]
    lines = lines or ["inconclusive: nothing happened that a check could judge"]
    if result.is_stuck and not any(result.decides(one.guarantees) for one in result.violations):
        lines.append("That kept the scenario from showing what is required.")
    again = f"To run it again: {result.command}"
    return "\n".join(map(printable, [result.title, *lines, again]))


def answers(runs: list[Run]) -> list[str]:
    """Each target's answer, and its scorecard. A soak, say, tries nothing that gives one."""
    lines = []
    for target in judge_targets(runs):
        if target.scores:
            lines.append(f"{target.question} {target.answer}. ({target.name})")
            for name, one in target.scores.items():
                lines.append(f"  {name:<22}{one.standing}" + f" ({one.detail})" * bool(one.detail))
            lines.append(f"  {target.extent}.")
            lines += [f"  {target.watch}"] * bool(target.watch)
    return list(map(printable, lines))


def tally(runs: list[Run]) -> str:
    """One line for each target. A scenario counts once, however often it ran."""
    lines = []
    for target in sorted(judge_targets(runs), key=lambda target: target.name):
        counts = ", ".join(f"{count} {name}" for name, count in sorted(target.counts.items()))
        violations = [finding for result in target.results for finding in result.violations]
        if violations and all(finding.expected for finding in violations):
            counts += " (all known)"
        elif violations and not target.is_broken:
            counts += " (of nothing that is required)"
        lines.append(f"{target.name}: {counts}" + f", in {target.runs} runs" * (target.runs > 1))
    return "\n".join(map(printable, lines))
