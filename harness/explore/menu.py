"""The faults that explorations and soaks draw from, as their classes declare them."""

import pkgutil
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from harness.errors import WrongUse
from harness.farm.target import Target
from harness.faults import Fault
from harness.faults.device import KillJob
from harness.faults.fault import vet
from harness.guarantees import CRASH_CONTAINED


class Menu(NamedTuple):
    """The examples of every fault that one target can take."""

    built_in: list[Fault]
    own: list[Fault]
    own_names: tuple[str, ...]

    @property
    def halves(self) -> list[list[Fault]]:
        """Draw one of these first, so that a user's few faults are not lost among ours."""
        return [half for half in (self.built_in, self.own) if half]


def make_menu(target: Target, own_names: Sequence[str] = ()) -> Menu:
    built_in = [
        example
        for fault in target.faults
        for example in fault.examples()
        if set(example.all_needs) <= set(target.description.capabilities)
        if fault is not KillJob or CRASH_CONTAINED in target.description.required
    ]
    own = []
    for name, fault in load_faults(own_names, target.faults).items():
        target.description.require(*fault.needs)
        own += _examples_of(name, fault)
    return Menu(built_in, own, tuple(own_names))


def load_faults(names: Sequence[str], built_in: Sequence[type[Fault]]) -> dict[str, type[Fault]]:
    """A user's own, by their names as module:Class."""
    loaded: dict[str, type[Fault]] = {}
    for name in dict.fromkeys(names):
        if ":" not in name:
            raise WrongUse(
                f"name the fault {name} as module:Class; the built-in faults need no --fault"
            )
        try:
            fault = pkgutil.resolve_name(name)
        except Exception as error:
            raise WrongUse(f"cannot load the fault {name}: {error}") from None
        if (
            not (isinstance(fault, type) and issubclass(fault, Fault))
            or fault.strike is Fault.strike
        ):
            raise WrongUse(f"the fault {name} must subclass Fault and define strike")
        if fault.__name__ in (one.__name__ for one in (*built_in, *loaded.values())):
            raise WrongUse(f"there is already a fault called {fault.__name__}; rename {name}")
        loaded[name] = fault
    return loaded


def _examples_of(name: str, fault: type[Fault]) -> list[Fault]:
    if not (examples := list(fault.examples())):
        raise WrongUse(
            f"the fault {name} has nothing to draw: give each of its settings a default, or define "
            "the class method examples"
        )
    for example in examples:
        vet(example)
        try:  # Now, and not once a failure has been found.
            msgspec.json.decode(msgspec.json.encode(example), type=fault)
        except (TypeError, ValueError) as error:
            raise WrongUse(f"the fault {name} cannot be kept in a replay file: {error}") from None
    return examples
