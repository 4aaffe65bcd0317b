"""How each command shows its progress, and ends."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import click
from rich.console import Console
from rich.progress import Progress

from harness.guarantees import MEANINGS
from harness.report import publish, save_unfinished, vet_folder
from harness.report.terminal import explain
from harness.results import Run
from harness.runner.commands import anchored, pasteable


def _vet(context: click.Context, option: click.Parameter, folder: Path) -> Path:
    vet_folder(folder)
    return folder


report_option = click.option(
    "--report",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default="reports",
    callback=_vet,
    help="Write the report into this folder.",
)
fault_option = click.option(
    "--fault",
    "own_faults",
    multiple=True,
    metavar="MODULE:CLASS",
    help="Inject this fault of your own, as well as the built-in ones. Repeatable.",
)
require_option = click.option(
    "--require",
    "required",
    multiple=True,
    metavar="GUARANTEE",
    help="Try only this guarantee, and let only it decide the answer: one of "
    f"{', '.join(MEANINGS)}, or of a TVM farm's own. Repeatable.",
)
seed_option = click.option(
    "--seed", type=int, default=0, metavar="N", help="The seed of every random choice."
)


def this_command() -> str:
    return pasteable("rpcharness", map(anchored, sys.argv[1:]))


@contextmanager
def under_way(label: str, run: Run, folder: Path) -> Iterator[Callable[[float], None]]:
    """Call what it gives with the fraction that is done. Until then, wrong use loses no report."""
    console, save_once = Console(stderr=True), cache(partial(save_unfinished, run, folder))

    def show(done: float) -> None:
        save_once()
        progress.update(task, completed=done)

    with Progress(console=console, auto_refresh=console.is_terminal) as progress:
        task = progress.add_task(label, total=1)
        yield show
        progress.update(task, completed=1)


def conclude(run: Run, folder: Path) -> int:
    """Say what went wrong, write the report, and return the exit status."""
    failed = [result for result in run.results if not result.is_as_expected]
    for result in failed:
        click.echo(f"\n{explain(result)}")
    click.echo(f"\n{publish(run, folder)}")
    return int(bool(failed)) if run.finished else 130
