"""What a run leaves behind: a versioned JSON file, from which every report is made."""

import os
import platform
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from harness.checks.check import Finding
from harness.history.description import OVERNIGHT, TVM
from harness.history.ledger import Ledger
from harness.results.answers import Answer
from harness.results.devices import DeviceAccount
from harness.results.measures import Measures
from harness.results.timeline import Timeline
from harness.userfiles import read_versioned

FORMAT = 1
FILE_NAME = "results.json"

Outcome = Literal["held", "violated", "inconclusive", "skipped"]
_PACKAGES = ("rpc-watchdog-harness", "trio", "pytest", "hypothesis")
_SYSTEMS = ("apache-tvm", "grpcio", "gunicorn", "celery", "ray")


class Result(Struct, frozen=True):
    """One scenario on one target."""

    scenario: str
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
    question: str = OVERNIGHT  # That suits its target.
    answer: Answer | None = None  # Its cell in the table of systems.
    devices: list[DeviceAccount] = []  # Worst first.
    catalogue_size: int = 0  # If it is one of the shipped scenarios, how many those are.
    driver: str = TVM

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
    def is_as_expected(self) -> bool:
        """Whether CI may stay green: whatever did not hold was known not to."""
        is_known = all(finding.expected for finding in (*self.violations, *self.doubts))
        return is_known and self.outcome != "inconclusive"


class Run(Struct):
    """One invocation, on one machine."""

    format: int
    began: str
    seed: int
    versions: dict[str, str]
    machine: str
    load: list[float]  # The load average as it began, and as it was saved.
    results: list[Result] = []
    finished: bool = False

    @classmethod
    def begin(cls, seed: int) -> "Run":
        versions = {"python": platform.python_version()}
        for package in *_PACKAGES, *_SYSTEMS:
            with suppress(metadata.PackageNotFoundError):
                versions[package] = metadata.version(package)
        machine = f"{platform.system()} {platform.release()} {platform.machine()}"
        began = datetime.now(UTC).isoformat(timespec="seconds")
        return cls(FORMAT, began, seed, versions, f"{machine}, {os.cpu_count()} cores", [_load()])

    @property
    def has_judged(self) -> bool:
        return any(result.skipped is None for result in self.results)

    @classmethod
    def read(cls, path: Path) -> "Run":
        return read_versioned(path, "json", cls, "results file", FORMAT)

    def save(self, folder: Path) -> None:
        self.load[1:] = [_load()]
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / f".{FILE_NAME}.{os.getpid()}"
        draft.write_bytes(msgspec.json.encode(self))
        draft.replace(folder / FILE_NAME)


def _load() -> float:
    return round(os.getloadavg()[0], 2)
