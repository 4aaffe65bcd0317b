"""Histories of real processes, judged again with no waiting.

To record them anew: python -m tests.harness.checks.test_saved_histories
"""

import tempfile
from pathlib import Path

import msgspec
import pytest

from harness.api import Farm, History, events, kernels
from harness.checks import STANDARD
from harness.history.description import Description
from harness.lookup import find_target
from harness.runner import run_scenario
from tests.harness.drivers import test_command, test_own_drivers

FOLDER = Path(__file__).with_name("histories")
LIVES_ON, LEAKS = {"job is dead": "violated"}, {"nothing leaks": "violated"}
NO_SERVICE = dict.fromkeys(["service returns", "work continues"], "violated")
NOT_TOLD = {"client told why": "violated"}
# A driver of test_own_drivers.py or a command, its job, and the checks that do not hold.
CASES = {
    "thread": ("mine:OnAThread", kernels.hang, LIVES_ON),
    "alarm": ("mine:Alarm", kernels.hang, {}),
    "new-worker": ("mine:Replaces", kernels.hang, {}),
    "run-again": ("mine:RunsItAgain", kernels.hang, LIVES_ON),
    "run-again-later": ("mine:RunsItAgainLater", kernels.hang, LIVES_ON),
    "never-run": (
        "mine:Cheat",
        kernels.hang,
        {"work continues": "violated", "faults fired": "inconclusive"},
    ),
    "finished-twice": ("mine:Twice", kernels.good, {"once, in order": "violated"}),
    "late-workers": ("mine:Lazy", kernels.raises, {}),
    "descriptors": ("mine:Leaky", kernels.raises, LEAKS),
    "caller-crashed": ("mine:OnAThread", kernels.segfault, NOT_TOLD | NO_SERVICE),
    "daemon": (test_command.KILL, kernels.daemon_then_hangs, LIVES_ON | LEAKS),
    "sigterm-ignored": (
        '"timeout", "{limit}", "{job}"',
        kernels.ignores_sigterm,
        {"deadline kept": "violated"} | LIVES_ON | NOT_TOLD | LEAKS,
    ),
    "cut-short": (
        '"timeout", "1", "{job}"',
        kernels.slow(1.5),
        {"no false kill": "violated"} | NOT_TOLD,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_verdicts(name):
    target, *lines = map(msgspec.json.decode, (FOLDER / f"{name}.jsonl").read_bytes().splitlines())
    seen = [msgspec.convert(line, getattr(events, line["event"])) for line in lines]
    history = History(msgspec.convert(target, Description), seen)
    verdicts = {one.name: one(history).verdict for one in STANDARD}

    failed = {check: how for check, how in verdicts.items() if how in ("violated", "inconclusive")}
    assert failed == CASES[name][2]
    assert "held" in verdicts.values()


def record(name, folder):
    driver, kernel, _ = CASES[name]
    write = test_own_drivers.write if driver.startswith("mine:") else test_command.write
    farm = Farm(find_target(str(folder / write(folder, driver))))

    async def scenario():
        await farm.add_device()
        await farm.attempt(kernel)

    seen = run_scenario(farm, scenario).history.events
    # No check of these needs the logs, which may name this machine's folders.
    kept = [one for one in seen if not isinstance(one, events.Logged | events.ProcessSampled)]
    (FOLDER / f"{name}.jsonl").write_bytes(
        msgspec.json.Encoder().encode_lines([farm.target, *kept])
    )


if __name__ == "__main__":
    for case in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            record(case, Path(scratch))
