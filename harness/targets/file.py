"""The target file: a public, versioned format, which docs/targets.md describes."""

import importlib.util
import ipaddress
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, structs

from harness.history.description import (
    TVM,
    TVM_CAPABILITIES,
    Capability,
    Description,
    Limits,
    Trait,
)
from harness.targets.commands import fill, vet_placeholders, vet_program
from harness.targets.system import System
from harness.userfiles import read_versioned
from rpcstack.commands import Command
from rpcstack.gateway.devices import Device
from rpcstack.shapes import convert

FORMAT = 1

_PLACEHOLDERS = ("host", "port", "port_end", "work_dir")
_TVM_PLACEHOLDERS = ("key", "tracker", "tracker_host", "tracker_port", "policy")
_SYSTEM_PLACEHOLDERS = ("host", "port", "port_end", "home", "limit")
_ONLY_FOR_TVM = ("tracker", "compiler", "policies", "capabilities")
_OUR_TRACKER = (
    *("{python}", "-P", "-m", "rpcstack", "tracker", "--log-json"),
    *("--host={host}", "--port={port}", "--port-end={port_end}"),
)


class TrackerTable(Struct, frozen=True, forbid_unknown_fields=True):
    """How the tracker is started."""

    command: Command = _OUR_TRACKER


class ServerTable(Struct, frozen=True, forbid_unknown_fields=True):
    """How a device's server is started, and where it runs."""

    command: Command
    reboot: Command | None = None
    restart: Command | None = None
    remote: bool = False
    ssh: str | None = None
    adb: str | None = None
    gateway: bool = False
    beat_folder: str | None = None
    devices: Annotated[int, Meta(ge=1)] | None = None  # None: one if remote, else any number.

    @property
    def has_shell(self) -> bool:
        """Whether its commands run on another machine."""
        return self.ssh is not None or self.adb is not None

    @property
    def is_remote(self) -> bool:
        return self.remote or self.has_shell

    @property
    def far_folder(self) -> str:
        return self.beat_folder or ("/data/local/tmp" if self.adb else "/tmp")


class _StatedLimits(Struct):
    """The limits that a target file gives itself."""

    limits: dict[str, float] = {}


class TargetFile(Struct, frozen=True, forbid_unknown_fields=True):
    """What a target file holds."""

    format: int
    driver: str = TVM
    job: dict[str, Any] = {}  # The driver's own settings.
    server: ServerTable | None = None
    tracker: TrackerTable = TrackerTable()
    name: Annotated[str, Meta(pattern=r"^[\w.+-]+\Z")] | None = None
    kernels: Literal["native", "python"] | None = None  # None: as suits the driver.
    compiler: Command = ("cc",)
    host: str = "127.0.0.1"
    needs_tvm: bool = False
    policies: Annotated[tuple[str, ...], Meta(min_length=1)] = ("kill-worker",)
    capabilities: tuple[Literal["counter", "launcher", "flags", "ipv6"], ...] = ()
    traits: tuple[Trait, ...] = ()
    environment: dict[str, str] = {}
    limits: Limits = Limits()

    @classmethod
    def read(cls, path: Path, system: System | None = None) -> "TargetFile":
        """What the file leaves out is as its driver's system has it."""
        file = read_versioned(path, "toml", cls, "target file", FORMAT, convert)
        if not system:
            return file
        stated = read_versioned(path, "toml", _StatedLimits, "target file", FORMAT)
        limits = msgspec.convert(system.limits | stated.limits, Limits)
        server = file.server or (ServerTable(system.server) if system.server else None)
        return structs.replace(file, server=server, limits=limits)

    @property
    def is_remote(self) -> bool:
        return bool(self.server and self.server.is_remote)

    @property
    def most_devices(self) -> int | None:
        stated = self.server.devices if self.server else None
        return stated or (1 if self.is_remote else None)

    @property
    def has_one_limit(self) -> bool:
        return "{limit}" in " ".join(self.server.command if self.server else ())

    def describe(self, default_name: str, system: System) -> Description:
        capabilities: list[Capability] = [*self.capabilities, "start"]
        if not self.is_remote:
            capabilities += "local", "processes"
        if not self.is_remote or (self.server and self.server.reboot):
            capabilities.append("reboot")
        if self.driver == TVM:
            capabilities += TVM_CAPABILITIES
        elif self.server:
            capabilities.append("server")
        name = self.name or default_name
        return Description(
            name,
            self.limits,
            tuple(capabilities),
            self.traits,
            self.policies,
            self.driver,
            self.most_devices,
            self.has_one_limit,
            system.race,
            system.question,
            system.remarks,
        )

    def vet(self, folder: Path, system: System) -> None:
        """Raise ValueError now for whatever would stop its commands, which run in `folder`."""
        if self.needs_tvm and not importlib.util.find_spec("tvm"):
            raise ValueError(
                "it needs apache-tvm; install this package's tvm extra: pip install '.[tvm]'"
            )
        if self.limits.hang_s < 5 * (self.limits.session_s + self.limits.grace_s):
            raise ValueError("limits.hang_s must be at least 5 times session_s plus grace_s")
        if self.driver == TVM:
            self._vet_for_tvm(folder)
        else:
            self._vet_for_another_driver(folder, system)

    def _vet_for_tvm(self, folder: Path) -> None:
        if self.job:
            raise ValueError(
                'the tvm driver takes no [job]; name another, as in driver = "command"'
            )
        if not self.server:
            raise ValueError("it needs a [server] with a command, or a driver other than tvm")
        self._vet_command("tracker.command", self.tracker.command, _PLACEHOLDERS, folder)
        self._vet_server((*_PLACEHOLDERS, *_TVM_PLACEHOLDERS), folder)
        if len(self.policies) > 1 and not any("{policy}" in word for word in self.server.command):
            raise ValueError("it lists several policies, but server.command has no {policy}")
        if self.server.has_shell or self.server.gateway:
            self._vet_as_a_device(self.server, folder)
            return
        line = " ".join(self.server.command)  # It may come behind a wrapper, or in a shell's text.
        if re.search(r"\btvm_rpc server\b", line) and "--work-dir=" not in line:
            raise ValueError(
                "tvm_rpc would work in ./rpc, and delete it; add "
                '"--work-dir={work_dir}" to server.command'
            )

    def _vet_as_a_device(self, server: ServerTable, folder: Path) -> None:
        try:
            Device("a", "a", ("a",), server.ssh, server.adb, environment=dict(self.environment))
        except ValueError as error:
            raise ValueError(f"[server]: {error}") from None
        if server.has_shell:
            vet_program("[server]", "ssh" if server.ssh else "adb", folder)
        if server.gateway and server.remote and not server.has_shell:
            raise ValueError(
                "server.gateway needs server.ssh or server.adb to reach a remote device"
            )
        if server.gateway and self.capabilities:
            raise ValueError("take out capabilities, which do not apply behind server.gateway")
        if "ipv6" in self.capabilities:
            raise ValueError("ssh and adb forward only 127.0.0.1; take ipv6 out of capabilities")

    def _vet_for_another_driver(self, folder: Path, system: System) -> None:
        defaults = {field.name: field.default for field in structs.fields(self)}
        misplaced = [key for key in _ONLY_FOR_TVM if getattr(self, key) != defaults[key]]
        misplaced += ['kernels = "native"'] * (self.kernels == "native")
        far_keys = "remote", "ssh", "adb", "gateway"
        misplaced += [f"server.{key}" for key in far_keys if getattr(self.server, key, None)]
        if misplaced:
            raise ValueError(f"only the tvm driver takes {misplaced[0]}")
        self._vet_server((*_SYSTEM_PLACEHOLDERS, "work_dir"), folder)
        if system.broker:
            self._vet_command("the driver's broker", system.broker, _SYSTEM_PLACEHOLDERS, folder)
        variables = tuple(system.environment.values())
        vet_placeholders("the driver's environment", variables, _SYSTEM_PLACEHOLDERS)
        if taken := sorted(self.environment.keys() & system.environment.keys()):
            raise ValueError(f"[environment] has {taken[0]}, which the driver must set itself")
        if system.has_one_limit and not self.has_one_limit:
            raise ValueError(
                "server.command has no {limit}, so the server would not keep the limit that it is "
                "judged by; write it for the timeout, and give its seconds as limits.session_s"
            )
        if system.is_sealed and not _is_loopback(self.host):
            raise ValueError(
                f"{self.driver} runs any job that reaches it, so host must be a loopback address, "
                "such as 127.0.0.1"
            )

    def _vet_server(self, placeholders: tuple[str, ...], folder: Path) -> None:
        for key in "command", "reboot", "restart":
            command = getattr(self.server, key, None)
            if command and self.server and self.server.has_shell:
                vet_placeholders(f"server.{key}", command, placeholders)
            elif command:
                self._vet_command(f"server.{key}", command, placeholders, folder)

    def _vet_command(
        self, where: str, command: Command, placeholders: tuple[str, ...], folder: Path
    ) -> None:
        vet_placeholders(where, command, placeholders)
        program = fill(command, **dict.fromkeys(placeholders, ""))[0]
        vet_program(where, program, folder, self.environment.get("PATH"))


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.IPv4Address(host).is_loopback
    return False
