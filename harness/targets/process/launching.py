"""From a target file's commands to what a reaper can start."""

import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from harness.targets.commands import fill
from harness.targets.file import ServerTable, TargetFile
from harness.targets.process.tree import Launch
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


@dataclass(frozen=True)
class TargetCommands:
    """Fills in a target file's commands, and gives them its folder and environment."""

    file: TargetFile
    folder: Path
    inherited: dict[str, str] | None = None  # None: all of this process's variables.
    variables: dict[str, str] = field(default_factory=dict)  # With placeholders.
    wrapper: tuple[str, ...] = ()  # Goes before each command.

    def launch(self, command: Command, **values: object) -> Launch:
        env = dict(self.inherited or os.environ) | self.file.environment
        env |= zip(self.variables, fill(tuple(self.variables.values()), **values), strict=True)
        # The server must find a policy class wherever the scenario did.
        if ":" in str(values.get("policy", "")):
            env["PYTHONPATH"] = os.pathsep.join(sys.path)
        return Launch([*self.wrapper, *fill(command, **values)], env, str(self.folder))

    def plan_device(
        self, server: ServerTable, role: str, host: str, ports: range, **values: object
    ) -> DevicePlan:
        def launch(command: Command) -> Launch:
            return self.launch(command, host=host, port=ports.start, port_end=ports.stop, **values)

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
