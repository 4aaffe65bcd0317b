"""`rpcstack tracker`"""

import os

import click

from rpcstack.cli import daemon
from rpcstack.cli.logs import daemon_log
from rpcstack.cli.terminal import StockCommand
from rpcstack.host.linux import LinuxHost
from rpcstack.tracker.service import Tracker, TrackerSettings

_DEFAULT = TrackerSettings()


@click.command(
    cls=StockCommand,
    stock_flags="--host --port --port-end --silent",
    context_settings={"show_default": True},
)
@click.option("--host", default=_DEFAULT.host, help="The address to listen on.")
@daemon.daemon_options(_DEFAULT.port)
def tracker(
    host: str, port: int, port_end: int | None, allow: tuple[str, ...], silent: bool, log_json: bool
) -> None:
    """Match devices with the clients that ask for them.

    The protocol's stop message works only if RPCSTACK_STOP_KEY is set.
    """
    port_end = daemon.end_of_ports(port, port_end)
    settings = TrackerSettings(host, port, port_end, allow, os.environ.get("RPCSTACK_STOP_KEY"))
    daemon.allow_many_connections()
    with daemon_log(silent, log_json):
        daemon.run_until_stopped(Tracker(LinuxHost(), settings).run)
