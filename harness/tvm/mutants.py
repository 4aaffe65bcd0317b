"""Seeded defects: plausible mistakes in a copy of the stack, each of which a check must catch."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

import rpcstack
from harness.results import FILE_NAME, Result, Run
from harness.runner import OWN_ASSERTIONS
from harness.runner.catalogue import catalogue_folder, isolating_arguments

_LONGEST_HUNT_S = 600
_A_GOOD_TRIAL = "test_a_good_job"
# Any check would notice a stack that raises one of these, and that would prove nothing.
_SLIP = re.compile(r"\b(Name|UnboundLocal|Attribute|Import|Syntax|Type)Error\b[^\"\\]*")


class Edit(msgspec.Struct, frozen=True, array_like=True):
    """A replacement of text that occurs once in one of the stack's files."""

    file: str
    old: str
    new: str


class Mutant(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One seeded defect."""

    name: str
    check: str  # That must be violated,
    scenario: str  # in this one. It is named without its file and its target.
    edits: list[Edit]
    target: str = "sim"  # "rpcstack" if only real processes show it.

    def apply(self, package: Path) -> None:
        for edit in self.edits:
            source = (package / edit.file).read_text()
            if source.count(edit.old) != 1:
                raise LookupError(f"'{self.name}' no longer fits {edit.file}: {edit.old!r}")
            (package / edit.file).write_text(source.replace(edit.old, edit.new))


def all_mutants() -> list[Mutant]:
    files = sorted(Path(__file__).with_name("defects").glob("*.toml"))
    shape = dict[str, list[Mutant]]
    tables = (msgspec.toml.decode(file.read_bytes(), type=shape) for file in files)
    return [mutant for table in tables for mutant in table["mutant"]]


def find_escape(mutant: Mutant) -> str | None:
    """Why this defect does not count as caught, if it does not."""
    with tempfile.TemporaryDirectory(prefix="rpcharness-") as folder:
        saved = _run_scenarios(mutant, Path(folder))
        if not saved.exists():
            return "the stack no longer starts, or there is no such scenario"
        if slip := _SLIP.search(saved.read_text(encoding="utf-8")):
            return f"it is only a slip: {slip[0]}"
        good, *hunted = Run.read(saved).results
    if not _has_served(good):
        return "the stack no longer serves a good trial"
    violated = [finding.check for result in hunted for finding in result.violations]
    if mutant.check not in violated:
        return f"'{mutant.check}' was not violated; these were: {'; '.join(violated) or 'none'}"
    return None


def find_escape_with_control(mutant: Mutant) -> str | None:
    """For a new defect, whose scenario may not have been seen to hold on the sound stack."""
    if not find_escape(msgspec.structs.replace(mutant, edits=[])):
        return f"'{mutant.check}' is violated without the defect too"
    return find_escape(mutant)


def _run_scenarios(mutant: Mutant, folder: Path) -> Path:
    """On a copy of the stack. Return where the results should be."""
    shutil.copytree(Path(rpcstack.__file__).parent, folder / "rpcstack")
    mutant.apply(folder / "rpcstack")
    nodes = [_node(scenario, mutant.target) for scenario in (_A_GOOD_TRIAL, mutant.scenario)]
    command = [sys.executable, "-m", "pytest", *nodes, *isolating_arguments()]
    search_path = os.pathsep.join(filter(None, (str(folder), os.environ.get("PYTHONPATH"))))
    subprocess.run(
        [*command, f"--rpc-target={mutant.target}"],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": search_path},
        capture_output=True,
        timeout=_LONGEST_HUNT_S,
    )
    return folder / "reports" / FILE_NAME


def _node(scenario: str, target: str) -> str:
    """As pytest names it."""
    function, bracket, parameters = scenario.partition("[")
    files = catalogue_folder().rglob("test_*.py")
    file = next((one for one in files if f"def {function}(" in one.read_text("utf-8")), "")
    return f"{file}::{function}[{target}{f'-{parameters}' if bracket else ']'}"


def _has_served(result: Result) -> bool:
    has_failed = any(finding.check == OWN_ASSERTIONS for finding in result.violations)
    return result.measures.trials > 0 and not result.measures.lost and not has_failed
