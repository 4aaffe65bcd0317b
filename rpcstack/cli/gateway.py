"""`rpcstack gateway`"""

import signal
import sys
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from typing import Any

import click
import trio

from rpcstack.cli import daemon
from rpcstack.cli.logs import daemon_log
from rpcstack.cli.terminal import host_and_port
from rpcstack.events import ReloadRefused, printable
from rpcstack.gateway.check import Finding, check_device
from rpcstack.gateway.devices import Device, read_devices
from rpcstack.gateway.service import Gateway
from rpcstack.host.linux import LinuxHost
from rpcstack.server.settings import ServerSettings
from rpcstack.tasks import background, together

_PORTS = 109  # As many as a server tries by default.


@click.command(context_settings={"show_default": True})
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--tracker", type=host_and_port, metavar="HOST:PORT", help="Offer the devices to this tracker."
)
@click.option("--check", is_flag=True, help="Try each device once, say what is wrong, and exit.")
@daemon.host_option("this machine's address on the way to the tracker")
@daemon.daemon_options(ServerSettings().port, usual_end=f"--port plus {_PORTS}")
@daemon.custom_addr_option
@daemon.max_session_option
@daemon.time_option(
    "--grace",
    "grace_s",
    "A device's server has a quarter of this to end an overdue job. Then the gateway kills it.",
)
@daemon.time_option(
    "--relaunch-delay", "relaunch_s", "Wait this long after a server's first failed start."
)
@daemon.time_option("--heartbeat", "heartbeat_s", "Poll the tracker and idle devices this often.")
@daemon.time_option(
    "--start-timeout", "start_s", "Give up on a server or a power cycle that takes longer."
)
def gateway(
    file: Path, check: bool, silent: bool, log_json: bool, port_end: int | None, **options: Any
) -> None:
    """Be the watchdog of devices that run TVM's own server.

    FILE lists the devices, and says how to reach each by ssh or adb. The gateway starts their
    servers, offers them to the tracker, and ends jobs that hang. SIGHUP makes it read FILE again.

    Anyone who can get a session can run any code on that device.
    """
    port_end = port_end or min(options["port"] + _PORTS, 65536)
    settings = ServerSettings(port_end=daemon.end_of_ports(options["port"], port_end), **options)
    try:
        devices = _read(file, settings)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    daemon.allow_many_connections()
    if check:
        sys.exit(0 if _check(devices, settings, file.absolute().parent) else 1)
    if not settings.tracker:
        raise click.UsageError("--tracker is needed: it says where to offer the devices")
    with daemon_log(silent, log_json):
        daemon.run_until_stopped(partial(_serve, file, devices, settings))


def _read(file: Path, settings: ServerSettings) -> list[Device]:
    devices = read_devices(file)
    if len(devices) > settings.port_end - settings.port:
        raise ValueError(
            f"{file} has {len(devices)} devices, and each needs a port from --port {settings.port} "
            f"and below --port-end {settings.port_end}; raise --port-end"
        )
    return devices


async def _serve(file: Path, devices: list[Device], settings: ServerSettings) -> None:
    host = LinuxHost()
    reload, reloads = trio.open_memory_channel[list[Device]](0)

    async def reread(hangups: AsyncIterator[int]) -> None:
        async for _ in hangups:
            try:
                await reload.send(await trio.to_thread.run_sync(_read, file, settings))
            except ValueError as error:
                host.log(ReloadRefused(str(error)))

    with trio.open_signal_receiver(signal.SIGHUP) as hangups:
        async with background(partial(reread, hangups)):
            await Gateway(host, settings, file.absolute().parent).run(devices, reloads)


def _check(devices: list[Device], settings: ServerSettings, folder: Path) -> bool:
    findings: list[Finding] = []

    async def check_one(device: Device) -> None:
        findings.append(finding := await check_device(LinuxHost(), settings, device, folder))
        click.echo(printable(f"{device.name}: {finding.text}"))

    async def check_all() -> None:
        async with together() as nursery:
            for device in devices:
                nursery.start_soon(check_one, device)

    daemon.run_until_stopped(check_all)
    return sum(finding.is_good for finding in findings) == len(devices)
