"""The target file: a public, versioned format, which docs/targets.md describes."""

import importlib.util
import shutil
import string
import sys
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from harness.errors import WrongUse
from harness.targets.description import Capability, Description, Limits, Trait
from harness.userfiles import read_versioned

FORMAT = 1

Command = Annotated[tuple[str, ...], Meta(min_length=1)]
_TRACKER_PLACEHOLDERS = ("python", "host", "port", "port_end")
_SERVER_PLACEHOLDERS = (
    *_TRACKER_PLACEHOLDERS,
    *("key", "tracker", "tracker_host", "tracker_port", "policy"),
)
_OUR_TRACKER = (
    *("{python}", "-m", "rpcstack", "tracker", "--log-json"),
    *("--host={host}", "--port={port}", "--port-end={port_end}"),
)


class TrackerTable(Struct, frozen=True, forbid_unknown_fields=True):
    command: Command = _OUR_TRACKER


class ServerTable(Struct, frozen=True, forbid_unknown_fields=True):
    command: Command
    reboot: Command | None = None
    restart: Command | None = None
    remote: bool = False
    beat_folder: str = "/tmp"


class TargetFile(Struct, frozen=True, forbid_unknown_fields=True):
    format: int
    server: ServerTable
    tracker: TrackerTable = TrackerTable()
    name: Annotated[str, Meta(pattern=r"^[\w.+-]+\Z")] | None = None
    kernels: Literal["native", "python"] = "native"
    compiler: Command = ("cc",)
    host: str = "127.0.0.1"
    needs_tvm: bool = False
    policies: Annotated[tuple[str, ...], Meta(min_length=1)] = ("kill-worker",)
    capabilities: tuple[Literal["counter", "launcher", "ipv6"], ...] = ()
    traits: tuple[Trait, ...] = ()
    environment: dict[str, str] = {}
    limits: Limits = Limits()

    def describe(self, default_name: str) -> Description:
        capabilities: list[Capability] = [*self.capabilities, "start"]
        if not self.server.remote:
            capabilities += "local", "processes"
        if self.server.reboot or not self.server.remote:
            capabilities.append("reboot")
        name = self.name or default_name
        return Description(name, self.limits, tuple(capabilities), self.traits, self.policies)


def read_target_file(path: Path, folder: Path) -> TargetFile:
    """Read it, and find now whatever would stop its commands, which run in `folder`."""
    file = read_versioned(path, "toml", TargetFile, "target file", FORMAT)
    server = file.server
    try:
        if file.needs_tvm and not importlib.util.find_spec("tvm"):
            raise ValueError("it needs apache-tvm; install this package's tvm extra")
        if file.limits.hang_s < 5 * (file.limits.session_s + file.limits.grace_s):
            raise ValueError("limits.hang_s must be at least 5 times session_s plus grace_s")
        for where, command, known in (
            ("tracker.command", file.tracker.command, _TRACKER_PLACEHOLDERS),
            ("server.command", server.command, _SERVER_PLACEHOLDERS),
            ("server.reboot", server.reboot, _SERVER_PLACEHOLDERS),
            ("server.restart", server.restart, _SERVER_PLACEHOLDERS),
        ):
            if command:
                _vet(where, command, known, folder, file.environment.get("PATH"))
        if len(file.policies) > 1 and not any("{policy}" in word for word in server.command):
            raise ValueError("it lists several policies, but server.command has no {policy}")
    except ValueError as error:
        raise WrongUse(f"cannot use the target file {path}: {error}") from None
    return file


def _vet(
    where: str, command: Command, known: tuple[str, ...], folder: Path, search_path: str | None
) -> None:
    for word in command:
        try:
            names = [name for _, name, _, _ in string.Formatter().parse(word) if name is not None]
        except ValueError:
            raise ValueError(f"{where} has a lone brace in {word!r}; write it twice") from None
        for name in names:
            if name not in known:
                choices = ", ".join(f"{{{one}}}" for one in known)
                raise ValueError(f"{where} has the unknown placeholder {{{name}}}; use {choices}")
    program = fill(command, **dict.fromkeys(known, "") | {"python": sys.executable})[0]
    if not shutil.which(folder / program if "/" in program else program, path=search_path):
        hint = "; give each argument as a string of its own" if " " in program else ""
        raise ValueError(f"{where} runs {program!r}, which is missing or not executable{hint}")


def fill(command: Command, **values: str) -> list[str]:
    return [word.format_map(values) for word in command]
