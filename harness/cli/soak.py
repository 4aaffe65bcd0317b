"""`rpcharness soak`"""

import os
import signal
from functools import partial
from pathlib import Path

import click
import msgspec

from harness.cli.output import (
    conclude,
    fault_option,
    report_option,
    seed_option,
    this_command,
    under_way,
)
from harness.explore.menu import make_menu
from harness.explore.plan_run import checks_for_random_faults
from harness.explore.soak import Soak, drift
from harness.farm.farm import Farm
from harness.lookup import PACKAGES, find_target
from harness.report.statistics import summarise
from harness.results import Run
from harness.runner import run_scenario
from harness.userfiles import vet_output

HISTORY_FORMAT = 1


def hours(text: str) -> float:
    if not 0 < float(text) <= 1000:
        raise ValueError(f"{text} is not above 0 and at most 1000")
    return float(text)


@click.command()
@click.option(
    "--hours",
    "for_h",
    type=hours,
    default=2.0,
    help="How long to tune. A simulated hour takes seconds.",
)
@click.option(
    "--devices",
    type=click.IntRange(1, 256),
    default=4,
    metavar="N",
    help="How many devices to start.",
)
@click.option(
    "--target", default="sim", metavar="NAME|FILE", help="What to test, as for `rpcharness run`."
)
@click.option(
    "--policy", metavar="POLICY", help="The servers' --on-timeout.  [default: the target's first]"
)
@click.option(
    "--history",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write every event to this file, as JSON lines.",
)
@fault_option
@seed_option
@report_option
def soak(
    for_h: float,
    devices: int,
    target: str,
    policy: str | None,
    history: Path | None,
    own_faults: tuple[str, ...],
    seed: int,
    folder: Path,
) -> int:
    """Tune for hours under random faults.

    One Ctrl-C ends it early, with a report. A second ends it at once, with none.
    """
    if history:
        vet_output(history, rb'\{"event":"Start"', "a history")
    farm, run = Farm(find_target(target), seed), Run.begin(seed, PACKAGES)
    night = Soak(farm, make_menu(farm.system, own_faults), for_h * 3600, devices, policy)

    def wind_up(*_: object) -> None:
        night.is_cut_short = True
        # An exception could land inside trio's own code, and leave it waiting for ever. The
        # reapers clean up after a harness that has gone.
        signal.signal(signal.SIGINT, lambda *_: os._exit(130))

    signal.signal(signal.SIGINT, wind_up)
    with under_way("Soaking", run, folder) as show:
        judged = run_scenario(farm, partial(night.run, show), checks_for_random_faults(farm.system))
    if history:
        history.parent.mkdir(parents=True, exist_ok=True)
        with history.open("wb") as file:
            start = {
                "event": "Start",
                "format": HISTORY_FORMAT,
                "target": farm.target,
                "seed": seed,
            }
            file.writelines(msgspec.json.encode(e) + b"\n" for e in (start, *judged.history.events))
    farm.figures["faults that fired"] = sum(bool(one.evidence) for one in judged.history.faults)
    farm.figures |= drift(judged.history)
    title = f"{for_h:g} hours on {devices} {farm.target.words.device}(s), under random faults"
    run.results, run.finished = (
        [judged.result(farm, "soak", title, this_command())],
        not night.is_cut_short,
    )
    for name, value in (summarise(run.results) | farm.figures).items():
        click.echo(f"{name:>38}: {value}")
    return conclude(run, folder)
