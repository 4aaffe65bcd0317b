"""The `rpcstack` command."""

import click

from rpcstack.cli.terminal import LazyGroup, run_command


@click.group(cls=LazyGroup, package=__name__, names="tracker server gateway query")
@click.version_option(package_name="rpc-watchdog-harness", message="%(prog)s %(version)s")
def rpcstack() -> None:
    """A tracker, a device server and a gateway for TVM's RPC that last the night."""


def main() -> None:
    run_command(rpcstack)
