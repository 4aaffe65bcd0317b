"""Seeded defects: plausible mistakes in a copy of the stack, which the scenarios must catch."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import msgspec

import rpcstack
from harness.checks import STANDARD
from harness.results import FILE_NAME, Result, Run
from harness.runner.catalogue import catalogue_arguments

_LONGEST_HUNT_S = 600
_PLUGIN = "harness.plugin.stop_when_caught"


class Edit(msgspec.Struct, frozen=True, array_like=True):
    """A replacement of text that occurs once in one of the stack's files."""

    file: str
    old: str
    new: str


class Mutant(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One seeded defect."""

    name: str
    edits: list[Edit]
    # For a defect that only real processes show: the scenarios to try, as for `pytest -k`.
    real: str | None = None

    def apply(self, package: Path) -> None:
        for edit in self.edits:
            source = (package / edit.file).read_text()
            if source.count(edit.old) != 1:
                raise LookupError(f"'{self.name}' no longer fits {edit.file}: {edit.old!r}")
            (package / edit.file).write_text(source.replace(edit.old, edit.new))


class Catch(NamedTuple):
    """The scenario and the checks that saw a seeded defect."""

    scenario: str
    checks: list[str]


def all_mutants() -> list[Mutant]:
    text = Path(__file__).with_suffix(".toml").read_bytes()
    return msgspec.toml.decode(text, type=dict[str, list[Mutant]])["mutant"]


def hunt(mutant: Mutant) -> Catch | None:
    """Run the ordinary scenarios on the defective stack, up to the first violated check."""
    with tempfile.TemporaryDirectory(prefix="rpcharness-") as folder:
        package = Path(folder, "rpcstack")
        shutil.copytree(Path(rpcstack.__file__).parent, package)
        mutant.apply(package)
        # An exploration would spend minutes shrinking its catch.
        keywords = mutant.real or "not exploration"
        target = [f"--rpc-target={'rpcstack' if mutant.real else 'sim'}", "-k", keywords]
        command = [sys.executable, "-m", "pytest", *catalogue_arguments(), *target, "-p", _PLUGIN]
        search_path = os.pathsep.join(filter(None, (folder, os.environ.get("PYTHONPATH"))))
        env = os.environ | {"PYTHONPATH": search_path}
        ran = subprocess.run(
            command, cwd=folder, env=env, capture_output=True, text=True, timeout=_LONGEST_HUNT_S
        )
        saved = Path(folder, "reports", FILE_NAME)
        if not saved.exists():
            raise RuntimeError(f"no scenario ran on '{mutant.name}':\n{ran.stdout}{ran.stderr}")
        results = Run.read(saved).results
    return next(filter(None, map(find_catch, results)), None)


def find_catch(result: Result) -> Catch | None:
    """A scenario's own assertion is no catch: a check must see the defect from outside."""
    names = {check.name for check in STANDARD}
    checks = [finding.check for finding in result.violations if finding.check in names]
    return Catch(result.scenario, checks) if checks else None
