"""`rpcharness check`"""

import itertools
import math
import shlex
from contextlib import suppress
from pathlib import Path

import click
import trio

from harness.cli.output import conclude, report_option, this_command
from harness.errors import WrongUse
from harness.history.description import Limits
from harness.lookup import PACKAGES
from harness.report import save_unfinished
from harness.report.terminal import printable
from harness.results import Run
from harness.tvm.driver.survey import list_devices
from harness.tvm.preflight import Preflight
from rpcstack.cli.terminal import host_and_port, seconds
from rpcstack.protocol.address import Address


@click.command()
@click.option(
    "--tracker", type=host_and_port, required=True, metavar="HOST:PORT", help="The farm's tracker."
)
@click.option("--key", required=True, help="Try every device that has this device key.")
@click.option("--yes", is_flag=True, help="Do not ask before hanging and crashing devices.")
@click.option("--harmless", is_flag=True, help="Only see that each device can run a good kernel.")
@click.option(
    "--cc",
    default="cc",
    metavar="COMMAND",
    help="The C compiler that builds the test kernels for the devices, with any flags.",
)
@click.option(
    "--prelinked",
    is_flag=True,
    help="Your tuner uploads .so files, so the devices need not be able to link a .tar.",
)
@click.option(
    "--beat-folder",
    default="/tmp",
    metavar="FOLDER",
    help="A writable folder on the devices, where each job leaves signs of life.",
)
@click.option(
    "--session-limit",
    type=click.IntRange(1, 600),
    default=2,
    metavar="SECONDS",
    help="The time limit to ask for in each session.",
)
@click.option(
    "--grace", type=seconds, default=4.0, help="How long after its limit a job may still run."
)
@click.option(
    "--recover",
    type=seconds,
    default=30.0,
    help="How long a device may take to serve again after a faulty kernel.",
)
@report_option
def check(
    tracker: Address,
    key: str,
    yes: bool,
    harmless: bool,
    cc: str,
    prelinked: bool,
    beat_folder: str,
    session_limit: int,
    grace: float,
    recover: float,
    folder: Path,
) -> int:
    """Find out whether a running TVM farm survives bad kernels.

    Without --harmless, it hangs and crashes every device under the key.
    """
    try:
        compiler = tuple(shlex.split(cc)) or ("cc",)
    except ValueError as error:
        raise WrongUse(f"--cc: {error}") from None
    hang_s = math.ceil(2 * (session_limit + grace) + 1.5 * recover)
    limits = Limits(session_s=session_limit, grace_s=grace, recover_s=recover, hang_s=hang_s)
    listing = trio.run(list_devices, tracker, key)
    if not harmless:
        click.echo(
            f"This will hang and crash the {listing.total} device(s) under {printable(key)} at "
            f"{tracker}, one at a time.\nEach hang ends by itself after {hang_s} s. A server that "
            "does not recover will need restarting by hand."
        )
        if not yes and not _consents():
            raise WrongUse(
                "nothing was done; pass --yes to go on without being asked, or --harmless"
            )
    preflight = Preflight(tracker, key, limits, None if harmless else beat_folder, this_command())
    harm = () if harmless else preflight.hurt_each()
    run = Run.begin(0, PACKAGES)
    examined = preflight.examine_each(listing, compiler, must_link=not prelinked)
    with suppress(KeyboardInterrupt):
        for result in itertools.chain(examined, harm):
            run.results.append(result)
            save_unfinished(run, folder)
            outcome = "not run" if result.skipped else result.outcome
            click.echo(printable(f"{outcome:>12}  {result.title}"))
        run.finished = True
    return conclude(run, folder)


def _consents() -> bool:
    with suppress(click.Abort):
        return click.confirm("Go on?")
    return False
