"""`rpcharness explore`"""

import os
from pathlib import Path

import click
from msgspec import structs

from harness.cli.output import (
    conclude,
    fault_option,
    report_option,
    require_option,
    seed_option,
    this_command,
    under_way,
)
from harness.errors import WrongUse
from harness.explore import search
from harness.explore.plan import in_words_of
from harness.guarantees import vet_guarantees
from harness.lookup import BUILT_IN, GUARANTEES, PACKAGES, find_target, locate_target
from harness.report.terminal import printable
from harness.results import Run
from harness.runner.commands import pasteable


@click.command()
@click.option(
    "--schedules",
    type=click.IntRange(1),
    metavar="N",
    help="How many random schedules to try.  [default: 200 in simulation, and else 20]",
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
    default="sim",
    metavar="NAME|FILE",
    help="What to test, as for `rpcharness run`.",
)
@require_option
@click.option(
    "--jobs",
    type=click.IntRange(1, 256),
    metavar="N",
    help="How many schedules to run at once. In simulation, what is found does not depend on it.  "
    "[default: one for each core, up to 8; with a target file, one]",
)
@fault_option
@seed_option
@report_option
def explore(
    schedules: int | None,
    policies: tuple[str, ...],
    target: str,
    required: tuple[str, ...],
    jobs: int | None,
    own_faults: tuple[str, ...],
    seed: int,
    folder: Path,
) -> int:
    """Search for faults that break a check.

    It tries random schedules of overlapping faults. If one fails, it makes that schedule as small
    as it can, and saves it for `rpcharness replay`.
    """
    vet_guarantees(required, GUARANTEES)
    system = find_target(target)
    system.require_only(required)
    run, described = Run.begin(seed, PACKAGES), system.description
    is_ours = described.is_simulated or target in BUILT_IN
    jobs = jobs or (min(8, len(os.sched_getaffinity(0))) if is_ours else 1)
    if jobs > 1 and described.most_devices:
        raise WrongUse(f"schedules side by side would fight over the device(s) of {described.name}")
    with under_way("Exploring", run, folder) as show:
        found = search.explore(
            system,
            schedules or (200 if described.is_simulated else 20),
            seed,
            policies or described.policies,
            own_faults,
            name=locate_target(target, Path()),
            jobs=jobs,
            on_progress=show,
        )
    heading = "How often each fault, moment and kernel came about:"
    click.echo(f"Explored {found.schedules} schedules. {in_words_of(described, heading)}")
    for name, count in found.hits.items():
        click.echo(f"{count:>8}  {in_words_of(described, name)}")
    result = found.summary(this_command(), described)
    if found.failure:
        # Named by its content, so that it never replaces another failure.
        digest = found.failure.digest().hex()[:8]
        found.failure.write(path := folder / f"replay-{digest}.json")
        result = structs.replace(
            result, command=pasteable("rpcharness", ["replay", str(path.absolute())])
        )
        click.echo(
            "\nThe smallest failure found:"
            if found.repeats
            else "\nThis schedule failed in one run of two, so it was not shrunk:"
        )
        click.echo("\n".join(map(printable, found.failure.story(described))))
    run.results, run.finished = [result], True
    return conclude(run, folder)
