"""Finding a Driver by its name, and checking its settings. As a script, it only tries that.

Only other processes import a driver, so that its libraries stay out of pytest's.
"""

import json
import os
import pkgutil
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_type_hints

import msgspec

from harness.drivers.driver import Driver
from harness.targets.commands import fill_known
from harness.targets.system import System
from rpcstack.shapes import convert

_IMPORT_S = 120
_STAND_IN = "@address of {}@"  # With no brace, since a driver takes those for its own.


class DriverChoice(NamedTuple):
    """A target file's `driver` and its [job] table."""

    name: str
    settings: dict[str, Any]
    built_in: str | None  # Its module:Class, if it is ours. It may need the extra of its name.

    def knowing(self, addresses: Mapping[str, object]) -> "DriverChoice":
        """With the addresses of its target's programs filled into its settings."""
        text = fill_known(json.dumps(msgspec.to_builtins(self.settings)), addresses)
        return self._replace(settings=json.loads(text))

    def to_text(self) -> str:
        return msgspec.json.encode(self).decode()

    @staticmethod
    def from_text(text: str) -> "DriverChoice":
        return msgspec.json.decode(text, type=DriverChoice)

    def describe(
        self, folder: Path, environment: dict[str, str], addresses: Sequence[str]
    ) -> System:
        """Load it in another process, and return what it says, or raise ValueError.

        The `addresses` are not known yet. Any that it puts into a command is a placeholder there.
        """
        standing_in = self.knowing({name: _STAND_IN.format(name) for name in addresses})
        try:
            ran = subprocess.run(
                [sys.executable, "-P", "-m", __name__, standing_in.to_text()],
                cwd=folder,
                env=os.environ | environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=_IMPORT_S,
            )
        except subprocess.TimeoutExpired:
            raise ValueError(f"importing the driver {self.name} took over {_IMPORT_S} s") from None
        _, is_marked, report = ran.stdout.rpartition("\0")  # Its module may print, too.
        if not is_marked:
            raise ValueError(f"importing the driver {self.name} ended with status {ran.returncode}")
        report = re.sub(_STAND_IN.format(r"([\w-]+)"), r"{\1}", report)
        problem, system = json.loads(report.partition("\n")[0])
        if problem:
            raise ValueError(problem)
        try:
            return msgspec.convert(system, System)
        except msgspec.ValidationError as error:
            raise ValueError(f"the driver {self.name} describes no System: {error}") from None

    def load(self) -> tuple[type[Driver], Any]:
        """Its class and its settings. The current folder must be the target file's."""
        driver = self._import()
        known = get_type_hints(driver.Settings)
        for key in self.settings:
            if key not in known:
                takes = ", ".join(known) or "none"
                raise ValueError(f"[job] has the unknown key {key!r}; {self.name} takes {takes}")
        try:
            return driver, convert(self.settings, driver.Settings)
        except ValueError as error:
            raise ValueError(f"in [job]: {error}") from None

    def _import(self) -> type[Driver]:
        if not self.built_in:
            # A worker that is spawned inherits the path, and must still find our package.
            hides_us = Path("harness").exists() or Path("harness.py").exists()
            sys.path.insert(len(sys.path) if hides_us else 0, os.getcwd())
        try:
            found = pkgutil.resolve_name(self.built_in or self.name)
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and self.built_in:
                raise ValueError(
                    f"it needs the module {error.name}; install this package's {self.name} extra: "
                    f"pip install '.[{self.name}]'"
                ) from None
            problem = f"{type(error).__name__}: {error}"
            raise ValueError(f"cannot load the driver {self.name}: {problem}") from None
        if not (isinstance(found, type) and issubclass(found, Driver)) or found.__abstractmethods__:
            raise ValueError(f"the driver {self.name} must subclass Driver and define run")
        if isinstance(found.server, str) or not all(isinstance(one, str) for one in found.server):
            raise ValueError(f"the server of the driver {self.name} must be a list of strings")
        return found


def _main(choice: DriverChoice) -> None:
    problem, system = None, None
    try:
        driver, settings = choice.load()
        system = msgspec.to_builtins(driver.describe(settings))
    except ValueError as error:
        problem = str(error)
    except Exception as error:
        problem = f"the driver {choice.name} raised {error!r} as it described its system"
    print("\0" + json.dumps([problem, system]))


if __name__ == "__main__":
    _main(DriverChoice.from_text(sys.argv[1]))
