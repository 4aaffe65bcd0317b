"""A target's known violations, as strict expected failures."""

import os
import re
import shutil
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import tomlkit
from msgspec import Struct, structs

from harness.checks.check import Finding, check_id
from harness.checks.death import job_is_dead
from harness.checks.faults import faults_fired
from harness.checks.recovery import service_returns
from harness.errors import WrongUse
from harness.results import Result
from harness.results.format1 import renamed
from harness.userfiles import read_versioned

FORMAT = 2
# Together, so that a hash sign in a string and a quote in a comment are both passed over.
_STRING_OR_COMMENT = re.compile(r""""(?:\\.|[^"\\])*"|'[^']*'|(#.*)""")


class Expectations(Struct, forbid_unknown_fields=True):
    """What an expectations file holds."""

    format: int = FORMAT
    violations: dict[str, dict[str, list[str]]] = {}  # Checks, by target and scenario.
    sometimes: dict[str, dict[str, list[str]]] = {}  # Likewise, where the system is inconsistent.

    @classmethod
    def read(cls, path: Path) -> "Expectations":
        return read_versioned(path, "toml", cls, "expectations file", FORMAT, older={1: _migrate})

    @classmethod
    def read_all(cls, paths: Iterable[Path]) -> "Expectations":
        merged = cls()
        for path in dict.fromkeys(paths):
            one = cls.read(path)
            if both := one.targets & merged.targets:
                raise WrongUse(f"{path} and an earlier expectations file both have {min(both)}")
            merged.violations |= one.violations
            merged.sometimes |= one.sometimes
        return merged

    @property
    def targets(self) -> set[str]:
        return {*self.violations, *self.sometimes}

    def left_to_chance(self, result: Result) -> set[str]:
        """The ids of those checks."""
        return set(map(check_id, self.sometimes.get(result.target, {}).get(result.scenario, [])))

    def apply(self, result: Result) -> Result:
        """Mark the violations that are known. One that has gone is a finding of its own."""
        known = self.violations.get(result.target, {}).get(result.scenario, [])
        accepted = *map(check_id, known), *self.left_to_chance(result)
        expected = [finding for finding in result.violations if finding.id in accepted]
        if any(finding.id == service_returns.id for finding in expected):
            # A device that never returns meets no further fault, and shows no remote job's death.
            follow = job_is_dead.id, faults_fired.id
            expected += [finding for finding in result.doubts if finding.id in follow]
        findings = [
            structs.replace(finding, expected="known") if finding in expected else finding
            for finding in result.findings
        ]
        for check in known:
            if not any(finding.id == check_id(check) for finding in result.violations):
                text = f"'{check}' is listed as violated, but was not; update the expectations file"
                findings.append(Finding("expectations", "inconclusive", text))
        return structs.replace(result, findings=findings)


def _migrate(fields: object) -> Expectations:
    """Format 1 differs only in the names of some scenarios."""
    old = msgspec.convert(fields, Expectations)
    violations, sometimes = (
        {target: {renamed(name): own for name, own in table.items()} for target, table in tables}
        for tables in (old.violations.items(), old.sometimes.items())
    )
    return Expectations(FORMAT, violations, sometimes)


def _upgraded(text: str) -> tomlkit.TOMLDocument:
    """Keys are renamed in the text, so that each keeps its place and its comments."""
    if tomlkit.parse(text)["format"] == 1:
        text = _STRING_OR_COMMENT.sub(_rename, text)
    document = tomlkit.parse(text)
    document["format"] = FORMAT
    return document


def _rename(found: re.Match[str]) -> str:
    if found[1] or not found[0][1:].startswith("test_"):
        return found[0]
    name = str(tomlkit.value(found[0]))
    return found[0] if renamed(name) == name else tomlkit.string(renamed(name)).as_string()


def update_expectations(path: Path, results: list[Result]) -> None:
    """Write down what was violated. All else in the file stays: comments, order, other entries."""
    # It may have been edited during the run.
    standing = Expectations.read(path) if path.exists() else Expectations()
    before = path.read_text(encoding="utf-8-sig") if path.exists() else f"format = {FORMAT}\n"
    document = _upgraded(before)
    for result in sorted(results, key=lambda result: (result.target, result.scenario)):
        if result.outcome in ("held", "violated"):
            _set_entry(document, result, standing.left_to_chance(result))
    text = document.as_string()
    if orphans := list((_comments(before) - _comments(text)).elements()):
        text = "\n".join(
            [text.rstrip(), "", "# From entries that have changed or gone:", *orphans, ""]
        )
    draft = (path := path.resolve()).with_name(f".{path.name}.{os.getpid()}")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft.write_text(text, encoding="utf-8")
    if path.exists():
        shutil.copymode(path, draft)
    draft.replace(path)


def _set_entry(document: tomlkit.TOMLDocument, result: Result, by_chance: set[str]) -> None:
    checks = [finding.check for finding in result.violations if finding.id not in by_chance]
    known = document.get("violations", {}).get(result.target, {})
    if set(checks) == set(known.get(result.scenario, ())):
        return
    if not checks:
        del known[result.scenario]
        return
    if "violations" not in document:
        document["violations"] = tomlkit.table(is_super_table=True)
    targets: Any = document["violations"]
    if result.target not in targets:
        targets[result.target] = {}
    targets[result.target][result.scenario] = checks


def _comments(text: str) -> Counter[str]:
    found = _STRING_OR_COMMENT.findall(text)
    return Counter(comment.rstrip() for comment in found if comment)
