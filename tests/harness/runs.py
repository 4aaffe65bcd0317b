"""Running the catalogue on a target, and reading what it found."""

import re

from harness.results import Run
from tests.daemons import command, need_namespaces, need_programs

FARM_WORDS = re.compile(r"(?i)kernel|\bboard|device|session|tun(ing|er)|regist|kill-worker|tracker")
NOT_ROOT = ("unshare", "--user", "--map-user=1000", "--map-group=1000")


def need(target):
    if target.startswith("celery"):
        need_programs("redis-server")
    if target == "ray":
        need_namespaces(*NOT_ROOT, "unshare", "--user", "--net", "true")


def run(folder, target, keywords="", *flags, **options):
    """The command's outcome, and each result that was not skipped, by a short name."""
    ran = command(
        "rpcharness", "run", "--target", target, "-k", keywords, *flags, cwd=folder, **options
    )
    saved = folder / "reports/results.json"
    results = Run.read(saved).results if saved.exists() else []
    return ran, {short_name(one.scenario): one for one in results if one.skipped is None}


def short_name(scenario):
    function, _, parameters = scenario.partition("::")[2].partition("[")
    return parameters[:-1] or function.removeprefix("test_")


def troubles(results):
    """The checks that did not hold, for the scenarios that have any."""
    found = {
        name: [finding.check for finding in one.violations] + ["doubt"] * len(one.doubts)
        for name, one in results.items()
    }
    return {name: checks for name, checks in found.items() if checks}


def only_line(ran):
    (line,) = filter(None, ran.stderr.splitlines())
    assert ran.returncode == 2
    return line
