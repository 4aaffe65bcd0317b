"""What a fault is. Its class says all that scenarios, plans and soaks must know of it."""

import difflib
import importlib
import inspect
import pkgutil
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from types import ModuleType
from typing import ClassVar, Self

import msgspec
from msgspec import Struct, structs

from harness.errors import WrongUse
from harness.faults.scene import Scene
from harness.history.description import Capability


class Fault(Struct, frozen=True, tag=True, tag_field="fault", forbid_unknown_fields=True):
    """One way to hurt a system. Subclass it, with its settings as fields, and define `strike`."""

    needs: ClassVar[tuple[Capability, ...]] = ("start",)
    subject: ClassVar[str] = (
        ""  # Its lane in the report when it is given no device, if not the usual.
    )
    # Whether it may rightly cost its device a session, and whether it suspends its deadlines.
    disturbs_sessions: ClassVar[bool] = False
    stops_clock: ClassVar[bool] = False

    # For plans and soaks, which draw faults at random.
    takes_device: ClassVar[bool] = True
    includes_boot: ClassVar[bool] = False  # So in a soak it lasts at least as long as one.
    once_per_plan: ClassVar[bool] = False

    async def strike(self, scene: Scene) -> None:
        """Do the harm, call `scene.fired`, await `scene.hold()` if it lasts, and undo it."""
        raise NotImplementedError

    @property
    def all_needs(self) -> tuple[Capability, ...]:
        """With those that its settings add."""
        return self.needs

    @classmethod
    def examples(cls) -> Sequence["Fault"]:
        """What `explore` and `soak` draw from: by default the fault as it comes, if it can."""
        return [] if any(field.required for field in structs.fields(cls)) else [cls()]

    def scaled(self, factor: float) -> Self:
        """For a target whose times are this many times the simulation's."""
        return self

    def __str__(self) -> str:
        words = re.sub(r"(?<=.)([A-Z])", r" \1", type(self).__name__).lower()
        fields = structs.asdict(self).items()
        settings = ", ".join(f"{name} {value}" for name, value in fields if value not in ("", None))
        return f"{words} ({settings})" if settings else words


def vet(fault: object) -> None:
    """A misspelt setting would otherwise hurt something else, or nothing."""
    if not isinstance(fault, Fault):
        raise WrongUse(f"{fault!r} is not a fault; make one by calling its class")
    if not inspect.iscoroutinefunction(fault.strike):
        raise WrongUse(f"{type(fault).__name__}.strike must be `async def`")
    known = list(Fault.__annotations__)
    for name in vars(type(fault)).keys() - {*known, *fault.__struct_fields__}:
        if meant := difflib.get_close_matches(name, known, cutoff=0.85):
            raise WrongUse(f"{type(fault).__name__} sets `{name}`; did you mean `{meant[0]}`?")
    try:
        with suppress(TypeError):  # A field of a type that msgspec does not know.
            msgspec.convert(structs.asdict(fault), type(fault))
    except msgspec.ValidationError as error:
        raise WrongUse(f"the fault {type(fault).__name__} has a wrong setting: {error}") from None


def faults_of(module: ModuleType) -> list[type[Fault]]:
    """The public ones that it defines."""
    return [
        value
        for name, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Fault) and value is not Fault
        if value.__module__ == module.__name__ and not name.startswith("_")
    ]


def discover(package: str, folders: Iterable[str]) -> tuple[type[Fault], ...]:
    names = (entry.name for entry in pkgutil.iter_modules(folders, f"{package}."))
    return tuple(fault for name in names for fault in faults_of(importlib.import_module(name)))
