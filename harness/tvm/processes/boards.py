"""Plans for a server that the harness does not start itself: behind a gateway, ssh or adb."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

import msgspec
import tomlkit

from harness.targets.commands import fill_only, literal
from harness.targets.process.launching import DevicePlan, TargetCommands
from harness.targets.process.tree import Launch
from harness.tvm.file import FarmServerTable
from harness.tvm.processes import remote
from rpcstack.commands import Command
from rpcstack.gateway import devices
from rpcstack.gateway.devices import Device


def replan(
    plan: DevicePlan,
    commands: TargetCommands,
    server: FarmServerTable,
    name: str,
    folder: Path,
    values: Mapping[str, object],
) -> DevicePlan:
    """Write a device file into `folder`, and have a program that reads it run the commands."""
    ports, tracker = plan.ports, values["tracker"]
    known = {**values, "host": "127.0.0.1", "port": ports.start, "port_end": ports.stop}
    left_to_the_program = {"work_dir", "tracker", "tracker_host", "tracker_port"}
    left_to_the_program |= {"port", "port_end", "key"} if server.gateway else set()

    def rewrite(command: Command | None, leave: set[str]) -> tuple[str, ...]:
        words = fill_only(command or (), **{one: known[one] for one in known.keys() - leave})
        if words and "/" in words[0] and not server.has_shell:  # From the target file's folder.
            words[0] = os.path.join(literal(str(commands.folder)), words[0])
        return tuple(words)

    device = Device(
        f"rpcharness-{name}",
        str(values["key"]),
        rewrite(server.command, left_to_the_program),
        server.ssh,
        server.adb,
        stop=rewrite(server.restart, {"work_dir"}),
        reboot=rewrite(server.reboot if server.has_shell else None, set()),
        environment=dict(commands.file.environment),
        temp_dir=server.far_folder if server.has_shell else None,
        boot_s=min(plan.command_s, 3600),
    )
    table = {"format": devices.FORMAT, "device": [msgspec.to_builtins(device)]}
    (file := folder / "devices.toml").write_text(tomlkit.dumps(table), encoding="utf-8")

    def launch(*arguments: object) -> Launch:
        # What adb has forwarded is noted in TMPDIR, and must not be lost in a reboot.
        wrapper = ["env", f"TMPDIR={folder}"] if server.has_shell else []
        words = [*wrapper, sys.executable, "-P", "-m", *map(str, arguments)]
        return Launch(words, dict(os.environ), str(commands.folder))

    plan = plan._replace(restart=None, parting=None)
    if server.has_shell:
        plan = plan._replace(
            top=launch(remote.__name__, "serve", file, tracker, plan.first_address, ports.stop),
            reboot=launch(remote.__name__, "reboot", file) if server.reboot else None,
            parting=launch(remote.__name__, "clear", file),
        )
    if server.gateway:
        flags = f"--tracker={tracker}", f"--port={ports.start}", f"--port-end={ports.stop}"
        plan = plan._replace(top=launch("rpcstack", "gateway", file, "--log-json", *flags))
    return plan
