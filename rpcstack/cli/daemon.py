"""What the daemons' commands share: options and stopping."""

import ipaddress
import resource
import signal
from collections.abc import Awaitable, Callable
from typing import Any

import click
import trio

from rpcstack.cli.terminal import seconds
from rpcstack.events import HangupIgnored
from rpcstack.host import CannotStart
from rpcstack.host.linux import LinuxHost
from rpcstack.server.settings import ServerSettings
from rpcstack.tasks import background

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

PORT = click.IntRange(1, 65535)


def cidr(text: str) -> str:
    return str(ipaddress.ip_network(text, strict=False))


def daemon_options(
    port: int, usual_end: str = "9199, or --port plus 1 if that is higher"
) -> Decorator:
    options = [
        click.option(
            "--port",
            type=PORT,
            default=port,
            metavar="PORT",
            help="Listen on the first free port from this up to, but not including, --port-end.",
        ),
        click.option(
            "--port-end",
            type=click.IntRange(2, 65536),
            metavar="PORT",
            help=f"See --port.  [default: {usual_end}]",
        ),
        click.option(
            "--allow",
            type=cidr,
            multiple=True,
            help="Accept connections only from this network, such as 192.0.2.0/24. Repeatable.",
        ),
        click.option("--silent", is_flag=True, help="Log only warnings."),
        click.option("--log-json", is_flag=True, help="Write each log line as a JSON object."),
    ]

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def time_option(flag: str, field: str, help: str) -> Decorator:
    """For one of ServerSettings' times."""
    default = getattr(ServerSettings(), field)
    return click.option(flag, field, type=seconds, default=default, help=help)


def host_option(default: str) -> Decorator:
    help = f"The address to listen on.  [default: {default}]"
    return click.option("--host", metavar="ADDRESS", help=help)


custom_addr_option = click.option(
    "--custom-addr",
    metavar="ADDRESS",
    help="Have the tracker send clients to this address, as when they come through NAT.",
)
max_session_option = time_option(
    "--max-session", "max_session_s", "End every session after this long, whatever its own limit."
)


def end_of_ports(port: int, port_end: int | None) -> int:
    if port_end is not None and port_end <= port:
        raise click.UsageError(f"--port-end {port_end} must be above --port {port}")
    return port_end or max(9199, port + 1)


def allow_many_connections() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def run_until_stopped(daemon: Callable[[], Awaitable[None]]) -> None:
    async def main() -> None:
        async def stop_on_signal() -> None:
            while await anext(signals) == signal.SIGHUP:  # As when its terminal is closed.
                LinuxHost().log(HangupIgnored())
            running.cancel()

        running = trio.CancelScope()
        heard = signal.SIGTERM, signal.SIGINT, signal.SIGHUP
        with trio.open_signal_receiver(*heard) as signals, running:
            async with background(stop_on_signal):
                await daemon()

    try:
        trio.run(main)
    except CannotStart as error:
        # Status 2 tells a service manager that starting it again is of no use.
        raise (click.ClickException if error.may_pass else click.UsageError)(str(error)) from None
