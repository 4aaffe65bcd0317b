"""From `--rpc-target NAME|FILE` to a target."""

from pathlib import Path

from msgspec import structs

import harness.targets
from harness.drivers.blocking import caller
from harness.drivers.blocking.loading import DriverChoice
from harness.errors import WrongUse
from harness.history.description import TVM
from harness.simulation.target import Simulation
from harness.targets.file import ServerTable, TargetFile
from harness.targets.interface import Target
from harness.targets.process.launching import TargetCommands
from harness.targets.process.tracked import TrackedTarget
from harness.targets.process.trackerless import TrackerlessTarget

DEFAULT = ("rpcstack", "sim")
_BUILT_IN = Path(harness.targets.__file__).with_name("builtin")


def find_target(name: str) -> Target:
    if name == "sim":
        return Simulation()
    built_in = {path.stem: path for path in sorted(_BUILT_IN.glob("*.toml"))}
    if name in built_in:
        return _from_file(built_in[name], Path.cwd())
    path = Path(name)
    if not path.exists() and path.suffix != ".toml":
        raise WrongUse(f"there is no target {name!r}: use sim, {', '.join(built_in)} or a file")
    return _from_file(path, path.absolute().parent)


def _from_file(path: Path, folder: Path) -> Target:
    """Its commands run in `folder`, and a driver of the user's own is found there."""
    file = TargetFile.read(path)
    choice = DriverChoice(file.driver, file.job)
    try:
        if file.driver != TVM:
            server = choice.find_server(folder, file.environment)
            if server and not file.server:
                file = structs.replace(file, server=ServerTable(server))
        file.vet(folder)
    except ValueError as error:
        raise WrongUse(f"cannot use the target file {path}: {error}") from None
    description, commands = file.describe(path.stem), TargetCommands(file, folder)
    if file.driver == TVM:
        return TrackedTarget(description, commands)
    return TrackerlessTarget(description, commands, caller.command(choice))
