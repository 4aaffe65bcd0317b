"""From a target file's commands to what a reaper can start."""

import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from harness.targets.commands import fill, fill_known
from harness.targets.file import ProgramTable, ServerTable, TargetFile
from harness.targets.process.tree import Launch
from harness.userfiles import read_text
from rpcstack.commands import Command
from rpcstack.protocol.address import Address


class DevicePlan(NamedTuple):
    """How one device is started and rebooted, and where it listens."""

    top: Launch
    role: str  # Of its top process, in the ledger.
    reboot: Launch | None
    restart: Launch | None  # Before each start.
    parting: Launch | None  # At the end, even if the harness is killed.
    host: str
    ports: range
    is_remote: bool
    command_s: float  # The most that `reboot` or `restart` may take.

    @property
    def first_address(self) -> Address:
        return Address(self.host, self.ports.start)


def listening_at(host: str, ports: range) -> dict[str, object]:
    return {"host": host, "port": ports.start, "port_end": ports.stop}


@dataclass(frozen=True)
class TargetCommands:
    """Fills in a target file's commands, and gives them its folder and environment."""

    file: TargetFile
    folder: Path
    inherited: dict[str, str] | None = None  # None: all of this process's variables.
    variables: dict[str, str] = field(default_factory=dict)  # With placeholders.
    wrapper: tuple[str, ...] = ()  # Goes before each command.

    def launch(self, command: Command, /, **values: object) -> Launch:
        env = dict(self.inherited or os.environ) | self.file.environment
        env |= zip(self.variables, fill(tuple(self.variables.values()), **values), strict=True)
        # The server must find a policy class wherever the scenario did.
        if ":" in str(values.get("policy", "")):
            env["PYTHONPATH"] = os.pathsep.join(sys.path)
        return Launch([*self.wrapper, *fill(command, **values)], env, str(self.folder))

    def configure(
        self, program: ProgramTable, folder: Path, values: dict[str, object]
    ) -> dict[str, object]:
        """Fill in a copy of its config file, if it has one, and add that to the placeholders."""
        if not program.config:
            return values
        text = read_text(self.folder / program.config, "config")
        copy = folder / f"filled-{Path(program.config).name}"  # Some programs go by its suffix.
        filled = fill_known(text, values | {"python": sys.executable}, undouble=True)
        copy.write_text(filled, encoding="utf-8")
        return values | {"config": copy}

    def plan_device(
        self,
        server: ServerTable,
        role: str,
        host: str,
        ports: range,
        folder: Path,
        /,
        **values: object,
    ) -> DevicePlan:
        """`folder` is the device's own, which outlasts a reboot."""
        values = self.configure(server, folder, values | listening_at(host, ports))

        def launch(command: Command) -> Launch:
            return self.launch(command, **values)

        restart = launch(server.restart) if server.restart else None
        return DevicePlan(
            launch(server.command),
            role,
            launch(server.reboot) if server.reboot else None,
            restart,
            restart,
            host,
            ports,
            server.is_remote,
            self.file.limits.start_s,
        )
