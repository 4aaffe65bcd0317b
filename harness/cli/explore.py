"""`rpcharness explore` and `rpcharness replay`"""

import hashlib
import itertools
from pathlib import Path

import click
import msgspec
from msgspec import structs

from harness.cli.output import (
    conclude,
    fault_option,
    progress_bar,
    report_option,
    seed_option,
    this_command,
)
from harness.explore import search
from harness.explore.plan import Plan
from harness.faults import Fault
from harness.report.terminal import printable
from harness.results import Run
from harness.runner.commands import pasteable
from harness.runner.lookup import find_target
from harness.simulation.target import SIMULATIONS, SimulationName


@click.command()
@click.option("--schedules", type=click.IntRange(1), default=200, help="How many to try.")
@click.option(
    "--policy",
    "policies",
    multiple=True,
    help="A built-in policy, or module:Class. Repeatable.  [default: each of the target's]",
)
@click.option("--target", type=click.Choice(list(SIMULATIONS)), default="sim")
@fault_option
@seed_option
@report_option
def explore(
    schedules: int,
    policies: tuple[str, ...],
    target: SimulationName,
    own_faults: tuple[str, ...],
    seed: int,
    folder: Path,
) -> int:
    """Hunt in simulation for a schedule of faults that breaks a check, and shrink it."""
    run, policies = Run.begin(seed), policies or SIMULATIONS[target].policies
    with progress_bar("Exploring") as show:
        done = itertools.count(1)
        found = search.explore(
            schedules, seed, policies, own_faults, lambda: show(next(done) / schedules), target
        )
    click.echo(f"Explored {found.schedules} schedules. Times that each was really hit:")
    for name, count in found.hits.items():
        click.echo(f"{count:>8}  {name}")
    result = found.summary(this_command())
    if found.failure:
        # Named by its content, so that it never replaces another failure.
        digest = hashlib.sha256(msgspec.json.encode(found.failure)).hexdigest()[:8]
        found.failure.write(path := folder / f"replay-{digest}.json")
        result = structs.replace(
            result, command=pasteable("rpcharness", ["replay", str(path.absolute())])
        )
        click.echo("\nThe smallest failure found:")
        _tell(found.failure)
    run.results, run.finished = [result], True
    return conclude(run, folder)


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--target", metavar="NAME|FILE", help="[default: the simulation that repeats it exactly]"
)
@report_option
def replay(file: Path, target: str | None, folder: Path) -> int:
    """Run a schedule that `explore` saved."""
    plan = Plan.read(file)
    chosen = find_target(target or plan.target)
    _tell(plan)
    run = Run.begin(plan.seed)
    run.results, run.finished = [search.run_plan(plan, chosen, this_command())[0]], True
    return conclude(run, folder)


def _tell(plan: Plan[Fault]) -> None:
    for step in plan.story():
        click.echo(printable(step))
