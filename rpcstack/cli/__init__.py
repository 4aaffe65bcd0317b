"""The `rpcstack` command."""

import click

from rpcstack.cli.gateway import gateway
from rpcstack.cli.query import query
from rpcstack.cli.server import server
from rpcstack.cli.terminal import run_command
from rpcstack.cli.tracker import tracker


@click.group(commands=[tracker, server, gateway, query])
@click.version_option(package_name="rpc-watchdog-harness", message="%(prog)s %(version)s")
def rpcstack() -> None:
    """A tracker, a device server and a gateway for TVM's RPC that last the night."""


def main() -> None:
    run_command(rpcstack)
