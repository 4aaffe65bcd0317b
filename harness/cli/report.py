"""`rpcharness report`"""

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

import click

from harness.cli.output import report_option
from harness.errors import WrongUse
from harness.report import write_reports
from harness.report.changes import find_changes
from harness.report.terminal import printable
from harness.results import FILE_NAME, Run
from harness.tvm.night import is_record, read_night
from harness.tvm.night.report import write_night
from rpcstack.protocol.record import parts_of

_PATH = click.Path(exists=True, path_type=Path)


@click.command()
@click.argument("results", nargs=-1, required=True, type=_PATH)
@click.option(
    "--baseline", type=_PATH, multiple=True, help="Compare with these earlier results. Repeatable."
)
@click.option(
    "--fail-on-regression",
    is_flag=True,
    help="Accept the failures that --baseline has too. A run that did not finish still fails.",
)
@click.option(
    "--since",
    type=click.DateTime(["%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M", "%Y-%m-%d"]),
    metavar="'YYYY-MM-DD HH:MM'",
    help="Leave out the part of a tracker's record before this local time.",
)
@report_option
def report(
    results: tuple[Path, ...],
    baseline: tuple[Path, ...],
    fail_on_regression: bool,
    since: datetime | None,
    folder: Path,
) -> int:
    """Make a report from saved results, or from a tracker's record.

    RESULTS are results.json files to merge, or folders that hold them. Or give the one file that
    `rpcstack tracker --record` writes, to see what happened on a real farm.
    """
    if fail_on_regression and not baseline:
        raise WrongUse("--fail-on-regression needs --baseline")
    if any(map(is_record, (*results, *baseline))):
        click.echo(write_night(read_night(_the_record(results, baseline), since), folder))
        return 0
    if since:
        raise WrongUse("--since works only on a tracker's record, and these are results")
    runs, earlier = _read(results), _read(baseline) if baseline else None
    click.echo(write_reports(runs, folder, earlier))
    if gap := _find_gap(runs):
        click.echo(gap)
    has_failed = not all(one.is_as_expected for run in runs for one in run.results)
    if earlier:
        regressed, fixed, dropped = find_changes(runs, earlier)
        lines = [f"Regressed: {one}" for one in regressed] or ["Nothing regressed."] * (not gap)
        lines += [f"Fixed: {one}" for one in fixed] + [f"Dropped: {one}" for one in dropped]
        for line in lines:
            click.echo(printable(line))
        if fail_on_regression:
            has_failed = bool(regressed)
    return int(has_failed or bool(gap))


def _find_gap(runs: list[Run]) -> str | None:
    """Why these results pass no gate, whatever they hold."""
    if unfinished := [run for run in runs if not run.finished]:
        return printable(f"The run that began at {unfinished[0].began} did not finish.")
    return None if any(run.has_judged for run in runs) else "Nothing was judged."


def _the_record(paths: tuple[Path, ...], baseline: tuple[Path, ...]) -> Path:
    """`farm.jsonl*` names its parts too."""
    newest = min(paths, key=lambda path: len(str(path)))
    if baseline or not set(paths) <= set(parts_of(newest)):
        raise WrongUse("a tracker's record is reported by itself, with no other file or baseline")
    return newest


def _read(paths: Iterable[Path]) -> list[Run]:
    files = []
    for path in paths:
        found = sorted(path.rglob(FILE_NAME)) if path.is_dir() else [path]
        if not found:
            raise WrongUse(f"there is no {FILE_NAME} in {path}")
        files += [file.resolve() for file in found]
    return list(map(_read_run, dict.fromkeys(files)))


def _read_run(file: Path) -> Run:
    try:
        return Run.read(file)
    except WrongUse as error:
        if file.suffix == ".json":
            raise
        raise WrongUse(
            f"{error}; give a {FILE_NAME}, or the file of a tracker's --record"
        ) from None
