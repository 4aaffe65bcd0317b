"""Which targets a test runs on: its marker's, or else the flag's, the ini file's or the default."""

import difflib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import pytest

from harness.errors import Stuck, WrongUse, gist
from harness.farm.farm import Farm
from harness.farm.target import Target
from harness.kernels.library import good
from harness.lookup import DEFAULT, find_target, locate_target
from harness.results.result import Catalogue
from harness.runner import run_scenario
from harness.runner.catalogue import catalogue_of

_MARKER = "rpc_target"


@dataclass(eq=False)
class ChosenTarget:
    """A target of this run. It is the parameter of each test that uses it."""

    target: Target
    argument: str  # That names it from any folder.

    @property
    def name(self) -> str:
        return self.target.description.name

    @cached_property
    def catalogue(self) -> Catalogue:
        return catalogue_of(self.target.description)

    @cached_property
    def problem(self) -> str | None:
        """It is started once to see, unless its programs are this package's own."""
        if self.argument not in DEFAULT:
            farm = Farm(self.target)
            try:
                run_scenario(farm, partial(_try_a_good_job, farm), checks=())
            except WrongUse as error:
                return str(error)
        return None


class TargetChooser:
    """Finds each target once, and only when a test needs it. Its methods raise WrongUse."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._found: dict[str, ChosenTarget] = {}

    def default(self) -> list[ChosenTarget]:
        config, here = self._config, self._config.invocation_params.dir
        if given := config.getoption("rpc_target"):
            return self._find_all(given, here)
        folder = config.inipath.parent if config.inipath else here
        return self._find_all(config.getini("rpc_targets") or DEFAULT, folder)

    def of(self, test: pytest.Item) -> list[ChosenTarget]:
        """A marker that is passed over would leave a green test that tried another system."""
        for name in {mark.name for mark in test.iter_markers()} - {_MARKER}:
            if difflib.get_close_matches(name, [_MARKER], cutoff=0.9):
                raise WrongUse(f"{test.name} has the marker {name}; did you mean {_MARKER}?")
        if not (marks := list(test.iter_markers_with_node(_MARKER))):
            return self.default()
        names: list[str] = []
        for mark in (mark for node, mark in marks if node is marks[0][0]):  # The closest win.
            are_names = all(isinstance(one, str | os.PathLike) for one in mark.args)
            if mark.kwargs or not (mark.args and are_names):
                raise WrongUse(f'write the marker of {test.name} as {_MARKER}("mine.toml", ...)')
            names += map(os.fspath, mark.args)
        return self._find_all(names, test.path.parent)

    def _find_all(self, names: Iterable[str], folder: Path) -> list[ChosenTarget]:
        return list(dict.fromkeys(self._find(name, folder) for name in names))

    def _find(self, name: str, folder: Path) -> ChosenTarget:
        argument = locate_target(name, folder)
        if argument not in self._found:
            chosen = ChosenTarget(target := find_target(name, folder), argument)
            target.require_only(self._config.getoption("rpc_require"))
            if any(chosen.name == other.name for other in self._found.values()):
                raise WrongUse(f"two targets are named {chosen.name}; set name in {name}")
            if chosen.target.description.most_devices and self._count_workers() > 1:
                raise WrongUse(
                    f"scenarios side by side would fight over the device(s) of {chosen.name}; run "
                    "one at a time, with --jobs 1 or without -n"
                )
            self._found[argument] = chosen
        return self._found[argument]

    def _count_workers(self) -> int:
        if worker := getattr(self._config, "workerinput", None):
            return int(worker["workercount"])
        return self._config.getoption("numprocesses", None) or 1


async def _try_a_good_job(farm: Farm) -> None:
    """If even this fails, the set-up is at fault, and no scenario would say anything true."""
    device, name = await farm.add_device(), farm.target.name
    try:
        ended = await farm.attempt(good)
    except Stuck:
        raise WrongUse(
            f"the server of {name} seems ready, but takes no job at {device.address}; check "
            "that it listens there, and any forward on the way"
        ) from None
    if ended.outcome != "ok":
        hint = farm.system.setup_advice
        raise WrongUse(
            f"the server of {name} cannot run a good job; {hint} ({gist(ended.message)})"
        )
