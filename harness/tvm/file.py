"""The keys that a farm adds to a target file."""

import importlib.util
import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

from harness.history.description import Description
from harness.targets.commands import vet_program
from harness.targets.file import PLACEHOLDERS, ServerTable, TargetFile
from harness.tvm.description import CAPABILITIES, describe
from rpcstack.commands import Command
from rpcstack.gateway.devices import Device

_OF_THE_TRACKER = ("tracker", "tracker_host", "tracker_port")
_ONLY_FOR_A_FARM = ("tracker", "compiler", "policies", "capabilities")
_OUR_TRACKER = (
    *("{python}", "-P", "-m", "rpcstack", "tracker", "--log-json"),
    *("--host={host}", "--port={port}", "--port-end={port_end}"),
)
_NAME_A_DRIVER = 'name its driver, as in driver = "command"'


class TrackerTable(Struct, frozen=True, forbid_unknown_fields=True):
    """How the tracker is started."""

    command: Command = _OUR_TRACKER


class FarmServerTable(ServerTable, frozen=True):
    """Also where the server runs."""

    remote: bool = False
    ssh: str | None = None
    adb: str | None = None
    gateway: bool = False
    beat_folder: str | None = None

    @property
    def has_shell(self) -> bool:
        return self.ssh is not None or self.adb is not None

    @property
    def is_remote(self) -> bool:
        return self.remote or self.has_shell

    @property
    def far_folder(self) -> str:
        return self.beat_folder or ("/data/local/tmp" if self.adb else "/tmp")


class FarmFile(TargetFile, frozen=True):
    """A target file, with every key that one may have. Its methods raise ValueError."""

    server: FarmServerTable | None = None
    tracker: TrackerTable = TrackerTable()
    kernels: Literal["native", "python"] | None = None  # None: native.
    compiler: Command = ("cc",)
    needs_tvm: bool = False
    policies: Annotated[tuple[str, ...], Meta(min_length=1)] = ("kill-worker",)
    capabilities: tuple[Literal["counter", "launcher", "flags", "ipv6"], ...] = ()

    def describe(self, name: str) -> Description:
        capabilities = *self.capabilities, *CAPABILITIES
        return self.complete(describe(name, self.limits, capabilities, policies=self.policies))

    def vet_as_no_farm(self) -> None:
        defaults = {field.name: field.default for field in structs.fields(self)}
        misplaced = [key for key in _ONLY_FOR_A_FARM if getattr(self, key) != defaults[key]]
        misplaced += ['kernels = "native"'] * (self.kernels == "native")
        far_keys = "remote", "ssh", "adb", "gateway"
        misplaced += [f"server.{key}" for key in far_keys if getattr(self.server, key, None)]
        if misplaced:
            raise ValueError(f"only the tvm driver takes {misplaced[0]}")

    def vet_as_a_farm(self, folder: Path) -> FarmServerTable:
        # A file with no `driver` is a farm's, though its writer may never have heard of one.
        because = "its driver is tvm" if self.driver else "with no driver it is taken for TVM's"
        if self.job:
            raise ValueError(f"it has a [job], but {because}; {_NAME_A_DRIVER}")
        if not (server := self.server):
            raise ValueError(f"it has no [server], and {because}; add one, or {_NAME_A_DRIVER}")
        if self.limit_counts_from:
            raise ValueError(
                "a TVM session's limit always counts from its start; take out limit_counts_from"
            )
        if self.needs_tvm and not importlib.util.find_spec("tvm"):
            raise ValueError(
                "it needs apache-tvm; install this package's tvm extra: pip install '.[tvm]'"
            )
        # Those of other systems are let through here, since the lack of a tracker says more.
        used = self.vet(folder, ("limit", "home"), ("key", "policy", *_OF_THE_TRACKER))
        if used.isdisjoint(_OF_THE_TRACKER):
            raise ValueError(
                f"server.command has no {{tracker}}, but {because}; tell the server where its "
                f"tracker is, or for another system {_NAME_A_DRIVER}"
            )
        if strange := used & {"limit", "home"}:
            raise ValueError(f"a TVM server has no placeholder {{{min(strange)}}}")
        self.vet_command("tracker.command", self.tracker.command, PLACEHOLDERS, folder)
        if len(self.policies) > 1 and "policy" not in used:
            raise ValueError("it lists several policies, but server.command has no {policy}")
        line = " ".join(server.command)  # It may come behind a wrapper, or in a shell's text.
        if server.has_shell or server.gateway:
            self._vet_as_a_device(server, folder)
        elif re.search(r"\btvm_rpc server\b", line) and "--work-dir=" not in line:
            raise ValueError(
                "tvm_rpc would work in ./rpc, and delete it; add "
                '"--work-dir={work_dir}" to server.command'
            )
        return server

    def _vet_as_a_device(self, server: FarmServerTable, folder: Path) -> None:
        try:
            Device("a", "a", ("a",), server.ssh, server.adb, environment=dict(self.environment))
        except ValueError as error:
            raise ValueError(f"[server]: {error}") from None
        if server.has_shell:
            vet_program("[server]", "ssh" if server.ssh else "adb", folder)
        if server.config:
            raise ValueError("server.config cannot be used with ssh, adb or the gateway")
        if server.gateway and server.remote and not server.has_shell:
            raise ValueError(
                "server.gateway needs server.ssh or server.adb to reach a remote device"
            )
        if server.gateway and self.capabilities:
            raise ValueError("take out capabilities, which do not apply behind server.gateway")
        if "ipv6" in self.capabilities:
            raise ValueError("ssh and adb forward only 127.0.0.1; take ipv6 out of capabilities")
