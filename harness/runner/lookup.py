"""From `--rpc-target NAME|FILE` to a target."""

from pathlib import Path

import harness.targets
from harness.drivers.blocking import caller
from harness.drivers.blocking.loading import DriverChoice
from harness.errors import WrongUse
from harness.history.description import OVERNIGHT, TVM
from harness.simulation.repeatable import vet_trio
from harness.simulation.target import SIMULATIONS, Simulation
from harness.targets.file import TargetFile
from harness.targets.interface import Target
from harness.targets.process.launching import TargetCommands
from harness.targets.process.tracked import TrackedTarget
from harness.targets.process.trackerless import TrackerlessTarget
from harness.targets.system import System

DEFAULT = ("rpcstack", "sim")
_FOLDER = Path(harness.targets.__file__).with_name("builtin")
BUILT_IN = dict(sorted((path.stem, path) for path in _FOLDER.glob("*.toml")))


def locate_target(name: str, folder: Path) -> str:
    """A name for it that holds in any folder."""
    if name in SIMULATIONS or name in BUILT_IN:
        return name
    path = folder / name
    return str(path.parent.resolve() / path.name)  # If it is a link, its own name is the target's.


def find_target(name: str, folder: Path = Path()) -> Target:
    if name in SIMULATIONS:
        vet_trio()  # Once, and not in each scenario.
        return Simulation(name)
    if name in BUILT_IN:
        return _from_file(BUILT_IN[name], Path.cwd(), f"target {name}")
    path = folder / name
    if not path.exists() and path.suffix != ".toml":
        if Path(f"{path}.toml").exists():
            raise WrongUse(f"there is no target {name!r}: for the file, write {name}.toml")
        names = ", ".join([*SIMULATIONS, *BUILT_IN])
        raise WrongUse(f"there is no target {name!r}: use {names} or a file")
    return _from_file(path, path.absolute().parent, f"target file {path}")


def _from_file(path: Path, folder: Path, title: str) -> Target:
    """Its commands run in `folder`, and a driver of the user's own is found there."""
    file = TargetFile.read(path)
    choice, system = DriverChoice(file.driver, file.job), System(question=OVERNIGHT)
    try:
        if file.driver != TVM:
            system = choice.describe(folder, file.environment)
            file = TargetFile.read(path, system)
        file.vet(folder, system)
    except ValueError as error:
        raise WrongUse(f"cannot use the {title}: {error}") from None
    description, commands = file.describe(path.stem, system), TargetCommands(file, folder)
    if file.driver == TVM:
        return TrackedTarget(description, commands)
    return TrackerlessTarget(description, commands, system, caller.command(choice))
