"""`rpcharness replay`"""

from pathlib import Path

import click

from harness.cli.output import conclude, report_option, this_command
from harness.explore.plan import Plan
from harness.explore.plan_run import run_plan
from harness.lookup import PACKAGES, find_target
from harness.report import save_unfinished
from harness.report.terminal import printable
from harness.results import Run
from harness.tvm.simulation.target import Simulation


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--target",
    metavar="NAME|FILE",
    help="Run it on this target.  [default: the one on which it was found]",
)
@report_option
def replay(file: Path, target: str | None, folder: Path) -> int:
    """Run a schedule of faults that `explore` saved in FILE."""
    plan = Plan.read(file, Simulation.faults)
    chosen = find_target(target or plan.target)
    click.echo("\n".join(map(printable, plan.story(chosen.description))))
    save_unfinished(run := Run.begin(plan.seed, PACKAGES), folder)
    run.results, run.finished = [run_plan(plan, chosen, this_command())[0]], True
    return conclude(run, folder)
