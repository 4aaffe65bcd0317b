"""The `rpcstack` command."""

import gc

import click

from rpcstack.cli.terminal import LazyGroup, run_command


@click.group(cls=LazyGroup, package=__name__, names="tracker server gateway query")
@click.version_option(package_name="rpc-watchdog-harness", message="%(prog)s %(version)s")
def rpcstack() -> None:
    """Run a farm of devices for TVM's RPC that keeps serving when kernels hang or crash.

    Start one tracker, and then a server on each device. For devices that must run TVM's own
    server, start one gateway instead.
    """
    gc.freeze()  # The command has been imported by now.
    gc.enable()


def main() -> None:
    gc.disable()  # Imports make no garbage, and looking for it would slow every start.
    run_command(rpcstack)
