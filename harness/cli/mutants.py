"""`rpcharness mutants`"""

import os
from concurrent.futures import ThreadPoolExecutor

import click

from harness.checks.faults import faults_fired
from harness.errors import WrongUse
from harness.tvm.checks import CHECKS
from harness.tvm.mutants import all_mutants, find_escape, find_escape_with_control


@click.command()
@click.option(
    "--only",
    default="",
    metavar="TEXT",
    show_default=False,
    help="Try only the defects that have this text in their name.",
)
def mutants(only: str) -> int:
    """Test the harness itself, on broken copies of rpcstack.

    Each copy has one known defect, which a certain check must catch. With --only, that check
    must also hold without the defect.
    """
    chosen = [mutant for mutant in all_mutants() if only in mutant.name]
    if not chosen:
        raise WrongUse(f"no seeded defect has {only!r} in its name")
    idle = [check.name for check in CHECKS if check is not faults_fired and not only]
    hunt = find_escape_with_control if only else find_escape
    caught = 0
    pool = ThreadPoolExecutor(min(8, 1 + len(os.sched_getaffinity(0))))
    try:
        for mutant, escape in zip(chosen, pool.map(hunt, chosen), strict=True):
            if escape:
                click.echo(f"SURVIVED  {mutant.name}\n{'':10}{escape}")
            else:
                caught += 1
                idle = [name for name in idle if name != mutant.check]
                click.echo(f"caught    {mutant.name}\n{'':10}by '{mutant.check}'")
    finally:
        pool.shutdown(cancel_futures=True)
    if idle:
        click.echo(f"These checks caught nothing: {'; '.join(idle)}")
    click.echo(f"{caught} of {len(chosen)} caught")
    return int(caught < len(chosen) or bool(idle))
