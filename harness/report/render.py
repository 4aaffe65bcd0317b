"""Filling the templates. Both escape everything that they are given."""

import re
from typing import Any

import jinja2
import msgspec

from harness.checks.check import Finding
from harness.report import statistics
from harness.report.causes import by_harm
from harness.report.changes import find_changes
from harness.report.comparison import compare
from harness.report.entries import in_order
from harness.report.figures import own_figures, side_by_side
from harness.report.terminal import printable
from harness.report.verdicts import by_guarantee, guarantees_of, judge_targets, shared_question
from harness.results import Run
from harness.results.timeline import Timeline

MARKS = {"held": "✓", "violated": "✗", "inconclusive": "?", "skipped": "○", "not applicable": "○"}
_TONES = {
    "kept": "held",
    "broken": "violated",
    "not shown": "inconclusive",
    "does not apply": "skipped",
}


def render_page(runs: list[Run], baseline: list[Run] | None) -> str:
    return render("runs.html", _facts(runs, baseline))


def render_markdown(runs: list[Run], baseline: list[Run] | None) -> str:
    return render("summary.md", _facts(runs, baseline))


def _facts(runs: list[Run], baseline: list[Run] | None) -> dict[str, Any]:
    runs = in_order(runs)
    targets = judge_targets(runs)
    entries = [entry for target in targets for entry in target.entries]
    return {
        "runs": runs,
        "entries": entries,
        "targets": targets,
        "question": shared_question(targets),
        "guarantees": guarantees_of(targets),
        "comparison": compare(entries),
        "other_policies": compare(entries, other_policies=True),
        "changes": None if baseline is None else find_changes(runs, baseline),
    }


def render(template: str, facts: dict[str, Any], package: str = __package__) -> str:
    """The templates of another package may build on ours."""
    is_page = template.endswith(".html")
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(one) for one in (package, __package__)]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        autoescape=is_page,
        finalize=None if is_page else _escape_markdown,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {"duration": statistics.duration, "chart": _chart, "by_harm": by_harm}
    environment.globals |= {
        "marks": MARKS,
        "tones": _TONES,
        "by_guarantee": by_guarantee,
        "own_figures": own_figures,
        "summarise": statistics.summarise,
        "side_by_side": side_by_side,
    }
    return environment.get_template(template).render(**facts)


def _escape_markdown(value: object) -> str:
    if hasattr(value, "__html__"):  # The template has marked it safe.
        return str(value)
    # An entity, unlike a backslash, also stops links and mentions from being made of plain text.
    return re.sub(
        r"[\\`*\[\]<>&|~#@$!]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.",
        lambda found: f"&#{ord(found[0])};",
        printable(value),
    )


def _chart(timeline: Timeline, end: float, findings: list[Finding], **clock: object) -> object:
    violations = [
        (evidence.subject, evidence.t, "violation", f"{finding.check}: {evidence.text}")
        for finding in findings
        if finding.verdict == "violated"
        for evidence in finding.evidence
    ]
    fields = {name: getattr(timeline, name) for name in ("spans", "counters", "queues", "progress")}
    facts = {"lanes": list(timeline.lanes), "marks": [*timeline.marks, *violations], "end": end}
    return msgspec.to_builtins(fields | facts | clock)
