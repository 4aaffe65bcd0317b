"""From `--rpc-target NAME|FILE` to a target. Only here does the engine meet the systems."""

from pathlib import Path

from harness import systems
from harness.drivers.blocking.loading import DriverChoice
from harness.errors import WrongUse
from harness.farm.target import Target
from harness.runner.driven import DrivenTarget
from harness.tvm import description as tvm
from harness.tvm.file import FarmFile
from harness.tvm.processes.target import ProcessFarm
from harness.tvm.simulation.repeatable import vet_trio
from harness.tvm.simulation.target import SIMULATIONS, Simulation

DEFAULT = ("rpcstack", "sim")
GUARANTEES = tvm.GUARANTEES  # That any system has.
PACKAGES = ("apache-tvm", *systems.PACKAGES)  # Whose versions a run notes.
_HERE = Path(__file__).parent
_FILES = *_HERE.glob("tvm/targets/*.toml"), *_HERE.glob("systems/*/targets/*.toml")
BUILT_IN = dict(sorted((path.stem, path) for path in _FILES))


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
    file = FarmFile.read(path)
    try:
        if file.driver is None or file.driver == tvm.DRIVER:
            return ProcessFarm(path.stem, file, folder)
        file.vet_as_no_farm()
        choice = _choose_driver(file.driver, file.job)
        system = choice.describe(folder, file.environment, file.addresses)
        return DrivenTarget(path.stem, FarmFile.read(path, system.limits), folder, choice, system)
    except ValueError as error:
        raise WrongUse(f"cannot use the {title}: {error}") from None


def _choose_driver(name: str, settings: dict[str, object]) -> DriverChoice:
    built_in = {"command": "harness.drivers.command:CommandDriver", **systems.DRIVERS}
    if name not in built_in and ":" not in name:
        known = ", ".join((tvm.DRIVER, *built_in))
        raise ValueError(f"there is no driver {name!r}; use {known} or module:Class")
    return DriverChoice(name, settings, built_in.get(name))
