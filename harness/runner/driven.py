"""The target of a file that names a Driver."""

import ipaddress
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from msgspec import structs

from harness.checks.advice import GENERAL_REMARKS
from harness.drivers.async_driver import AsyncDriver, Stage
from harness.drivers.blocking.adapter import BlockingAdapter
from harness.drivers.blocking.layout import Recipe
from harness.drivers.blocking.loading import DriverChoice
from harness.farm.target import Layout, Target
from harness.history.description import Capability, Description
from harness.targets.commands import vet_placeholders
from harness.targets.file import PLACEHOLDERS, ServerTable, TargetFile
from harness.targets.observer import Observer
from harness.targets.process.launching import TargetCommands
from harness.targets.process.testbed import open_testbed
from harness.targets.system import System

_OWN_PLACEHOLDERS = ("home", "limit")


class DrivenTarget(Target):
    """Any system that a Driver can hand jobs to. Raises ValueError if it cannot be started."""

    def __init__(
        self, name: str, file: TargetFile, folder: Path, choice: DriverChoice, system: System
    ) -> None:
        if system.server and not file.server:
            file = structs.replace(file, server=ServerTable(system.server))
        if system.takes_whole_seconds:
            file = structs.replace(file, traits=(*file.traits, "whole-number-timeouts"))
        has_one_limit, is_whole = _vet(file, folder, system), "whole-number-timeouts" in file.traits
        counts_from_start = (file.limit_counts_from or system.limit_counts_from) == "start"
        has: dict[Capability, object] = {
            "calls": True,
            "fractions": not (is_whole or has_one_limit),
            "deadlines": not (counts_from_start or has_one_limit),
            "server": file.server,
            "broker": file.server and system.broker,
            "links": file.server and not system.has_own_network,  # No relay could reach into that.
        }
        self.description = file.complete(
            Description(
                name,
                file.limits.rounded_up() if is_whole else file.limits,
                tuple(filter(has.get, has)),
                driver=choice.name,
                has_one_limit=has_one_limit,
                counts_from_start=counts_from_start,
                race=system.race,
                question=system.question,
                remarks=(*system.remarks, *GENERAL_REMARKS),
            )
        )
        self._recipe = Recipe(choice, system, TargetCommands(file, folder))

    @asynccontextmanager
    async def open(self, stage: Stage, layout: Layout) -> AsyncIterator[AsyncDriver]:
        async with open_testbed(Observer(stage.recorder)) as testbed:
            yield BlockingAdapter(stage, testbed, self._recipe, layout.has_links)


def _vet(file: TargetFile, folder: Path, system: System) -> bool:
    """Return whether its servers are started with one limit for all jobs."""
    used = file.vet(folder, _OWN_PLACEHOLDERS)
    known = [name for name in (*PLACEHOLDERS, *_OWN_PLACEHOLDERS) if name != "work_dir"]
    known += file.addresses
    if system.broker:
        file.vet_command("the driver's broker", system.broker, known, folder)
    vet_placeholders("the driver's environment", tuple(system.environment.values()), known)
    if taken := sorted(file.environment.keys() & system.environment.keys()):
        raise ValueError(f"[environment] has {taken[0]}, which the driver must set itself")
    if system.has_one_limit and "limit" not in used:
        raise ValueError(
            "server.command has no {limit}, so the server would not keep the limit that it is "
            "judged by; write it for the timeout, and give its seconds as limits.session_s"
        )
    if system.is_sealed and not _is_loopback(file.host):
        raise ValueError(
            f"{file.driver} runs any job that reaches it, so host must be a loopback address, "
            "such as 127.0.0.1"
        )
    return "limit" in used


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.IPv4Address(host).is_loopback
    return False
