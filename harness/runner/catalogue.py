"""The shipped scenarios: where they are, which apply to a target, and how to run them anywhere."""

import inspect
import itertools
import os
import runpy
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from harness.errors import WrongUse
from harness.history.description import Capability, Description, vet_capabilities
from harness.results.result import Catalogue

_PACKAGE = Path(__file__).parent.parent


class Demands(NamedTuple):
    """What a scenario's markers say of it."""

    guarantees: tuple[str, ...]
    needs: tuple[Capability, ...]
    policies: tuple[str, ...]

    @classmethod
    def of(cls, marks: Iterable[pytest.Mark]) -> "Demands":
        """From the closest marker to the farthest. Needs add up, and guarantees do not."""
        marks = list(marks)
        declared = next((mark.args for mark in marks if mark.name == "rpc_guarantee"), ())
        needs = [mark for mark in marks if mark.name == "rpc_needs"]
        capabilities = tuple(name for mark in needs for name in mark.args)
        vet_capabilities(*capabilities)
        if strange := {key for mark in needs for key in mark.kwargs} - {"policy"}:
            raise WrongUse(f"rpc_needs takes capabilities and policy=, and no {min(strange)}=")
        policies = tuple(filter(None, (mark.kwargs.get("policy") for mark in needs)))
        return cls(declared, capabilities, policies)

    def apply_to(self, target: Description) -> bool:
        """One that needs only what the user could add does apply, and its skip says how."""
        within_reach = {*target.capabilities, *target.obtainable}
        return within_reach.issuperset(self.needs) and {*self.policies} <= {*target.policies}

    def unmet_by(self, target: Description) -> str | None:
        """Why a user's own scenario is skipped. A capability that is lacking says so itself."""
        if lacking := set(self.policies).difference(target.policies):
            return f"{target.name} has no policy {min(lacking)}"
        if self.guarantees and set(self.guarantees).isdisjoint(target.required):
            return f"{self.guarantees[0]} is not required of {target.name}; see --rpc-require"
        return None


def catalogue_folder() -> Path:
    # A wheel holds them inside the package; a checkout, beside it.
    folder = _PACKAGE / "scenarios"
    return folder if folder.exists() else _PACKAGE.parent / "scenarios"


def catalogue_of(target: Description) -> Catalogue:
    return Catalogue.of(target, (one.guarantees for one in _shipped() if one.apply_to(target)))


@cache
def _shipped() -> list[Demands]:
    """pytest cannot say, since it may have been asked to collect only some."""
    found: list[Demands] = []
    for file in catalogue_folder().rglob("test_*.py"):
        module = runpy.run_path(str(file))
        shared = [one.mark for one in module.get("pytestmark", ())]
        for name, test in module.items():
            if name.startswith("test_") and "farm" in inspect.signature(test).parameters:
                found += map(Demands.of, _cases([*getattr(test, "pytestmark", ()), *shared]))
    return found


def _cases(marks: list[Any]) -> Iterator[list[pytest.Mark]]:
    """The markers of each combination of parameters."""
    choices = [mark.args[1] for mark in marks if mark.name == "parametrize"]
    for case in itertools.product(*choices):
        yield [*(one.mark for value in case for one in getattr(value, "marks", ())), *marks]


def isolating_arguments() -> list[str]:
    """For pytest, so that no configuration, conftest, cache or plugin of the user's applies."""
    alone = ["-c", os.devnull, "--noconftest", "-p", "no:cacheprovider"]
    plugins = ["--disable-plugin-autoload", "-p", "rpcharness", "-p", "trio", "-p", "xdist"]
    plugins += ["-p", "no:unraisableexception"]  # Its hunt for garbage is a tenth of a short run.
    return [*alone, *plugins, f"--rootdir={catalogue_folder()}", "--import-mode=importlib"]
