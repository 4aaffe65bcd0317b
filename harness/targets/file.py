"""The target file: a public, versioned format, which docs/targets.md describes."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta, Struct, structs

from harness.errors import WrongUse
from harness.guarantees import vet_guarantees
from harness.history.description import Capability, Description, Limits, Origin, Trait
from harness.targets.commands import fill, placeholders_in, vet_placeholders, vet_program
from harness.userfiles import read_text, read_versioned
from rpcstack.commands import Command
from rpcstack.protocol.address import Address
from rpcstack.shapes import convert

FORMAT = 1
SERVER = "server"
PLACEHOLDERS = ("host", "port", "port_end", "work_dir")  # Of every command.
# Placeholders and machines that some system has.
_TAKEN = re.compile(
    r"command|python|host|port|port_end|work_dir|config|home|limit|job|key|policy|socket|url|backend|"
    r"server|tracker|broker|caller|.*_(host|port)"
)


class ProgramTable(Struct, frozen=True, forbid_unknown_fields=True):
    """How a program is started."""

    command: Command
    config: str | None = None  # A file with placeholders. {config} is a copy with them filled in.


class ServerTable(ProgramTable, frozen=True):
    """How a device's server is started and rebooted."""

    reboot: Command | None = None
    restart: Command | None = None
    devices: Annotated[int, Meta(ge=1)] | None = None  # None: one if remote, else any number.

    @property
    def is_remote(self) -> bool:
        return False

    @property
    def has_shell(self) -> bool:
        """Whether its commands run on another machine."""
        return False


class _StatedLimits(Struct):
    """The limits that a target file gives itself."""

    limits: dict[str, float] = {}


class TargetFile(Struct, frozen=True, forbid_unknown_fields=True):
    """What the target file of any system may hold."""

    format: int
    driver: str | None = None
    job: dict[str, Any] = {}  # The driver's own settings.
    server: ServerTable | None = None
    programs: dict[str, ProgramTable] = {}
    name: Annotated[str, Meta(pattern=r"^[\w.+-]+\Z")] | None = None
    host: str = "127.0.0.1"
    require: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    traits: tuple[Trait, ...] = ()
    limit_counts_from: Origin | None = None
    environment: dict[str, str] = {}
    limits: Limits = Limits()

    @classmethod
    def read(cls, path: Path, usual_limits: dict[str, float] | None = None) -> Self:
        file = read_versioned(path, "toml", cls, "target file", FORMAT, convert)
        stated = read_versioned(path, "toml", _StatedLimits, "target file", FORMAT)
        limits = msgspec.convert((usual_limits or {}) | stated.limits, Limits)
        return structs.replace(file, limits=limits)

    @property
    def addresses(self) -> list[str]:
        """The placeholders that name its programs and, if it has any, its server."""
        names = (*self.programs, SERVER) if self.programs else ()
        return list(addresses_as_values(dict.fromkeys(names, Address(self.host, 0))))

    def complete(self, description: Description) -> Description:
        """Add what it says to what its system does."""
        server, is_remote = self.server, bool(self.server and self.server.is_remote)
        capabilities: list[Capability] = [*description.capabilities, "start"]
        capabilities += () if is_remote else ("local", "processes")
        can_reboot = not is_remote or (server and server.reboot)
        try:
            vet_guarantees(self.require or (), description.guarantees)
        except WrongUse as error:
            raise ValueError(f"in require, {error}") from None
        return structs.replace(
            description,
            name=self.name or description.name,
            capabilities=(*capabilities, "reboot") if can_reboot else tuple(capabilities),
            obtainable={} if can_reboot else {"reboot": "give its target file a server.reboot"},
            traits=self.traits,
            most_devices=(server.devices if server else None) or (1 if is_remote else None),
            required=self.require or description.required,
        )

    def vet(self, folder: Path, of_all: Sequence[str], of_server: Sequence[str] = ()) -> set[str]:
        """Raise ValueError now for whatever would stop its commands, which run in `folder`.

        It is given its system's own placeholders, and returns those that are used.
        """
        if self.limits.hang_s < 5 * (self.limits.session_s + self.limits.grace_s):
            raise ValueError("limits.hang_s must be at least 5 times session_s plus grace_s")
        known = *PLACEHOLDERS, *of_all, *self.addresses
        used: set[str] = set()
        for name, program in self.programs.items():
            if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", name) or _TAKEN.fullmatch(name):
                raise ValueError(
                    f"[programs.{name}] needs another name, such as app: a word of letters and "
                    "digits, and none that the harness keeps for a placeholder or a machine"
                )
            if not self.server:
                raise ValueError(f"[programs.{name}] runs beside a [server], and there is none")
            used |= self._vet_program(f"programs.{name}", program, known, folder)
        if self.server:
            used |= self._vet_program(SERVER, self.server, (*known, *of_server), folder)
        return used

    def vet_command(
        self, where: str, command: Command, known: Sequence[str], folder: Path
    ) -> set[str]:
        used = vet_placeholders(where, command, known)
        program = fill(command, **dict.fromkeys(known, ""))[0]
        vet_program(where, program, folder, self.environment.get("PATH"))
        return used

    def _vet_program(
        self, table: str, program: ProgramTable, known: Sequence[str], folder: Path
    ) -> set[str]:
        used: set[str] = set()
        if program.config:
            text = read_text(folder / program.config, f"{table}.config")
            used = placeholders_in(text).intersection(known)
            known = *known, "config"
        for key in "command", "reboot", "restart":
            command, where = getattr(program, key, None), f"{table}.{key}"
            if command and isinstance(program, ServerTable) and program.has_shell:
                used |= vet_placeholders(where, command, known)
            elif command:
                used |= self.vet_command(where, command, known, folder)
        if program.config and "config" not in used:
            raise ValueError(f"{table}.command has no {{config}}, which names the filled-in file")
        return used


def addresses_as_values(addresses: Mapping[str, Address]) -> dict[str, object]:
    return {
        f"{name}{suffix}": value
        for name, address in addresses.items()
        for suffix, value in (("", address), ("_host", address.host), ("_port", address.port))
    }
