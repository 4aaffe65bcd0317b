"""`rpcharness run`"""

import os
import re
from pathlib import Path

import click
import pytest

from harness.cli.output import report_option, require_option, seed_option
from harness.errors import WrongUse
from harness.lookup import BUILT_IN
from harness.runner.catalogue import catalogue_folder, isolating_arguments
from harness.tvm.simulation.target import SIMULATIONS
from harness.userfiles import vet_output

_TARGETS = sorted([*SIMULATIONS, *BUILT_IN])
_STATUS: dict[int, int] = {
    pytest.ExitCode.OK: 0,
    pytest.ExitCode.USAGE_ERROR: 2,
    pytest.ExitCode.INTERRUPTED: 130,
}


@click.command()
@click.argument("scenarios", nargs=-1)
@click.option(
    "--target",
    "targets",
    multiple=True,
    metavar="NAME|FILE",
    help=f"What to test: a target file, or one of {', '.join(_TARGETS)}. "
    "Repeatable.  "
    "[default: rpcstack and sim]",
)
@require_option
@report_option
@seed_option
@click.option(
    "--expected",
    multiple=True,
    metavar="FILE",
    help="Accept the violations in this file, and fail if one of them has gone. Repeatable.",
)
@click.option(
    "--write-expected", metavar="FILE", help="Save this run's violations, for --expected."
)
@click.option(
    "--junitxml",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Also write the results as JUnit XML.",
)
@click.option(
    "-k",
    "keywords",
    default="",
    show_default=False,
    metavar="EXPRESSION",
    help="Run only the scenarios whose names have these words: -k 'sleeps or segfaults'.",
)
@click.option("--long", "is_long", is_flag=True, help="Run the long scenarios 12 times as long.")
@click.option(
    "--list",
    "only_list",
    is_flag=True,
    help="List the scenarios that apply, and run none.",
)
@click.option(
    "--jobs",
    type=click.IntRange(1, 256),
    metavar="N",
    help="How many scenarios to run at once.  "
    "[default: two for each core, up to 8; with a target file, one]",
)
def run(
    scenarios: tuple[str, ...],
    targets: tuple[str, ...],
    required: tuple[str, ...],
    folder: Path,
    seed: int,
    expected: tuple[str, ...],
    write_expected: str | None,
    junitxml: Path | None,
    keywords: str,
    is_long: bool,
    only_list: bool,
    jobs: int | None,
) -> int:
    """Run the fault scenarios on a system, and write a report.

    It runs all that apply, unless you give -k or SCENARIOS. Those are whole names, as --list
    prints them. To run scenarios of your own, use pytest.
    """
    for name in scenarios:
        if name.endswith(".toml") or name in _TARGETS:
            raise WrongUse(f"{name} is not a scenario; to test it, write --target {name}")
    # Scenarios mostly wait. But a user's own commands may all reach for the same device.
    has_file = any(Path(target).is_file() for target in targets)
    jobs = jobs or (
        1 if has_file or len(scenarios) == 1 else min(8, 2 * len(os.sched_getaffinity(0)))
    )
    arguments = [
        str(catalogue_folder()),
        *isolating_arguments(),
        f"--rpc-report={folder}",
        f"--rpc-seed={seed}",
        "-k",
        _as_expression(keywords),
    ]
    arguments += [f"--rpc-target={target}" for target in targets]
    arguments += [f"--rpc-require={name}" for name in required]
    arguments += [f"--rpc-scenario={name}" for name in scenarios] + ["--rpc-long"] * is_long
    arguments += [f"--rpc-expected={file}" for file in expected]
    arguments += [f"--rpc-write-expected={write_expected}"] * bool(write_expected)
    if junitxml and not only_list:
        junitxml = Path(os.path.expandvars(junitxml)).expanduser()  # As pytest would.
        signature = rb'<\?xml [^>]*>\s*<testsuites[^>]*>\s*<testsuite name="rpcharness"'
        vet_output(junitxml, signature, "a JUnit file")
        arguments += [f"--junitxml={junitxml}", "-o", "junit_suite_name=rpcharness"]
    arguments += [f"--numprocesses={jobs if jobs > 1 else 0}", "--dist=worksteal"]
    arguments += ["--quiet", "-rN"]
    # Some plugins are imported already, which is harmless.
    arguments += ["-W", "ignore::pytest.PytestAssertRewriteWarning"]
    status = pytest.main(arguments + ["--collect-only"] * only_list)
    if status == pytest.ExitCode.NO_TESTS_COLLECTED:
        wanted = keywords or " ".join(scenarios or required)
        raise WrongUse(f"no scenario matches {wanted!r}; --list shows those that apply")
    return _STATUS.get(status, 1)


def _as_expression(keywords: str) -> str:
    """Join neighbouring words by `and`, so that a job's name can be pasted as it is printed."""
    tokens: list[str] = []
    for token in re.findall(r"[()]|[^\s(),]+", keywords):
        follows_a_term = tokens and tokens[-1] not in ("and", "or", "not", "(")
        if follows_a_term and token not in ("and", "or", ")"):
            tokens.append("and")
        tokens.append(token)
    return " ".join(tokens)
