"""A target's known violations, as strict expected failures."""

from pathlib import Path

import msgspec
from msgspec import Struct, structs

from harness.checks.check import Finding
from harness.results import Result
from harness.userfiles import read_versioned

FORMAT = 1


class Expectations(Struct, forbid_unknown_fields=True):
    """What an expectations file holds."""

    format: int = FORMAT
    violations: dict[str, dict[str, list[str]]] = {}  # Checks, by target and scenario.

    @classmethod
    def read(cls, path: Path) -> "Expectations":
        return read_versioned(path, "toml", cls, "expectations file", FORMAT)

    def write(self, path: Path) -> None:
        path.write_bytes(msgspec.toml.encode(self, order="deterministic"))

    def apply(self, result: Result) -> Result:
        """Mark the violations that are known. One that has gone is a finding of its own."""
        known = self.violations.get(result.target, {}).get(result.scenario, [])
        findings = [
            structs.replace(finding, expected="known")
            if finding in result.violations and finding.check in known
            else finding
            for finding in result.findings
        ]
        for check in known:
            if not any(finding.check == check for finding in result.violations):
                text = f"'{check}' is listed as violated, but was not; update the expectations file"
                findings.append(Finding("expectations", "inconclusive", text))
        return structs.replace(result, findings=findings)

    def learn(self, results: list[Result]) -> None:
        """Scenarios that did not run keep their entries."""
        for result in results:
            scenarios = self.violations.setdefault(result.target, {})
            scenarios.pop(result.scenario, None)
            if result.violations:
                scenarios[result.scenario] = [finding.check for finding in result.violations]
        self.violations = {target: known for target, known in self.violations.items() if known}
