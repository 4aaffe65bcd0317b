"""`rpcharness explore`"""

import os
from pathlib import Path

import click
from msgspec import structs

from harness.cli.output import (
    conclude,
    fault_option,
    report_option,
    seed_option,
    this_command,
    under_way,
)
from harness.explore import search
from harness.report.terminal import printable
from harness.results import Run
from harness.runner.commands import pasteable
from harness.tvm.simulation.target import SIMULATIONS, Simulation


@click.command()
@click.option(
    "--schedules",
    type=click.IntRange(1),
    default=200,
    metavar="N",
    help="How many random schedules to try.",
)
@click.option(
    "--policy",
    "policies",
    multiple=True,
    metavar="POLICY",
    help="The servers' --on-timeout. Repeatable.  [default: each that the target has]",
)
@click.option(
    "--target",
    type=click.Choice(list(SIMULATIONS)),
    default="sim",
    help="sim runs our server, and sim-gateway a stock one behind the gateway.",
)
@click.option(
    "--jobs",
    type=click.IntRange(1, 256),
    metavar="N",
    help="How many schedules to run at once. What is found does not depend on it.  "
    "[default: one for each core, up to 8]",
)
@fault_option
@seed_option
@report_option
def explore(
    schedules: int,
    policies: tuple[str, ...],
    target: str,
    jobs: int | None,
    own_faults: tuple[str, ...],
    seed: int,
    folder: Path,
) -> int:
    """Search in simulation for faults that break a check.

    It tries random schedules of overlapping faults. If one fails, it makes that schedule as small
    as it can, and saves it for `rpcharness replay`.
    """
    run, policies = Run.begin(seed), policies or SIMULATIONS[target].policies
    jobs = jobs or min(8, len(os.sched_getaffinity(0)))
    with under_way("Exploring", run, folder) as show:
        found = search.explore(
            Simulation(target), schedules, seed, policies, own_faults, jobs=jobs, on_progress=show
        )
    click.echo(
        f"Explored {found.schedules} schedules. How often each fault, moment and kernel came about:"
    )
    for name, count in found.hits.items():
        click.echo(f"{count:>8}  {name}")
    result = found.summary(this_command())
    if found.failure:
        # Named by its content, so that it never replaces another failure.
        digest = found.failure.digest().hex()[:8]
        found.failure.write(path := folder / f"replay-{digest}.json")
        result = structs.replace(
            result, command=pasteable("rpcharness", ["replay", str(path.absolute())])
        )
        click.echo("\nThe smallest failure found:")
        click.echo("\n".join(map(printable, found.failure.story())))
    run.results, run.finished = [result], True
    return conclude(run, folder)
