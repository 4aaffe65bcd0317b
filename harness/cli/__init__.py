"""The `rpcharness` command."""

import atexit
import gc
import os
import sys

import click

from harness.errors import Unsupported, WrongUse
from rpcstack.cli.terminal import LazyGroup, run_command


class _Group(LazyGroup):
    """Turns wrong use in any command into one line and status 2."""

    def invoke(self, context: click.Context) -> object:
        try:
            return super().invoke(context)
        except (WrongUse, Unsupported) as error:
            raise click.UsageError(str(error)) from None


@click.group(
    cls=_Group,
    package=__name__,
    names="run check report explore replay soak mutants",
    context_settings={"show_default": True},
)
@click.version_option(package_name="rpc-watchdog-harness", message="%(prog)s %(version)s")
def rpcharness() -> None:
    """Find out whether a system's timeouts really end its jobs, by making jobs hang and crash.

    Start with `rpcharness run --target process-pool`. For a TVM farm that is already running, use
    `rpcharness check`.

    The exit status is 0 if every check held, 1 if one was violated or inconclusive or nothing was
    judged, and 2 for wrong use.
    """


def main() -> None:
    sys.path.append(os.getcwd())  # A policy of one's own usually lies there.
    for name in "PYTEST_ADDOPTS", "PYTEST_PLUGINS":  # They are meant for the user's own tests.
        os.environ.pop(name, None)
    # Imports and histories make many objects that last, and little garbage to look for.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # Nor need Python look as it exits.
    run_command(rpcharness)
