import hashlib
import os
import re
import shutil
import sys
from collections import Counter
from pathlib import Path

import msgspec
import pytest
import trio

from harness.api import faults
from harness.kernels.library import good, hang, segfault
from harness.results import Run
from tests.daemons import command
from tests.harness.runs import only_line
from tests.simulated import simulate


async def identical_devices_hurt_at_once(farm):
    devices = [await farm.add_device(on_timeout="finish") for _ in range(4)]
    for device in devices:
        await farm.reboot(device)  # They come back at one instant, and stay in step.
    run = await farm.start_tuning([good] * 8 + [hang] * 4 + [segfault, good] * 4)
    await run.wait(8)
    await farm.inject(faults.TrackerDown(), for_s=3)


def history(seed):
    """Without noise, timestamps tie, and only the scheduler's seed orders the tasks."""
    return simulate(identical_devices_hurt_at_once, seed, noisy=False)[1].history.events


def test_one_seed_gives_one_history_in_any_process(pytestconfig):
    def digest(seed, hash_seed):
        env = os.environ | {"PYTHONHASHSEED": hash_seed}
        ran = command(
            "tests.harness.tvm.simulation.test_repeatability",
            seed,
            env=env,
            cwd=pytestconfig.rootpath,
        )
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    assert digest(1, "0") == digest(1, "1") == digest(1, "random") != digest(2, "0")


def test_timestamps_really_tie_and_the_seed_breaks_the_ties():
    def order(seed):
        return [
            (one.t, one.device) for one in history(seed) if type(one).__name__ == "SessionOpened"
        ]

    assert max(Counter(t for t, _ in order(1)).values()) > 1
    assert order(1) != order(2)


def test_a_soak_writes_the_same_history_file_each_time(tmp_path):
    def soak(name, hash_seed):
        flags = ["--hours=0.1", "--devices=5", "--seed=1", "--history", name]
        ran = command(
            "rpcharness",
            "soak",
            *flags,
            cwd=tmp_path,
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
        )
        assert ran.returncode == 0, ran.stdout + ran.stderr
        assert "availability" in ran.stdout
        return (tmp_path / name).read_bytes()

    first = soak("a", "1")
    assert first == soak("b", "2")
    start, *events = map(msgspec.json.decode, first.splitlines())
    assert start["format"] == 1
    assert {"FaultBegan", "TrialRecorded"} <= {event["event"] for event in events}


@pytest.mark.parametrize(
    ("edit", "verb", "rest"),
    [
        # pytest-trio needs this name too, so only a command without pytest can do without it.
        ((r"\b_r\b", "_renamed"), "soak", ["--hours=0.0001", "--devices=1"]),
        (("if _ALLOW_DET.*", "if False:"), "run", ["test_single_jobs.py::test_a_good_job"]),
    ],
)
def test_a_trio_that_lacks_what_we_need_stops_only_a_simulation(tmp_path, edit, verb, rest):
    shutil.copytree(Path(trio.__file__).parent, tmp_path / "trio")
    scheduler = tmp_path / "trio/_core/_run.py"
    scheduler.write_text(re.sub(*edit, scheduler.read_text()))
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path)}}

    line = only_line(command("rpcharness", verb, "--target=sim", *rest, **options))
    assert "a simulation needs _r and _ALLOW_DETERMINISTIC_SCHEDULING in trio" in line
    command("rpcharness", verb, "--target=rpcstack", *rest, **options)
    (result,) = Run.read(tmp_path / "reports/results.json").results
    assert (result.measures.trials > 0, result.violations) == (True, [])


if __name__ == "__main__":
    print(hashlib.sha256(msgspec.json.encode(history(int(sys.argv[1])))).hexdigest())
